//! Two passes over a trace's events, which gather all that findings are drawn from.

mod pass;
mod segments;

use std::collections::BTreeMap;
use std::ops::Range;

use gpuleak_format::{
    Block, Change, Device, Mark, MarkKind, Memory, Position, Reading, Role, Scan, Snapshot, StackId, Stretch,
};
use pass::Pass;
use rustc_hash::FxHashMap;
pub use segments::Basis;

use crate::elders::Elders;
use crate::loops::{Flow, Loops};
use crate::peaks::Peaks;
use crate::sighting::Sighting;
use crate::trend::Trend;
use crate::{FrameId, Holding, Ledger, Process, Stacks, Timelines};

/// What a trace holds besides its events.
pub struct Records<'a> {
    pub process: &'a Process,
    pub marks: &'a [Mark],
    pub readings: &'a [Reading],
    pub gaps: Vec<Range<Position>>,
    pub scans: Vec<(Position, Scan)>,
    pub snapshots: Vec<(Position, Snapshot)>,
}

/// A snapshot, with the stack of each block in it that waits for a stream.
pub struct PlacedSnapshot {
    pub position: Position,
    pub snapshot: Snapshot,
    pub deferred: Vec<(Device, StackId, u64)>,
}

pub struct Survey {
    pub loop_marks: Vec<Mark>,
    pub sightings: Vec<Sighting>,
    pub snapshots: Vec<PlacedSnapshot>,
    pub timelines: Timelines,
    pub(crate) loops: Loops,
    /// By stack.
    pub(crate) trends: BTreeMap<Device, Vec<Trend>>,
    pub(crate) peaks: BTreeMap<Device, Peaks>,
    /// Where and when a turn of any of the job's loops began. The time leaves out what was thinned.
    pub(crate) turns: Vec<(Position, u64)>,
    /// The first allocation of each backward pass.
    backwards: Vec<Position>,
    /// By position of birth, for blocks that a scan saw.
    deaths: FxHashMap<Position, Position>,
    pub(crate) elders: Elders,
    /// Of the exit mark, or of the end.
    pub(crate) end: Position,
    pub(crate) end_us: u64,
    /// What was live at each device's last failed allocation, with the holders of the scan before it.
    pub(crate) at_failure: BTreeMap<Device, Sighting>,
}

impl Survey {
    /// `replay` visits every event, and is called twice.
    pub fn take<E>(
        records: Records,
        mut replay: impl FnMut(&mut dyn FnMut(Stretch)) -> Result<(), E>,
    ) -> Result<Self, E> {
        let stacks = &records.process.stacks;
        let (mut flow, mut position) = (Flow::new(stacks), 0);
        replay(&mut |stretch| match stretch {
            Stretch::Events(events) => {
                for event in events {
                    match event.change {
                        Change::Alloc { stack, .. } => flow.allocation(position, stack),
                        Change::DriverAlloc { stack, memory, .. }
                            if is_other(records.process, stack, memory) =>
                        {
                            flow.allocation(position, stack)
                        }
                        Change::Free { .. } | Change::DriverFree { .. } => flow.free(),
                        _ => {}
                    }
                    position += 1;
                }
            }
            Stretch::Leap(keyframe) => position = keyframe.position,
        })?;
        let loops = Loops::find(flow, stacks, records.marks);
        let mut pass = Pass::new(records, loops, position);
        replay(&mut |stretch| match stretch {
            Stretch::Events(events) => events.iter().for_each(|event| pass.see(event)),
            Stretch::Leap(keyframe) => pass.leap(keyframe.into()),
        })?;
        Ok(pass.finish())
    }

    /// The moments that reports and comparisons show, whatever the marks are.
    pub fn landmarks(&self) -> impl Iterator<Item = Position> {
        self.peaks.values().flat_map(|peaks| {
            let early = peaks.early_steps.iter().flat_map(|step| step.forward.into_iter().chain([step.peak]));
            early.chain([peaks.peak, peaks.position_with_others])
        })
    }

    /// All known blocks in the ledger of the exit, by site and holder.
    pub fn survivors(&self, ledger: &Ledger, device: Device, stacks: &Stacks) -> Vec<Holding> {
        match self.sightings.iter().rfind(|sighting| sighting.position <= ledger.position()) {
            Some(last) if last.position == ledger.position() => last.holdings(device, stacks, |_| true),
            earlier => {
                let mut sighting = Sighting::inherited(earlier, ledger);
                sighting.find_workspaces(|_| true);
                sighting.holdings(device, stacks, |_| true)
            }
        }
    }

    /// The stack at a site that kept most.
    pub fn typical_stack(&self, device: Device, site: Option<FrameId>, stacks: &Stacks) -> Option<StackId> {
        let grown = (0..).zip(self.trends.get(&device)?).map(|(stack, trend)| (trend.most_bytes(), stack));
        let seen = self
            .sightings
            .iter()
            .flat_map(|sighting| &sighting.blocks)
            .map(|seen| (seen.block.size, seen.block.stack));
        grown
            .chain(seen)
            .filter(|&(bytes, stack)| bytes > 0 && stacks.site(stack) == site)
            .max()
            .map(|(_, stack)| stack)
    }

    /// By site, what holds most of the blocks that are live in `ledger`, by the scans before and after.
    pub fn holders_in(
        &self,
        ledger: &Ledger,
        device: Device,
        stacks: &Stacks,
    ) -> FxHashMap<Option<FrameId>, String> {
        let next = self.sightings.partition_point(|sighting| sighting.position < ledger.position());
        let is_live = |block: &Block| {
            ledger.device(device).and_then(|ledger| ledger.block_at(block.address)) == Some(block)
        };
        let nearest = self.sightings.iter().take(next + 1).skip(next.saturating_sub(1));
        let mut holdings: Vec<_> = nearest
            .flat_map(|sighting| sighting.holdings(device, stacks, |seen| is_live(&seen.block)))
            .collect();
        holdings.sort_by_key(|holding| holding.bytes);
        let mut largest: FxHashMap<_, (String, u64, bool)> = FxHashMap::default();
        for (holding, holder) in
            holdings.iter().rev().filter_map(|holding| Some((holding, holding.holder_with_role()?)))
        {
            let (first, bytes, has_rival) =
                largest.entry(holding.site).or_insert((holder.clone(), holding.bytes, false));
            *has_rival |= *first != holder && holding.bytes > *bytes / 10;
        }
        largest
            .into_iter()
            .map(|(site, (holder, _, has_rival))| {
                (site, if has_rival { holder + ", and others" } else { holder })
            })
            .collect()
    }

    /// The exit, for a block that lived until then.
    pub(crate) fn death_of(&self, block: &Block) -> Position {
        self.deaths.get(&block.born).map_or(self.end, |&death| death.min(self.end))
    }

    pub(crate) fn turns_in(&self, span: Range<Position>) -> usize {
        let before = |position| self.turns.partition_point(|turn| turn.0 < position);
        before(span.end).saturating_sub(before(span.start))
    }

    pub(crate) fn has_backward(&self, span: Range<Position>) -> bool {
        self.backwards
            .get(self.backwards.partition_point(|start| *start < span.start))
            .is_some_and(|start| *start < span.end)
    }

    /// Where the live blocks and the other driver allocations together came to most.
    pub fn peak_with_others(&self, device: Device) -> Position {
        self.peaks.get(&device).map_or(0, |peaks| peaks.position_with_others)
    }

    /// What any scan found the block to be.
    pub fn role_of(&self, block: &Block) -> Option<Role> {
        let later = self.sightings.iter().filter(|sighting| sighting.position > block.born);
        later.map_while(|sighting| Some(sighting.role(sighting.find(block.born)?))).flatten().next()
    }

    /// Whether the address has been part of a CUDA graph's or a `MemPool`'s own memory.
    pub(crate) fn is_in_private_pool(&self, address: u64) -> bool {
        self.private_segments().any(|segment| segment.contains(&address))
    }

    pub(crate) fn private_segments(&self) -> impl Iterator<Item = Range<u64>> {
        let segments = self.snapshots.iter().flat_map(|placed| &placed.snapshot.segments);
        let private = segments.filter(|segment| segment.is_private());
        private.map(|segment| segment.address..segment.address.saturating_add(segment.size()))
    }
}

/// A driver allocation that is not one of PyTorch's segments.
fn is_other(process: &Process, stack: StackId, memory: Memory) -> bool {
    memory.is_allocation() && !process.is_segment(stack)
}

pub(crate) fn marks_in(marks: &[Mark], kind: MarkKind, span: Range<Position>) -> usize {
    let from = marks.partition_point(|mark| mark.position < span.start);
    marks[from..].iter().take_while(|mark| mark.position < span.end).filter(|mark| mark.kind == kind).count()
}
