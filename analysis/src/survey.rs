//! Two passes over a trace's events, which gather all that findings are drawn from.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::ops::Range;

use gpuleak_format::{
    Block, BlockState, Change, Device, Event, Mark, MarkKind, Memory, NO_STACK, Position, Role, Scan,
    Snapshot, StackId,
};
use rustc_hash::FxHashMap;

use crate::elders::Elders;
use crate::loops::{Clocks, Flow, Loops};
use crate::peaks::Peaks;
use crate::sighting::Sighting;
use crate::trend::Trend;
use crate::{Ledger, MarkBook, Process};

/// An outermost loop gets marks if it makes this share of the job's allocations.
const MARKED_SHARE: f64 = 0.2;

/// What a trace holds besides its events.
pub struct Records<'a> {
    pub process: &'a Process,
    pub marks: &'a [Mark],
    pub scans: Vec<(Position, Scan)>,
    pub snapshots: Vec<(Position, Snapshot)>,
}

/// A snapshot, with the stack of each block in it that waits for a stream.
pub struct SegmentView {
    pub position: Position,
    pub snapshot: Snapshot,
    pub deferred: Vec<(Device, StackId, u64)>,
}

pub struct Survey {
    pub loop_marks: Vec<Mark>,
    pub sightings: Vec<Sighting>,
    pub views: Vec<SegmentView>,
    pub(crate) loops: Loops,
    /// By stack.
    pub(crate) trends: BTreeMap<Device, Vec<Trend>>,
    pub(crate) peaks: BTreeMap<Device, Peaks>,
    /// Where and when a turn of any of the job's loops began.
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

struct Pass<'a> {
    survey: Survey,
    process: &'a Process,
    ledger: Ledger,
    clocks: Clocks,
    book: MarkBook,
    trends: Vec<Vec<Trend>>,
    peaks: Vec<Peaks>,
    /// By clock: whether it is a loop's own, and whether that loop gets marks.
    roles: Vec<(bool, bool)>,
    /// The last allocation of each loop that gets marks, in order.
    loop_ends: Vec<Position>,
    marks: Peekable<std::slice::Iter<'a, Mark>>,
    scans: Peekable<std::vec::IntoIter<(Position, Scan)>>,
    snapshots: Peekable<std::vec::IntoIter<(Position, Snapshot)>>,
    next_stop: Position,
    has_exited: bool,
    in_backward: bool,
    /// For the addresses at which some snapshot has a deferred block: the stack of the last one freed.
    last_freed: FxHashMap<u64, StackId>,
}

impl Survey {
    /// `replay` visits every event, and is called twice.
    pub fn take<E>(
        records: Records,
        mut replay: impl FnMut(&mut dyn FnMut(&Event)) -> Result<(), E>,
    ) -> Result<Self, E> {
        let stacks = &records.process.stacks;
        let (mut flow, mut position) = (Flow::new(stacks), 0);
        replay(&mut |event| {
            match event.change {
                Change::Alloc { stack, .. } => flow.allocation(position, stack),
                Change::DriverAlloc { stack, memory, .. } if is_other(records.process, stack, memory) => {
                    flow.allocation(position, stack)
                }
                Change::Free { .. } | Change::DriverFree { .. } => flow.free(),
                _ => {}
            }
            position += 1;
        })?;
        let mut pass = Pass::new(records, Loops::find(flow, stacks), position);
        replay(&mut |event| pass.see(event))?;
        Ok(pass.finish())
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
        let segments = self.views.iter().flat_map(|view| &view.snapshot.segments);
        let private = segments.filter(|segment| segment.pool != (0, 0));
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

impl<'a> Pass<'a> {
    fn new(Records { process, marks, scans, snapshots }: Records<'a>, loops: Loops, end: Position) -> Self {
        let (mut roles, mut loop_ends) = (vec![(false, false); loops.clocks.len()], Vec::new());
        for found in &loops.all {
            let is_marked_already =
                [MarkKind::Step, MarkKind::Fabric, MarkKind::Epoch].into_iter().any(|kind| {
                    let count = marks_in(marks, kind, found.first..found.last + 1) as u64;
                    count > 0 && count.abs_diff(found.turns) <= 1
                });
            let is_large = found.allocations as f64 >= MARKED_SHARE * loops.allocations() as f64;
            roles[found.clock] = (true, found.outer.is_none() && is_large && !is_marked_already);
            loop_ends.extend(roles[found.clock].1.then_some(found.last));
        }
        loop_ends.sort_unstable_by(|one, other| other.cmp(one));
        let segments = snapshots.iter().flat_map(|(_, snapshot)| &snapshot.segments);
        let deferred = segments.flat_map(|segment| segment.pieces(BlockState::Deferred));
        Self {
            last_freed: deferred.map(|(address, _)| (address, NO_STACK)).collect(),
            clocks: Clocks::new(&loops.clocks, &process.stacks),
            survey: Survey {
                loop_marks: Vec::new(),
                sightings: Vec::new(),
                views: Vec::new(),
                loops,
                trends: BTreeMap::new(),
                peaks: BTreeMap::new(),
                turns: Vec::new(),
                backwards: Vec::new(),
                deaths: FxHashMap::default(),
                elders: Elders::default(),
                end_us: marks.last().map_or(0, |mark| mark.time_us),
                at_failure: BTreeMap::new(),
                end: marks.iter().rfind(|mark| mark.kind == MarkKind::Exit).map_or(end, |mark| mark.position),
            },
            process,
            ledger: Ledger::default(),
            book: MarkBook::default(),
            trends: Vec::new(),
            peaks: Vec::new(),
            roles,
            loop_ends,
            marks: marks.iter().peekable(),
            scans: scans.into_iter().peekable(),
            snapshots: snapshots.into_iter().peekable(),
            next_stop: 0,
            has_exited: false,
            in_backward: false,
        }
    }

    #[inline]
    fn see(&mut self, event: &Event) {
        let (position, device) = (self.ledger.position(), usize::from(event.device));
        if position >= self.next_stop {
            self.stop(position);
        }
        if device >= self.peaks.len() {
            self.peaks.resize_with(device + 1, Peaks::default);
            self.trends.resize_with(device + 1, Vec::new);
        }
        if let Change::Alloc { address, size, stack } = event.change {
            self.start_turns(stack);
            let was_in_backward =
                std::mem::replace(&mut self.in_backward, self.process.stacks.is_in_backward(stack));
            self.survey.backwards.extend((self.in_backward && !was_in_backward).then_some(position));
            self.peaks[device].allocate(position, stack, size, &self.process.stacks);
            self.trend(device, stack).into_iter().for_each(|trend| trend.allocate(address, size));
        }
        if let Change::DriverAlloc { address, size, stack, memory } = event.change {
            self.driver_allocation(
                device,
                Block { address, size, stack, memory, born: position, born_us: event.time_us },
            );
        }
        if matches!(event.change, Change::Free { .. } | Change::DriverFree { .. }) {
            self.clocks.free();
        }
        let live_before = self.process.before_attach.map(|_| self.ledger.totals(event.device).live);
        let freed = self.ledger.apply(event);
        if let Some(live) = live_before.filter(|_| freed.is_none() && !self.has_exited) {
            self.survey.elders.see(position, event, live);
        }
        if let Change::DriverFree { with_context, .. } = event.change {
            freed.into_iter().for_each(|block| self.driver_free(device, block, with_context));
        } else if let Some(block) = freed {
            self.peaks[device].free(position, &block, &self.process.stacks);
            self.trend(device, block.stack).into_iter().for_each(|trend| trend.free(block.size));
            if self.survey.sightings.last().is_some_and(|sighting| block.born < sighting.position) {
                self.survey.deaths.insert(block.born, position);
            }
            self.last_freed.get_mut(&block.address).into_iter().for_each(|stack| *stack = block.stack);
        }
        let totals = self.ledger.totals(event.device);
        self.book.note_live(event.device, totals.live);
        self.peaks[device].note(position + 1, &totals);
    }

    fn driver_allocation(&mut self, device: usize, Block { address, size, stack, memory, .. }: Block) {
        if is_other(self.process, stack, memory) {
            self.start_turns(stack);
            let on_device = &mut self.peaks[device].other_bytes;
            *on_device = on_device.saturating_add(if memory == Memory::Pinned { 0 } else { size });
            if let Some(trend) = self.trend(device, stack) {
                trend.allocate(address, size);
                trend.driver = Some(memory);
            }
        }
    }

    fn driver_free(&mut self, device: usize, Block { size, stack, memory, .. }: Block, with_context: bool) {
        if is_other(self.process, stack, memory) {
            let on_device = &mut self.peaks[device].other_bytes;
            *on_device = on_device.saturating_sub(if memory == Memory::Pinned { 0 } else { size });
            // What only the job's last reset of the device frees was leaked all the same.
            if !with_context || self.ledger.position() <= self.survey.loops.last_allocation() {
                self.trend(device, stack).into_iter().for_each(|trend| trend.free(size));
            }
        }
    }

    #[inline]
    fn trend(&mut self, device: usize, stack: StackId) -> Option<&mut Trend> {
        let (unit, trends) = (self.survey.loops.unit_of(stack)?, &mut self.trends[device]);
        if stack as usize >= trends.len() {
            trends.resize(stack as usize + 1, Trend::default());
        }
        trends[stack as usize].catch_up(self.clocks.turn(unit.clock), self.ledger.position());
        Some(&mut trends[stack as usize])
    }

    #[inline]
    fn start_turns(&mut self, stack: StackId) {
        let position = self.ledger.position();
        let (mut begins_turn, mut ends_marked_turn) = (false, false);
        self.clocks.allocation(stack, |clock, turn| {
            begins_turn |= self.roles[clock].0;
            ends_marked_turn |= self.roles[clock].1 && turn > 1;
        });
        if begins_turn {
            self.survey.turns.push((position, self.ledger.time_us()));
        }
        // A loop's last turn ends with the first allocation after it.
        if self.loop_ends.pop_if(|last| *last < position).is_some() || ends_marked_turn {
            self.mark_loop(stack);
        }
    }

    fn mark_loop(&mut self, stack: StackId) {
        let (kind, ledger) = (MarkKind::Loop, &self.ledger);
        let (index, devices) = self.book.next(kind, self.process, ledger, std::iter::empty());
        let (position, time_us) = (ledger.position(), ledger.time_us());
        self.survey.loop_marks.push(Mark { kind, index, position, time_us, stack, devices, request: None });
    }

    /// Takes in the marks, scans and snapshots at this position.
    #[cold]
    fn stop(&mut self, position: Position) {
        while let Some(mark) = self.marks.next_if(|mark| mark.position <= position) {
            self.peaks.iter_mut().for_each(|peaks| peaks.mark(mark.kind));
            if let Some(request) = mark.request {
                let sighting = Sighting::inherited(self.survey.sightings.last(), &self.ledger);
                self.survey.at_failure.insert(request.device, sighting);
            }
            if mark.kind == MarkKind::Exit {
                self.has_exited = true;
                self.trends.iter_mut().flatten().for_each(|trend| trend.at_exit = trend.now);
                self.loop_ends
                    .pop_if(|last| *last < position)
                    .into_iter()
                    .for_each(|_| self.mark_loop(NO_STACK));
            }
        }
        while let Some((_, scan)) = self.scans.next_if(|(at, _)| *at <= position) {
            self.survey.sightings.push(Sighting::new(scan, &self.ledger));
        }
        while let Some((_, snapshot)) = self.snapshots.next_if(|(at, _)| *at <= position) {
            let mut deferred = Vec::new();
            for segment in &snapshot.segments {
                let stack = |address| self.last_freed.get(&address).copied().unwrap_or(NO_STACK);
                let pieces = segment.pieces(BlockState::Deferred);
                deferred.extend(pieces.map(|(address, size)| (segment.device, stack(address), size)));
            }
            self.survey.views.push(SegmentView { position, snapshot, deferred });
        }
        let stops = [
            self.marks.peek().map(|mark| mark.position),
            self.scans.peek().map(|scan| scan.0),
            self.snapshots.peek().map(|snapshot| snapshot.0),
        ];
        self.next_stop = stops.into_iter().flatten().min().unwrap_or(Position::MAX);
    }

    fn finish(mut self) -> Survey {
        self.stop(self.ledger.position());
        for device in 0..self.trends.len() {
            (0..self.trends[device].len()).for_each(|stack| _ = self.trend(device, stack as StackId));
        }
        self.trends
            .iter_mut()
            .flatten()
            .filter(|_| !self.has_exited)
            .for_each(|trend| trend.at_exit = trend.now);
        let mut survey = self.survey;
        survey.trends = (0..=Device::MAX).zip(self.trends).collect();
        survey.peaks = (0..=Device::MAX).zip(self.peaks).collect();
        let mut sightings = std::mem::take(&mut survey.sightings);
        for sighting in &mut sightings {
            sighting.find_workspaces(|block| survey.death_of(block) == survey.end);
        }
        Survey { sightings, ..survey }
    }
}
