//! Live bytes, added up by stack and by site.

use std::cmp::Reverse;

use gpuleak_format::{Memory, NO_STACK, Position, StackId};
use rustc_hash::FxHashMap;

use crate::thresholds::{NEARLY_ALL, WORTH_A_ROW};
use crate::{DeviceLedger, FrameId, Process, Stacks};

/// Bytes and blocks by stack. [`NO_STACK`] has those whose origin is unknown.
#[derive(Clone, Debug, Default)]
pub struct Usage(FxHashMap<StackId, (u64, u64)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SiteUse {
    pub site: Option<FrameId>,
    pub bytes: u64,
    pub blocks: u64,
}

impl Usage {
    /// What is live on a device; with `since`, only what was born from that position on.
    pub fn of(ledger: Option<&DeviceLedger>, process: &Process, since: Option<Position>) -> Self {
        let mut usage = Self::default();
        let Some(ledger) = ledger else { return usage };
        for block in ledger.blocks().filter(|block| block.born >= since.unwrap_or(0)) {
            usage.add(block.stack, block.size, 1);
        }
        if since.is_none() && ledger.untracked_bytes() > 0 {
            usage.add(process.before_attach.unwrap_or(NO_STACK), ledger.untracked_bytes(), 0);
        }
        usage
    }

    /// Adds the driver allocations that are not PyTorch's segments: the pinned ones, or those on the device.
    pub fn add_driver(
        &mut self,
        ledger: Option<&DeviceLedger>,
        process: &Process,
        pinned: bool,
        since: Option<Position>,
    ) {
        for block in ledger.into_iter().flat_map(DeviceLedger::driver_allocations) {
            if (block.memory == Memory::Pinned) == pinned
                && block.born >= since.unwrap_or(0)
                && block.size > 0
                && !process.is_segment(block.stack)
            {
                self.add(block.stack, block.size, 1);
            }
        }
    }

    pub fn add(&mut self, stack: StackId, bytes: u64, blocks: u64) {
        let sums = self.0.entry(stack).or_default();
        *sums = (sums.0.saturating_add(bytes), sums.1 + blocks);
    }

    pub fn bytes(&self) -> u64 {
        self.stacks().fold(0, |sum, (_, bytes)| sum.saturating_add(bytes))
    }

    pub fn stacks(&self) -> impl Iterator<Item = (StackId, u64)> {
        self.0.iter().map(|(stack, (bytes, _))| (*stack, *bytes))
    }

    /// The largest first.
    pub fn sites(&self, stacks: &Stacks) -> Vec<SiteUse> {
        let mut by_site = FxHashMap::default();
        for (&stack, &(bytes, blocks)) in &self.0 {
            let site = stacks.site(stack);
            let sums = by_site.entry(site).or_insert(SiteUse { site, bytes: 0, blocks: 0 });
            sums.bytes = sums.bytes.saturating_add(bytes);
            sums.blocks += blocks;
        }
        largest_first(by_site.into_values())
    }

    /// If one line of the user's has nearly everything: that site, and its bytes by the library's frame below it.
    pub fn below_dominant_site(&self, stacks: &Stacks) -> Option<(FrameId, Vec<SiteUse>)> {
        let largest = self
            .sites(stacks)
            .into_iter()
            .next()
            .filter(|top| NEARLY_ALL.is_reached(top.bytes, self.bytes()))?;
        let site = largest.site?;
        let mut by_frame = FxHashMap::default();
        for (&stack, &(bytes, blocks)) in
            self.0.iter().filter(|(stack, _)| stacks.site(**stack) == Some(site))
        {
            let inner = stacks.library_site(stack).or(Some(site));
            let sums = by_frame.entry(inner).or_insert(SiteUse { site: inner, bytes: 0, blocks: 0 });
            sums.bytes = sums.bytes.saturating_add(bytes);
            sums.blocks += blocks;
        }
        let below = largest_first(
            by_frame.into_values().filter(|found| WORTH_A_ROW.is_reached(found.bytes, largest.bytes)),
        );
        (below.len() > 1).then_some((site, below))
    }
}

impl SiteUse {
    /// By how much each site has grown, the most first.
    pub fn growth(before: &[Self], now: &[Self]) -> Vec<Self> {
        let before: FxHashMap<_, _> = before.iter().map(|old| (old.site, (old.bytes, old.blocks))).collect();
        let changes = now.iter().map(|new| {
            let (bytes, blocks) = before.get(&new.site).copied().unwrap_or_default();
            Self {
                site: new.site,
                bytes: new.bytes.saturating_sub(bytes),
                blocks: new.blocks.saturating_sub(blocks),
            }
        });
        largest_first(changes.filter(|change| change.bytes > 0))
    }
}

fn largest_first(sites: impl Iterator<Item = SiteUse>) -> Vec<SiteUse> {
    let mut sites: Vec<_> = sites.collect();
    sites.sort_unstable_by_key(|site| (Reverse(site.bytes), site.site));
    sites
}
