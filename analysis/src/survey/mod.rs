//! Two passes over a trace's events, which gather all that findings are drawn from.

mod backward_results;
mod earlier_frees;
mod lifetimes;
mod pass;
mod saved_tensors;
mod segments;
mod turns;
mod work;

use std::collections::BTreeMap;
use std::ops::Range;

use backward_results::BackwardResults;
use earlier_frees::EarlierFrees;
use gpuleak_format::{
    Block, Change, Device, Mark, MarkKind, Memory, Position, Role, Scan, Snapshot, StackId, Stretch,
};
pub(crate) use lifetimes::Lifetime;
use lifetimes::Lifetimes;
use pass::Pass;
use rustc_hash::{FxHashMap, FxHashSet};
pub use segments::Basis;
use turns::Turns;
pub(crate) use work::trains_in;

use crate::loops::{Flow, Loops, TurnStarts, Unit};
use crate::peaks::Peaks;
use crate::roles::{Clues, FirstOfShapes};
use crate::scans::PlacedScan;
use crate::{FrameId, Ledger, Process, Stacks};

/// What a trace holds besides its events.
pub struct Records<'a> {
    pub process: &'a Process,
    pub marks: &'a [Mark],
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
    pub scans: Vec<PlacedScan>,
    pub snapshots: Vec<PlacedSnapshot>,
    pub(crate) loops: Loops,
    pub(crate) turns: Turns,
    /// Where each iteration of a loop that does more than build began.
    working_iterations: Vec<Position>,
    pub(crate) lifetimes: Lifetimes,
    pub(crate) peaks: BTreeMap<Device, Peaks>,
    /// The spans that were thinned out.
    pub(crate) gaps: Vec<Range<Position>>,
    /// The first allocation of each backward pass.
    backwards: Vec<Position>,
    pub(crate) backward_results: BackwardResults,
    pub(crate) saved_tensors: saved_tensors::SavedTensors,
    pub(crate) clues: Clues,
    pub(crate) first_of_shapes: FirstOfShapes,
    pub(crate) earlier_frees: EarlierFrees,
    /// cuBLAS's, by position of birth.
    workspaces: FxHashSet<Position>,
    /// Of the exit mark, or of the end.
    pub(crate) end: Position,
    pub(crate) end_us: u64,
    /// What was live at each device's last failed allocation, with the holders of the scan before it.
    pub(crate) at_failure: BTreeMap<Device, PlacedScan>,
    pub(crate) ledger_at_failure: BTreeMap<Device, Ledger>,
}

impl Survey {
    /// `replay` visits every event, and is called twice.
    pub fn take<E>(
        records: Records,
        mut replay: impl FnMut(&mut dyn FnMut(Stretch)) -> Result<(), E>,
    ) -> Result<Self, E> {
        let stacks = &records.process.stacks;
        let mut flow = Flow::new(stacks);
        let mut position = 0;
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
        let marks = records.marks;
        let process = records.process;
        let mut pass = Pass::new(records, loops, position);
        replay(&mut |stretch| match stretch {
            Stretch::Events(events) => {
                for event in events {
                    pass.see(event);
                }
            }
            Stretch::Leap(keyframe) => pass.leap(keyframe.into()),
        })?;
        let mut survey = pass.finish();
        work::classify_loops(&mut survey, marks, stacks);
        survey.clues = Clues::gather(&survey, process, marks);
        Ok(survey)
    }

    /// The moments that reports and comparisons show, whatever the marks are.
    pub fn landmarks(&self) -> impl Iterator<Item = Position> {
        self.peaks.values().flat_map(|peaks| {
            let early = peaks.early_steps.iter().flat_map(|step| step.forward.into_iter().chain([step.peak]));
            early.chain([peaks.peak, peaks.position_with_others])
        })
    }

    /// The stack at a site that kept most.
    pub fn typical_stack(&self, device: Device, site: Option<FrameId>, stacks: &Stacks) -> Option<StackId> {
        let mut kept: FxHashMap<StackId, u128> = FxHashMap::default();
        for life in self.lifetimes.all.iter().filter(|life| life.device == device) {
            if stacks.site(life.block.stack) == site {
                let duration = life.died.saturating_sub(life.block.born);
                let sum = kept.entry(life.block.stack).or_default();
                *sum = sum.saturating_add(u128::from(life.block.size) * u128::from(duration));
            }
        }
        kept.into_iter().max_by_key(|&(stack, kept)| (kept, stack)).map(|(stack, _)| stack)
    }

    /// For a block that a scan saw. It is the exit for one that lived until then.
    pub(crate) fn death_of(&self, block: &Block) -> Position {
        self.lifetimes.born_at(block.born).map_or(self.end, |life| life.died)
    }

    pub(crate) fn starts_of(&self, unit: Unit) -> &TurnStarts {
        &self.turns.starts[unit.clock]
    }

    pub(crate) fn iterations_in(&self, span: Range<Position>) -> u64 {
        let before = |position| self.turns.iterations.partition_point(|start| start.position < position);
        before(span.end).saturating_sub(before(span.start)) as u64
    }

    pub(crate) fn working_iteration_starts(&self) -> &[Position] {
        &self.working_iterations
    }

    pub(crate) fn working_iterations_in(&self, span: Range<Position>) -> u64 {
        let before = |position| self.working_iterations.partition_point(|&start| start < position);
        before(span.end).saturating_sub(before(span.start)) as u64
    }

    /// Whether it is one of very many that came and went. Only the latest are kept, so in a sum they would seem to rise.
    pub(crate) fn is_short_lived(&self, life: &Lifetime) -> bool {
        let is_abridged = self
            .lifetimes
            .use_of(life.device, life.block.stack)
            .is_some_and(|used| used.abridged_until.is_some());
        is_abridged
            && self
                .loops
                .outermost_of(life.block.stack)
                .is_some_and(|within| life.died <= self.loops.all[within].last)
    }

    pub(crate) fn is_workspace(&self, block: &Block) -> bool {
        self.workspaces.contains(&block.born)
    }

    pub(crate) fn has_backward(&self, span: Range<Position>) -> bool {
        self.backwards_in(span) > 0
    }

    /// How many passes began.
    pub(crate) fn backwards_in(&self, span: Range<Position>) -> u64 {
        let before = |position| self.backwards.partition_point(|&start| start < position);
        before(span.end).saturating_sub(before(span.start)) as u64
    }

    /// Where the live blocks and the other driver allocations together came to most.
    pub fn peak_with_others(&self, device: Device) -> Position {
        self.peaks.get(&device).map_or(0, |peaks| peaks.position_with_others)
    }

    pub fn peak_bytes_with_others(&self, device: Device) -> u64 {
        self.peaks.get(&device).map_or(0, |peaks| peaks.peak_with_others)
    }

    /// What any scan found the block to be.
    pub fn role_of(&self, block: &Block) -> Option<Role> {
        let later = self.scans.iter().skip(self.scans.partition_point(|scan| scan.position <= block.born));
        let role = later.map_while(|scan| Some(scan.role(scan.find(block.born)?))).flatten().next();
        role.or(self.is_workspace(block).then_some(Role::Workspace))
    }

    /// All that has been part of a CUDA graph's or a `MemPool`'s own memory.
    pub(crate) fn private_segments(&self) -> Vec<Range<u64>> {
        let segments = self.snapshots.iter().flat_map(|placed| &placed.snapshot.segments);
        let private = segments.filter(|segment| segment.is_private());
        let spans: FxHashSet<_> =
            private.map(|segment| segment.address..segment.address.saturating_add(segment.size())).collect();
        spans.into_iter().collect()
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
