//! The second pass, which knows the loops. It hands each event, mark, scan and snapshot to what records it.

use std::iter::Peekable;

use gpuleak_format::{
    Block, BlockState, Change, Details, Device, Event, Mark, MarkKind, Memory, NO_STACK, Position, Scan,
    Snapshot, StackId,
};
use gpuleak_libraries::Activity;
use rustc_hash::FxHashMap;

use super::lifetimes::{Lifetime, Reach};
use super::turns::TurnRecorder;
use super::{PlacedSnapshot, Records, Survey, is_other};
use crate::loops::{Loops, Unit};
use crate::peaks::Peaks;
use crate::scans::PlacedScan;
use crate::{Ledger, Process, workspaces};

/// What is still to come besides the events.
struct Upcoming<'a> {
    marks: Peekable<std::slice::Iter<'a, Mark>>,
    scans: Peekable<std::vec::IntoIter<(Position, Scan)>>,
    snapshots: Peekable<std::vec::IntoIter<(Position, Snapshot)>>,
    next_stop: Position,
}

pub struct Pass<'a> {
    survey: Survey,
    process: &'a Process,
    ledger: Ledger,
    upcoming: Upcoming<'a>,
    turns: TurnRecorder<'a>,
    /// By device.
    peaks: Vec<Peaks>,
    events: u64,
    has_exited: bool,
    /// The stack of the latest block.
    last_stack: StackId,
    /// A new reserve is recorded just before the block that it grew for.
    reserve_growth: u64,
    /// For the addresses at which some snapshot has a deferred block: the stack of the last one freed.
    last_freed: FxHashMap<u64, StackId>,
}

impl<'a> Pass<'a> {
    pub fn new(records: Records<'a>, loops: Loops, events: u64) -> Self {
        let Records { process, marks, gaps, scans, snapshots } = records;
        let segments = snapshots.iter().flat_map(|(_, snapshot)| &snapshot.segments);
        let deferred = segments.flat_map(|segment| segment.pieces(BlockState::Deferred));
        let last_freed = deferred.map(|(address, _)| (address, NO_STACK)).collect();
        let exit = marks.iter().rfind(|mark| mark.kind == MarkKind::Exit);
        Self {
            turns: TurnRecorder::new(process, &loops, marks, &gaps),
            survey: Survey {
                loop_marks: Vec::new(),
                scans: Vec::new(),
                snapshots: Vec::new(),
                loops,
                turns: Default::default(),
                working_iterations: Vec::new(),
                lifetimes: Default::default(),
                peaks: Default::default(),
                gaps,
                backwards: Vec::new(),
                backward_results: Default::default(),
                saved_tensors: Default::default(),
                clues: Default::default(),
                first_of_shapes: Default::default(),
                earlier_frees: Default::default(),
                workspaces: Default::default(),
                end: exit.map_or(events, |mark| mark.position),
                end_us: marks.last().map_or(0, |mark| mark.time_us),
                at_failure: Default::default(),
                ledger_at_failure: Default::default(),
            },
            process,
            ledger: Ledger::default(),
            upcoming: Upcoming {
                marks: marks.iter().peekable(),
                scans: scans.into_iter().peekable(),
                snapshots: snapshots.into_iter().peekable(),
                next_stop: 0,
            },
            peaks: Vec::new(),
            events,
            has_exited: false,
            last_stack: NO_STACK,
            reserve_growth: 0,
            last_freed,
        }
    }

    #[inline]
    pub fn see(&mut self, event: &Event) {
        let position = self.ledger.position();
        if position >= self.upcoming.next_stop {
            self.stop(position);
        }
        self.make_room(event.device);
        let block = |address, size, stack, memory| Block {
            address,
            size,
            stack,
            memory,
            born: position,
            born_us: event.time_us,
            details: Details::default(),
        };
        match event.change {
            Change::Alloc { address, size, stack, details } => {
                self.turns.allocation(stack, &self.ledger);
                self.note_backward(stack);
                if self.reserve_growth > 0 {
                    self.survey.lifetimes.reserve(
                        event.device,
                        self.last_stack,
                        std::mem::take(&mut self.reserve_growth),
                    );
                }
                let block = Block { details, ..block(address, size, stack, Memory::Device) };
                self.survey.backward_results.allocate(&block, self.process);
                self.survey.first_of_shapes.see(&block, self.process);
                self.add_block(event.device, &block);
            }
            Change::DriverAlloc { address, size, stack, memory } if is_other(self.process, stack, memory) => {
                self.turns.allocation(stack, &self.ledger);
                self.add_other(event.device, &block(address, size, stack, memory));
            }
            Change::Free { .. } | Change::DriverFree { .. } => self.turns.free(),
            Change::Reserved { bytes } => {
                self.reserve_growth = bytes.saturating_sub(self.ledger.totals(event.device).reserved);
            }
            _ => {}
        }
        let live_before = self.process.before_attach.map(|_| self.ledger.totals(event.device).live);
        match (self.ledger.apply(event), event.change) {
            (Some(block), Change::DriverFree { with_context, .. }) => {
                // What only the job's last reset of the device frees was leaked all the same.
                let is_last_reset = with_context && position > self.survey.loops.last_allocation();
                self.remove_other(
                    event.device,
                    block,
                    if is_last_reset { self.survey.end } else { position },
                );
            }
            (Some(block), _) => self.remove_block(event.device, block, position),
            (None, _) => {
                if let Some(live) = live_before.filter(|_| !self.has_exited) {
                    self.survey.earlier_frees.see(position, event, live);
                }
            }
        }
        self.note_totals(event.device);
    }

    /// Goes on at a later ledger. What changed in between counts for no turn.
    pub fn leap(&mut self, later: Ledger) {
        let from = self.ledger.position();
        self.stop(from);
        self.survey.backward_results.end_pass();
        while let Some(mark) = self.upcoming.marks.next_if(|mark| mark.position < later.position()) {
            for peaks in &mut self.peaks {
                peaks.mark(mark.kind);
            }
        }
        for (device, block, is_drivers) in self.ledger.beyond(&later) {
            match is_drivers {
                true => self.remove_other(device, block, from),
                false => self.remove_block(device, block, from),
            }
        }
        for (device, block, is_drivers) in later.beyond(&self.ledger) {
            self.make_room(device);
            match is_drivers {
                true if is_other(self.process, block.stack, block.memory) => self.add_other(device, &block),
                true => {}
                false => {
                    self.survey.backward_results.note_earlier(&block, self.process);
                    self.add_block(device, &block);
                }
            }
        }
        let skipped_us = later.time_us().saturating_sub(self.ledger.time_us());
        self.turns.thinned_us = self.turns.thinned_us.saturating_add(skipped_us);
        self.ledger = later;
        for device in Vec::from_iter(self.ledger.devices().map(|(device, _)| device)) {
            self.make_room(device);
            self.note_totals(device);
        }
        self.upcoming.next_stop = 0;
    }

    #[inline]
    fn make_room(&mut self, device: Device) {
        if usize::from(device) >= self.peaks.len() {
            self.peaks.resize_with(usize::from(device) + 1, || Peaks::new(self.events));
        }
    }

    /// A damaged trace can name a stack that it does not have.
    #[inline]
    fn known(&self, stack: StackId) -> StackId {
        if (stack as usize) < self.process.stacks.count() { stack } else { NO_STACK }
    }

    #[inline]
    fn note_backward(&mut self, stack: StackId) {
        let is_in_backward = |stack| self.process.stacks.is_in(stack, Activity::Backward);
        let is_backwards = is_in_backward(stack);
        if is_backwards && !is_in_backward(self.last_stack) {
            self.survey.backwards.push(self.ledger.position());
        }
        self.survey.saved_tensors.allocate(is_backwards, &self.survey.backwards);
        self.last_stack = self.known(stack);
    }

    #[inline]
    fn add_block(&mut self, device: Device, block: &Block) {
        self.peaks[usize::from(device)].allocate(block.born, block.stack, block.size, &self.process.stacks);
        self.survey.lifetimes.allocate(device, self.known(block.stack), block.size);
    }

    #[inline]
    fn remove_block(&mut self, device: Device, block: Block, position: Position) {
        self.peaks[usize::from(device)].free(position, &block, &self.process.stacks);
        if !self.has_exited {
            self.survey.backward_results.free(&block, self.process);
            let stack = self.known(block.stack);
            self.survey.saved_tensors.free(stack, block.born, &self.survey.backwards);
        }
        if let Some(stack) = self.last_freed.get_mut(&block.address) {
            *stack = block.stack;
        }
        self.end_lifetime(Lifetime { device, block, died: position, is_drivers: false });
    }

    fn add_other(&mut self, device: Device, block: &Block) {
        if block.memory != Memory::Pinned {
            let bytes = &mut self.peaks[usize::from(device)].other_bytes;
            *bytes = bytes.saturating_add(block.size);
        }
        self.survey.lifetimes.allocate(device, self.known(block.stack), block.size);
    }

    fn remove_other(&mut self, device: Device, block: Block, position: Position) {
        if !is_other(self.process, block.stack, block.memory) {
            return;
        }
        if block.memory != Memory::Pinned {
            let bytes = &mut self.peaks[usize::from(device)].other_bytes;
            *bytes = bytes.saturating_sub(block.size);
        }
        self.end_lifetime(Lifetime { device, block, died: position, is_drivers: true });
    }

    #[inline]
    fn end_lifetime(&mut self, lifetime: Lifetime) {
        if self.has_exited {
            return;
        }
        let Block { stack, born, .. } = lifetime.block;
        let loops = &self.survey.loops;
        let outlived = |unit: Unit| {
            born < self.turns.turns.starts[unit.clock].latest() || lifetime.died > loops.all[unit.within].last
        };
        let was_scanned =
            !lifetime.is_drivers && self.survey.scans.last().is_some_and(|scan| born < scan.position);
        let reach = match () {
            () if was_scanned => Reach::Scanned,
            () if loops.unit_of(stack).is_none_or(outlived) => Reach::BeyondIteration,
            () if loops.innermost_unit_of(stack).is_some_and(outlived) => Reach::BeyondInnermostTurn,
            () => Reach::WithinTurn,
        };
        self.survey.lifetimes.free(self.known(stack), lifetime, reach);
    }

    /// What is live at the exit lives to the end, whatever the interpreter frees afterwards.
    fn end_all_lifetimes(&mut self) {
        for (device, block, is_drivers) in self.ledger.beyond(&Ledger::default()) {
            if !is_drivers {
                self.survey.backward_results.free(&block, self.process);
            }
            if !is_drivers || is_other(self.process, block.stack, block.memory) {
                self.survey.lifetimes.all.push(Lifetime { device, block, died: self.survey.end, is_drivers });
            }
        }
        self.survey.backward_results.end_pass();
        self.has_exited = true;
    }

    #[inline]
    fn note_totals(&mut self, device: Device) {
        let totals = self.ledger.totals(device);
        self.turns.note_live(device, totals.live);
        self.peaks[usize::from(device)].note(self.ledger.position(), &totals);
    }

    /// Takes in the marks, scans and snapshots at this position.
    #[cold]
    fn stop(&mut self, position: Position) {
        self.turns.stop();
        while let Some(mark) = self.upcoming.marks.next_if(|mark| mark.position <= position) {
            self.take_mark(mark);
        }
        while let Some((_, scan)) = self.upcoming.scans.next_if(|(at, _)| *at <= position) {
            self.survey.scans.push(PlacedScan::new(scan, &self.ledger));
        }
        while let Some((_, snapshot)) = self.upcoming.snapshots.next_if(|(at, _)| *at <= position) {
            let mut deferred = Vec::new();
            for segment in &snapshot.segments {
                let stack = |address| self.last_freed.get(&address).copied().unwrap_or(NO_STACK);
                let pieces = segment.pieces(BlockState::Deferred);
                deferred.extend(pieces.map(|(address, size)| (segment.device, stack(address), size)));
            }
            self.survey.snapshots.push(PlacedSnapshot { position, snapshot, deferred });
        }
        let stops = [
            self.upcoming.marks.peek().map(|mark| mark.position),
            self.upcoming.scans.peek().map(|scan| scan.0),
            self.upcoming.snapshots.peek().map(|snapshot| snapshot.0),
        ];
        self.upcoming.next_stop = stops.into_iter().flatten().min().unwrap_or(Position::MAX);
    }

    fn take_mark(&mut self, mark: &Mark) {
        for peaks in &mut self.peaks {
            peaks.mark(mark.kind);
        }
        self.turns.mark(mark.kind, &self.ledger);
        if !matches!(mark.kind, MarkKind::Oom | MarkKind::Exit) {
            self.survey.backward_results.end_pass();
        }
        if let Some(request) = mark.request {
            let scan = PlacedScan::inherited(self.survey.scans.last(), &self.ledger);
            self.survey.at_failure.insert(request.device, scan);
            self.survey.ledger_at_failure.insert(request.device, self.ledger.clone());
        }
        if mark.kind == MarkKind::Exit && mark.position == self.survey.end && !self.has_exited {
            self.end_all_lifetimes();
        }
    }

    pub fn finish(mut self) -> Survey {
        self.stop(self.ledger.position());
        if !self.has_exited {
            self.end_all_lifetimes();
        }
        let mut survey = self.survey;
        survey.turns = self.turns.turns;
        survey.loop_marks = std::mem::take(&mut survey.turns.loop_marks);
        survey.peaks = (0..=Device::MAX).zip(self.peaks).collect();
        survey.lifetimes.finish();
        survey.workspaces = workspaces::find(&survey);
        survey
    }
}
