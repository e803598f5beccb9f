//! The second pass, which knows the loops and follows each stack's memory through their turns.

use std::collections::BTreeMap;
use std::iter::Peekable;

use gpuleak_format::{
    Block, BlockState, Change, Device, Event, Mark, MarkKind, Memory, NO_STACK, Position, Scan, Snapshot,
    StackId,
};
use rustc_hash::FxHashMap;

use super::{PlacedSnapshot, Records, Survey, is_other, marks_in};
use crate::elders::Elders;
use crate::loops::{Clocks, Loops};
use crate::peaks::Peaks;
use crate::sighting::Sighting;
use crate::trend::Trend;
use crate::{Ledger, MarkBook, Process, Timelines};

/// An outermost loop gets marks if it makes this share of the job's allocations.
const MARKED_SHARE: f64 = 0.2;

/// Beyond twice as many turns, each doubling gets this many marks.
const LOOP_MARKS_PER_DOUBLING: u64 = 10_000;
/// Beyond this many, only a sample of turns is listed, with the first few after each mark, scan and loop's start.
/// Rules ask only whether a few have followed those.
const MOST_LISTED_TURNS: u64 = 1 << 20;
const FEW_TURNS: u64 = 4;
const TURNS_PER_SAMPLE: u64 = 1024;

pub struct Pass<'a> {
    survey: Survey,
    process: &'a Process,
    ledger: Ledger,
    clocks: Clocks,
    book: MarkBook,
    trends: Vec<Vec<Trend>>,
    peaks: Vec<Peaks>,
    /// By clock: whether it is a loop's own, and whether that loop gets marks.
    clock_uses: Vec<(bool, bool)>,
    /// The last allocation of each loop that gets marks, in order.
    loop_ends: Vec<Position>,
    marks: Peekable<std::slice::Iter<'a, Mark>>,
    scans: Peekable<std::vec::IntoIter<(Position, Scan)>>,
    snapshots: Peekable<std::vec::IntoIter<(Position, Snapshot)>>,
    next_stop: Position,
    thinned_us: u64,
    turns: u64,
    turns_at_stop: u64,
    marked_turns: u64,
    has_exited: bool,
    in_backward: bool,
    /// For the addresses at which some snapshot has a deferred block: the stack of the last one freed.
    last_freed: FxHashMap<u64, StackId>,
}

impl<'a> Pass<'a> {
    pub fn new(
        Records { process, marks, readings, gaps, scans, snapshots }: Records<'a>,
        loops: Loops,
        end: Position,
    ) -> Self {
        let (mut clock_uses, mut loop_ends) = (vec![(false, false); loops.clocks.len()], Vec::new());
        for found in &loops.all {
            let is_marked_already =
                [MarkKind::Step, MarkKind::Fabric, MarkKind::Epoch].into_iter().any(|kind| {
                    let count = marks_in(marks, kind, found.first..found.last + 1) as u64;
                    let thinned = gaps.iter().map(|gap| {
                        marks_in(marks, kind, gap.start.max(found.first)..gap.end.min(found.last + 1)) as u64
                    });
                    count > 0
                        && (count - thinned.sum::<u64>()).abs_diff(found.turns)
                            <= 1 + gaps.len().min(2) as u64
                });
            let is_large = found.allocations as f64 >= MARKED_SHARE * loops.allocations() as f64;
            clock_uses[found.clock] = (true, found.outer.is_none() && is_large && !is_marked_already);
            loop_ends.extend(clock_uses[found.clock].1.then_some(found.last));
        }
        loop_ends.sort_unstable_by(|one, other| other.cmp(one));
        let segments = snapshots.iter().flat_map(|(_, snapshot)| &snapshot.segments);
        let deferred = segments.flat_map(|segment| segment.pieces(BlockState::Deferred));
        let mut timelines = Timelines::new(process);
        readings.iter().for_each(|reading| timelines.read(reading));
        Self {
            last_freed: deferred.map(|(address, _)| (address, NO_STACK)).collect(),
            clocks: Clocks::new(&loops.clocks, &process.stacks),
            survey: Survey {
                loop_marks: Vec::new(),
                sightings: Vec::new(),
                snapshots: Vec::new(),
                timelines,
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
            clock_uses,
            loop_ends,
            marks: marks.iter().peekable(),
            scans: scans.into_iter().peekable(),
            snapshots: snapshots.into_iter().peekable(),
            next_stop: 0,
            thinned_us: 0,
            turns: 0,
            turns_at_stop: 0,
            marked_turns: 0,
            has_exited: false,
            in_backward: false,
        }
    }

    #[inline]
    pub fn see(&mut self, event: &Event) {
        let (position, device) = (self.ledger.position(), usize::from(event.device));
        if position >= self.next_stop {
            self.stop(position);
        }
        self.make_room(device);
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
            self.bury(device, &block, position);
            self.trend(device, block.stack).into_iter().for_each(|trend| trend.free(block.size));
        }
        self.note_totals(event.device);
    }

    /// Goes on at a later ledger. What changed in between counts for no turn.
    pub fn leap(&mut self, later: Ledger) {
        let from = self.ledger.position();
        self.stop(from);
        while let Some(mark) = self.marks.next_if(|mark| mark.position < later.position()) {
            self.peaks.iter_mut().for_each(|peaks| peaks.mark(mark.kind));
            self.survey.timelines.mark(mark, true);
        }
        for (is_new, changes) in [(false, self.ledger.beyond(&later)), (true, later.beyond(&self.ledger))] {
            for (device, block, is_drivers) in changes {
                let device = usize::from(device);
                self.make_room(device);
                let other = &mut self.peaks[device].other_bytes;
                match (is_drivers, is_new) {
                    (true, _) if !is_other(self.process, block.stack, block.memory) => continue,
                    (true, _) if block.memory == Memory::Pinned => {}
                    (true, true) => *other = other.saturating_add(block.size),
                    (true, false) => *other = other.saturating_sub(block.size),
                    (false, true) => {
                        self.peaks[device].allocate(block.born, block.stack, block.size, &self.process.stacks)
                    }
                    (false, false) => self.bury(device, &block, from),
                }
                let trend = if is_drivers {
                    self.driver_trend(device, block.stack)
                } else {
                    self.trend(device, block.stack)
                };
                trend.into_iter().for_each(|trend| trend.leap(from, block.size, is_new));
            }
        }
        self.thinned_us =
            self.thinned_us.saturating_add(later.time_us().saturating_sub(self.ledger.time_us()));
        self.ledger = later;
        for device in Vec::from_iter(self.ledger.devices().map(|(device, _)| device)) {
            self.make_room(device.into());
            self.note_totals(device);
        }
        self.next_stop = 0;
    }

    #[inline]
    fn make_room(&mut self, device: usize) {
        if device >= self.peaks.len() {
            self.peaks.resize_with(device + 1, Peaks::default);
            self.trends.resize_with(device + 1, Vec::new);
        }
    }

    #[inline]
    fn bury(&mut self, device: usize, block: &Block, position: Position) {
        self.peaks[device].free(position, block, &self.process.stacks);
        if self.survey.sightings.last().is_some_and(|sighting| block.born < sighting.position) {
            self.survey.deaths.insert(block.born, position);
        }
        self.last_freed.get_mut(&block.address).into_iter().for_each(|stack| *stack = block.stack);
    }

    #[inline]
    fn note_totals(&mut self, device: Device) {
        let totals = self.ledger.totals(device);
        self.book.note_live(device, totals.live);
        self.peaks[usize::from(device)].note(self.ledger.position(), &totals);
        self.survey.timelines.see(&self.ledger, device);
    }

    fn driver_allocation(&mut self, device: usize, Block { address, size, stack, memory, .. }: Block) {
        if is_other(self.process, stack, memory) {
            self.start_turns(stack);
            let on_device = &mut self.peaks[device].other_bytes;
            *on_device = on_device.saturating_add(if memory == Memory::Pinned { 0 } else { size });
            if let Some(trend) = self.driver_trend(device, stack) {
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
                self.driver_trend(device, stack).into_iter().for_each(|trend| trend.free(size));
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

    /// The trend of what has no stack is that of tensors alone.
    fn driver_trend(&mut self, device: usize, stack: StackId) -> Option<&mut Trend> {
        self.trend(device, stack).filter(|_| stack != NO_STACK)
    }

    #[inline]
    fn start_turns(&mut self, stack: StackId) {
        let position = self.ledger.position();
        let (mut begins_turn, mut begins_loop, mut ends_marked_turn) = (false, false, false);
        self.clocks.allocation(stack, |clock, turn| {
            begins_turn |= self.clock_uses[clock].0;
            begins_loop |= turn <= FEW_TURNS;
            ends_marked_turn |= self.clock_uses[clock].1 && turn > 1;
        });
        self.turns += u64::from(begins_turn);
        let is_early = begins_loop || self.turns <= MOST_LISTED_TURNS.max(self.turns_at_stop + FEW_TURNS);
        if begins_turn && (is_early || self.turns.is_multiple_of(TURNS_PER_SAMPLE)) {
            self.survey.turns.push((position, self.ledger.time_us().saturating_sub(self.thinned_us)));
        }
        // A loop's last turn ends with the first allocation after it.
        let ends_loop = self.loop_ends.pop_if(|last| *last < position).is_some();
        let stride = || 1 << ((self.marked_turns + 1) / LOOP_MARKS_PER_DOUBLING).max(1).ilog2();
        if ends_loop || ends_marked_turn && (self.marked_turns + 1).is_multiple_of(stride()) {
            self.mark_loop(stack);
        } else {
            self.marked_turns += u64::from(ends_marked_turn);
        }
    }

    fn mark_loop(&mut self, stack: StackId) {
        self.marked_turns += 1;
        let (kind, index, ledger) = (MarkKind::Loop, self.marked_turns, &self.ledger);
        let (_, devices) = self.book.next(kind, self.process, ledger, std::iter::empty());
        let (position, time_us) = (ledger.position(), ledger.time_us());
        let mark = Mark { kind, index, position, time_us, stack, devices, request: None, name: None };
        self.survey.timelines.mark(&mark, false);
        self.survey.loop_marks.push(mark);
    }

    /// Takes in the marks, scans and snapshots at this position.
    #[cold]
    fn stop(&mut self, position: Position) {
        self.turns_at_stop = self.turns;
        while let Some(mark) = self.marks.next_if(|mark| mark.position <= position) {
            self.peaks.iter_mut().for_each(|peaks| peaks.mark(mark.kind));
            self.survey.timelines.mark(mark, false);
            if mark.kind == MarkKind::Step && self.clocks.step() {
                self.survey.turns.push((position, self.ledger.time_us().saturating_sub(self.thinned_us)));
            }
            if let Some(request) = mark.request {
                let sighting = Sighting::inherited(self.survey.sightings.last(), &self.ledger);
                self.survey.at_failure.insert(request.device, sighting.sorted());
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
            self.survey.snapshots.push(PlacedSnapshot { position, snapshot, deferred });
        }
        let stops = [
            self.marks.peek().map(|mark| mark.position),
            self.scans.peek().map(|scan| scan.0),
            self.snapshots.peek().map(|snapshot| snapshot.0),
        ];
        self.next_stop = stops.into_iter().flatten().min().unwrap_or(Position::MAX);
    }

    pub fn finish(mut self) -> Survey {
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
