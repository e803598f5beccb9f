//! A scan, matched with the blocks that were live when it ran.

use gpuleak_format::{Block, Device, Holder, Position, Role, Root, Scan};
use rustc_hash::FxHashMap;

use crate::Ledger;

/// cuBLAS's, before Hopper and from it on, and cuBLASLt's.
const WORKSPACE_SIZES: [u64; 3] = [8_519_680, 32 << 20, 1 << 20];
/// One for each thread that multiplies, and there are seldom more than the main one and autograd's.
const MOST_WORKSPACES: usize = 4;

pub struct Sighting {
    pub position: Position,
    pub scan: Scan,
    /// Oldest first.
    pub blocks: Vec<Seen>,
}

#[derive(Clone, Copy)]
pub struct Seen {
    pub device: Device,
    pub block: Block,
    holder: Option<usize>,
    is_workspace: bool,
}

/// What a scan says about a block.
#[derive(Clone, Copy)]
pub enum Hold<'a> {
    Path(&'a Holder),
    /// There is no Python path.
    Native,
    Unknown,
}

impl Sighting {
    pub(crate) fn new(scan: Scan, ledger: &Ledger) -> Self {
        Self::unsorted(scan, ledger).sorted()
    }

    pub(crate) fn sorted(mut self) -> Self {
        self.blocks.sort_unstable_by_key(|seen| seen.block.born);
        self
    }

    fn unsorted(mut scan: Scan, ledger: &Ledger) -> Self {
        let mut holders = FxHashMap::default();
        for (index, holder) in scan.holders.iter_mut().enumerate() {
            holders.extend(std::mem::take(&mut holder.addresses).into_iter().map(|address| (address, index)));
        }
        let live =
            ledger.devices().flat_map(|(device, ledger)| ledger.blocks().map(move |block| (device, *block)));
        let seen = |(device, block): (Device, Block)| Seen {
            device,
            block,
            holder: holders.get(&block.address).copied(),
            is_workspace: false,
        };
        Self { position: ledger.position(), blocks: live.map(seen).collect(), scan }
    }

    /// For a moment that had no scan: blocks that `earlier` saw keep their holders. It is not sorted yet.
    pub(crate) fn inherited(earlier: Option<&Self>, ledger: &Ledger) -> Self {
        let holders = earlier.map_or(Vec::new(), |earlier| earlier.scan.holders.clone());
        let mut sighting = Self::unsorted(Scan { holders, ..Scan::default() }, ledger);
        for seen in &mut sighting.blocks {
            seen.holder = earlier.and_then(|earlier| earlier.find(seen.block.born)?.holder);
        }
        sighting
    }

    /// A workspace has no path and one of a few sizes, and lasts as long as the process.
    pub(crate) fn find_workspaces(&mut self, lasts: impl Fn(&Block) -> bool) {
        for size in WORKSPACE_SIZES {
            let fits =
                |seen: &&mut Seen| seen.holder.is_none() && seen.block.size == size && lasts(&seen.block);
            let found: Vec<_> = self.blocks.iter_mut().filter(fits).collect();
            if found.len() <= MOST_WORKSPACES || size == WORKSPACE_SIZES[0] {
                found.into_iter().for_each(|seen| seen.is_workspace = true);
            }
        }
    }

    pub fn hold(&self, seen: &Seen) -> Hold<'_> {
        match seen.holder.map(|index| &self.scan.holders[index]) {
            Some(holder) if holder.root != Root::Native => Hold::Path(holder),
            _ if self.scan.is_exhaustive() => Hold::Native,
            _ => Hold::Unknown,
        }
    }

    pub fn role(&self, seen: &Seen) -> Option<Role> {
        let listed = seen.holder.and_then(|index| self.scan.holders[index].traits.role);
        listed.or(seen.is_workspace.then_some(Role::Workspace))
    }

    /// What it found a path to.
    pub fn held_bytes(&self, device: Device) -> u64 {
        let held = self.blocks.iter().filter(|seen| seen.device == device && seen.holder.is_some());
        held.fold(0, |sum, seen| sum.saturating_add(seen.block.size))
    }

    pub fn find(&self, born: Position) -> Option<&Seen> {
        self.blocks.binary_search_by_key(&born, |seen| seen.block.born).ok().map(|index| &self.blocks[index])
    }
}
