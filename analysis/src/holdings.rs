//! Live blocks, added up by site and holder.

use std::cmp::Reverse;

use gpuleak_format::{Block, Device, Holder, Origin, Position, Role, Unused};
use gpuleak_libraries::Activity;
use rustc_hash::FxHashMap;

use crate::paths::{Path, Tensor};
use crate::scans::{Hold, PlacedScan, ScannedBlock};
use crate::{Case, FrameId, HeldBy, Ledger, NativeOwner};

/// On either side of a moment. A quick scan can miss what the full one beside it found.
const NEAREST_SCANS: usize = 4;

#[derive(Clone, Debug)]
pub struct Holding {
    pub site: Option<FrameId>,
    /// Of its largest block.
    pub library_site: Option<FrameId>,
    pub innermost: Option<FrameId>,
    /// `None` if the scan could not tell.
    pub holder: Option<HeldBy>,
    pub tensor: Option<Tensor>,
    pub role: Option<Role>,
    pub bytes: u64,
    pub blocks: u64,
    /// Of its oldest block.
    pub(crate) born: Position,
}

impl Case<'_> {
    /// The largest first.
    pub fn holdings(
        &self,
        scan: &PlacedScan,
        device: Device,
        wanted: impl Fn(&ScannedBlock) -> bool,
    ) -> Vec<Holding> {
        let stacks = &self.process.stacks;
        let mut rows: FxHashMap<_, Vec<&ScannedBlock>> = FxHashMap::default();
        for scanned in scan.on(device).filter(|scanned| wanted(scanned)) {
            let role = self.role_in(scan, scanned);
            // A model's weights are one row, however many layers they are in.
            let container = scan.holder(scanned).map(|holder| match role {
                Some(_) => Path::of(holder).up_to(0),
                None => Path::container_of(holder, 1),
            });
            // Under a Trainer one line makes everything, so without a holder the library's frame tells rows apart.
            let inner = stacks.library_site(scanned.block.stack).filter(|&frame| {
                container.is_none() && role.is_none() && stacks.frame(frame).origin == Origin::Library
            });
            rows.entry((stacks.site(scanned.block.stack), inner, role, container)).or_default().push(scanned);
        }
        let mut rows: Vec<_> = rows.into_values().map(|blocks| self.holding(scan, &blocks)).collect();
        rows.sort_by_key(|row| (Reverse(row.bytes), row.site, row.born));
        rows
    }

    /// `blocks` are not none, and the oldest is first.
    fn holding(&self, scan: &PlacedScan, blocks: &[&ScannedBlock]) -> Holding {
        let stacks = &self.process.stacks;
        let largest = blocks.iter().max_by_key(|scanned| scanned.block.size).unwrap_or(&blocks[0]);
        let stack = largest.block.stack;
        let holders: Vec<&Holder> = blocks.iter().filter_map(|scanned| scan.holder(scanned)).collect();
        let holder = match scan.hold(largest) {
            Hold::Path(_) => Path::shared_by(holders.iter().copied()).map(HeldBy::Path),
            Hold::Native => Some(HeldBy::NoPath(NativeOwner::Unknown)),
            Hold::Unknown if scan.scan.in_backward && stacks.is_in(stack, Activity::Forward) => {
                Some(HeldBy::RunningBackward)
            }
            Hold::Unknown => None,
        };
        Holding {
            site: stacks.site(stack),
            library_site: stacks.library_site(stack),
            innermost: stacks.frame_ids(stack).next(),
            holder,
            tensor: Tensor::largest_of(holders),
            role: self.role_in(scan, largest),
            bytes: crate::total(blocks.iter().map(|scanned| scanned.block.size)),
            blocks: blocks.len() as u64,
            born: blocks[0].block.born,
        }
    }

    pub(crate) fn role_in(&self, scan: &PlacedScan, scanned: &ScannedBlock) -> Option<Role> {
        scan.role(scanned).or(self.survey.is_workspace(&scanned.block).then_some(Role::Workspace))
    }

    /// By the scan that is nearest to `position`, of those that found a path to the block.
    pub fn holder_near(&self, block: &Block, position: Position) -> Option<&Holder> {
        let scans = &self.survey.scans;
        let (earlier, later) = scans.split_at(scans.partition_point(|scan| scan.position <= position));
        let earlier = earlier.iter().rev().take_while(|scan| scan.position > block.born).take(NEAREST_SCANS);
        let holder_in = |scan| PlacedScan::holder(scan, PlacedScan::find(scan, block.born)?);
        // An exception that was raised afterwards did not hold it then.
        let is_no_traceback = |holder: &&Holder| holder.traits.unused != Some(Unused::Traceback);
        let later = later.iter().take(NEAREST_SCANS).filter_map(holder_in).filter(is_no_traceback);
        earlier.filter_map(holder_in).chain(later).next()
    }

    /// All known blocks in the ledger of the exit, by site and holder.
    pub fn survivors(&self, ledger: &Ledger, device: Device) -> Vec<Holding> {
        match self.survey.scans.iter().rfind(|scan| scan.position <= ledger.position()) {
            Some(last) if last.position == ledger.position() => self.holdings(last, device, |_| true),
            earlier => self.holdings(&PlacedScan::inherited(earlier, ledger), device, |_| true),
        }
    }

    /// The blocks that are live in `ledger`, by the scans before and after it. The largest come first.
    pub fn holdings_near(&self, ledger: &Ledger, device: Device) -> Vec<Holding> {
        let scans = &self.survey.scans;
        let next = scans.partition_point(|scan| scan.position < ledger.position());
        let is_live = |scanned: &ScannedBlock| {
            let found = ledger.device(device).and_then(|ledger| ledger.block_at(scanned.block.address));
            found.is_some_and(|block| block.born == scanned.block.born)
        };
        let nearest = scans.iter().take(next + 1).skip(next.saturating_sub(1));
        let mut holdings: Vec<_> =
            nearest.rev().flat_map(|scan| self.holdings(scan, device, is_live)).collect();
        holdings.sort_by_key(|holding| Reverse(holding.bytes));
        holdings
    }
}
