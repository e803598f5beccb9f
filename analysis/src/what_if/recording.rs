//! Reads a device's events into a workload, and keeps what the real allocator's reserve was beside it.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::slice::Iter;

use gpuleak_format::{
    AllocatorCall, Block, BlockState, Change, Device, Event, GENERAL_POOL, Mark, MarkKind, Memory, NO_STACK,
    PlacedCall, PoolId, Position, Segment,
};
use rustc_hash::FxHashMap;

use super::workload::{Cache, Control, Request, START, Source, Time, Workload, at, before};
use crate::allocator::CacheId;
use crate::{Case, Ledger};

/// What the real allocator did.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Observation {
    Reserve(u64),
    /// Memory went back to the driver, and no call of `empty_cache` was recorded for that.
    Release,
}

/// Give it the ledger after each event, up to `end`.
pub struct Recording<'a> {
    pub(super) case: Case<'a>,
    pub(super) device: Device,
    pub(super) end: Position,
    pub(super) workload: Workload,
    pub(super) observations: Vec<(Time, Observation)>,
    /// Events that were not given, although the trace has them.
    pub(super) skipped_events: u64,
    position: Position,
    calls: Peekable<Iter<'a, PlacedCall>>,
    failures: Peekable<std::vec::IntoIter<&'a Mark>>,
    /// These three have indexes of requests, by address.
    blocks: FxHashMap<u64, usize>,
    outside: FxHashMap<u64, usize>,
    last_freed: Option<FxHashMap<u64, usize>>,
    untracked: Option<usize>,
    caches: FxHashMap<(PoolId, u64), CacheId>,
    /// The driver's allocations that no block has been seen in yet, and those for private pools.
    new_segments: Vec<u64>,
    private_segments: FxHashMap<u64, CacheId>,
    /// By address, those of one snapshot, for blocks whose pool or stream is not recorded.
    known_segments: (usize, BTreeMap<u64, &'a Segment>),
    reserved: u64,
    /// No block has come or gone since a call of `empty_cache`, or since a private pool's end.
    is_release_explained: bool,
}

impl<'a> Recording<'a> {
    pub fn new(case: Case<'a>, device: Device, end: Position) -> Self {
        let process = case.process;
        let failures = case.marks.iter().filter(|mark| mark.is_failure_on(device));
        let completes_free = |placed: &PlacedCall| matches!(placed.call, AllocatorCall::CompleteFree { .. });
        let mut recording = Self {
            case,
            device,
            end,
            workload: Workload::default(),
            observations: Vec::new(),
            skipped_events: 0,
            position: 0,
            calls: process.allocator_calls.iter().peekable(),
            failures: Vec::from_iter(failures).into_iter().peekable(),
            blocks: FxHashMap::default(),
            outside: FxHashMap::default(),
            last_freed: process.allocator_calls.iter().any(completes_free).then(FxHashMap::default),
            untracked: None,
            caches: FxHashMap::default(),
            new_segments: Vec::new(),
            private_segments: FxHashMap::default(),
            known_segments: (usize::MAX, BTreeMap::new()),
            reserved: 0,
            is_release_explained: false,
        };
        for segment in process.first_segments.iter().flatten().filter(|segment| segment.device == device) {
            recording.add_first_segment(segment);
        }
        recording
    }

    /// `freed` is what the event frees.
    #[inline]
    pub fn see(&mut self, ledger: &Ledger, event: &Event, freed: Option<Block>) {
        let position = ledger.position() - 1;
        self.reach(position);
        self.position = ledger.position();
        if event.device != self.device {
            return;
        }
        let block = |address, size, stack| Block { address, size, stack, born: position, ..Block::default() };
        match event.change {
            Change::Alloc { address, size, stack, details } => {
                self.add_block(&Block { details, ..block(address, size, stack) })
            }
            Change::Free { address } => self.free_block(address, at(position)),
            Change::Relabel { address, context } => {
                if let Some(&index) = self.blocks.get(&address) {
                    self.workload.requests[index].context = context;
                }
            }
            Change::Reserved { bytes } => self.note_reserve(bytes, at(position)),
            Change::Live { .. } => self.note_untracked(ledger),
            Change::DriverAlloc { address, size, stack, memory } => {
                self.add_driver_allocation(&Block { memory, ..block(address, size, stack) })
            }
            Change::DriverFree { address, .. } => self.free_driver_allocation(address, freed, at(position)),
        }
    }

    /// Goes on at a later ledger. What was made and freed in between is unknown.
    pub fn leap(&mut self, ledger: &Ledger) {
        let from = self.position;
        self.reach(from);
        self.position = ledger.position();
        let Some(on_device) = ledger.device(self.device) else { return };
        self.note_reserve(on_device.totals.reserved, before(self.position) - 1);
        if from == 0 && self.case.process.first_segments.is_some() {
            for block in on_device.blocks() {
                self.describe_first_block(block);
            }
            return;
        }
        let mut blocks = Vec::from_iter(on_device.blocks().map(|block| (block, false)));
        blocks.extend(on_device.driver_allocations().map(|block| (block, true)));
        blocks.sort_unstable_by_key(|(block, _)| block.born);
        let (old, new) = blocks.split_at(blocks.partition_point(|(block, _)| block.born < from));
        let requests = &mut self.workload.requests;
        for live in [&mut self.blocks, &mut self.outside] {
            live.retain(|_, index| {
                let request = &mut requests[*index];
                let is_live = old.binary_search_by_key(&request.origin, |(block, _)| block.born).is_ok();
                if !is_live {
                    request.free_by(at(from));
                }
                is_live
            });
        }
        for &(block, is_drivers) in new {
            match is_drivers {
                true => self.add_driver_allocation(block),
                false => self.add_block(block),
            }
        }
        self.note_untracked(ledger);
    }

    /// Like a leap, over events that the trace has.
    pub fn skip_to(&mut self, ledger: &Ledger) {
        self.skipped_events += ledger.position().saturating_sub(self.position);
        self.leap(ledger);
    }

    pub(super) fn finish(&mut self) {
        self.reach(self.end);
        let steps =
            self.case.marks.iter().filter(|mark| mark.kind == MarkKind::Step).map(|mark| mark.position);
        let starts = steps.chain(self.case.survey.working_iteration_starts().iter().copied());
        self.workload.boundaries = starts.filter(|&position| position <= self.end).map(before).collect();
        self.workload.boundaries.sort_unstable();
        self.workload.boundaries.dedup();
    }

    /// Takes in the calls and failures up to a position.
    #[inline]
    fn reach(&mut self, position: Position) {
        while let Some(placed) = self.calls.next_if(|placed| placed.position <= position) {
            self.add_call(placed);
        }
        while let Some(mark) = self.failures.next_if(|mark| mark.position <= position) {
            self.add_failure(mark);
        }
    }

    fn add_call(&mut self, placed: &PlacedCall) {
        let time = before(placed.position);
        let control = match placed.call {
            AllocatorCall::EmptyCache => Control::EmptyCache,
            AllocatorCall::SetSettings(ref text) => Control::SetSettings(text.clone()),
            AllocatorCall::SetFraction { device, fraction } if device == self.device => {
                Control::SetFraction(fraction)
            }
            AllocatorCall::CompleteFree { device, address } if device == self.device => {
                if let Some(index) = self.last_freed.as_mut().and_then(|freed| freed.remove(&address)) {
                    self.workload.requests[index].died = time;
                }
                return;
            }
            _ => return,
        };
        self.is_release_explained |= control == Control::EmptyCache;
        self.workload.controls.push((time, control));
    }

    fn add_failure(&mut self, mark: &Mark) {
        let Some(failed) = mark.request else { return };
        let block = Block {
            size: failed.bytes,
            stack: mark.stack,
            born: mark.position,
            details: failed.details,
            ..Block::default()
        };
        let is_block = self.case.process.is_segment(mark.stack);
        let source = if is_block { Source::Cache(self.cache_of(&block)) } else { Source::Outside };
        // It comes after the calls at its position, and before the event there.
        let born =
            (before(mark.position) + 1).max(self.workload.requests.last().map_or(0, |last| last.born + 1));
        self.workload.requests.push(Request { born, was_refused: true, ..Request::of(&block, source) });
    }

    #[inline]
    fn add_block(&mut self, block: &Block) {
        self.free_block(block.address, before(block.born));
        let cache = self.cache_of(block);
        if self.workload.caches[cache.0 as usize].is_private {
            self.private_segments.extend(self.new_segments.iter().map(|&address| (address, cache)));
        }
        self.new_segments.clear();
        self.blocks.insert(block.address, self.workload.requests.len());
        self.workload.requests.push(Request::of(block, Source::Cache(cache)));
    }

    #[inline]
    fn free_block(&mut self, address: u64, time: Time) {
        self.is_release_explained = false;
        let Some(index) = self.blocks.remove(&address) else { return };
        self.workload.requests[index].free_by(time);
        if let Some(last_freed) = &mut self.last_freed {
            last_freed.insert(address, index);
        }
    }

    fn is_segment(&self, block: &Block) -> bool {
        matches!(block.memory, Memory::Device | Memory::Virtual) && self.case.process.is_segment(block.stack)
    }

    fn add_driver_allocation(&mut self, block: &Block) {
        if self.is_segment(block) {
            return self.new_segments.push(block.address);
        }
        // A pool's allocations lie within its reserve.
        if matches!(block.memory, Memory::Device | Memory::Array | Memory::Virtual)
            || !block.memory.is_allocation()
        {
            if let Some(replaced) = self.outside.insert(block.address, self.workload.requests.len()) {
                self.workload.requests[replaced].free_by(before(block.born));
            }
            self.workload.requests.push(Request::of(block, Source::Outside));
        }
    }

    fn free_driver_allocation(&mut self, address: u64, freed: Option<Block>, time: Time) {
        if let Some(index) = self.outside.remove(&address) {
            self.workload.requests[index].free_by(time);
        } else if let Some(cache) = self.private_segments.remove(&address) {
            self.workload.controls.push((time, Control::EndPrivateCache(cache)));
            self.is_release_explained = true;
        } else if freed.is_some_and(|block| self.is_segment(&block)) {
            self.note_release(time);
        }
    }

    fn note_reserve(&mut self, bytes: u64, time: Time) {
        if bytes < self.reserved {
            self.note_release(time);
        }
        self.reserved = bytes;
        self.observations.push((time, Observation::Reserve(bytes)));
    }

    fn note_release(&mut self, time: Time) {
        if !self.is_release_explained {
            self.observations.push((time, Observation::Release));
        }
    }

    fn note_untracked(&mut self, ledger: &Ledger) {
        if self.case.process.first_segments.is_some() {
            return;
        }
        let position = ledger.position().saturating_sub(1);
        if let Some(index) = self.untracked.take() {
            self.workload.requests[index].free_by(before(position));
        }
        if let size @ 1.. = ledger.device(self.device).map_or(0, |ledger| ledger.untracked_bytes()) {
            self.untracked = Some(self.workload.requests.len());
            let block = Block { size, stack: NO_STACK, born: position, ..Block::default() };
            self.workload.requests.push(Request::of(&block, Source::Untracked));
        }
    }

    fn add_first_segment(&mut self, segment: &Segment) {
        let cache = self.cache(segment.pool, segment.stream);
        for (address, size) in segment.pieces(BlockState::Live) {
            let block = Block { address, size, born: Position::MAX, ..Block::default() };
            self.blocks.insert(address, self.workload.requests.len());
            self.workload.requests.push(Request { born: START, ..Request::of(&block, Source::Cache(cache)) });
        }
        self.workload.first_segments.push((segment.clone(), cache));
    }

    fn describe_first_block(&mut self, block: &Block) {
        if let Some(&index) = self.blocks.get(&block.address) {
            let request = &mut self.workload.requests[index];
            *request = Request { born: START, ..Request::of(block, request.source) };
        }
    }

    #[inline]
    fn cache_of(&mut self, block: &Block) -> CacheId {
        let catalog = &self.case.process.catalog;
        let pool = catalog.pool_of(self.device, block);
        let stream = catalog.context(block.details).map(|context| context.stream);
        let segment = if pool.is_some() && stream.is_some() { None } else { self.segment_around(block) };
        let pool = pool.or(segment.map(|segment| segment.pool)).unwrap_or(GENERAL_POOL);
        self.cache(pool, stream.or(segment.map(|segment| segment.stream)).unwrap_or(0))
    }

    #[inline]
    fn cache(&mut self, pool: PoolId, stream: u64) -> CacheId {
        *self.caches.entry((pool, stream)).or_insert_with(|| {
            self.workload.caches.push(Cache { stream, is_private: pool != GENERAL_POOL });
            CacheId(self.workload.caches.len() as u32 - 1)
        })
    }

    /// By the first snapshot after its birth, or else the last. Only side streams and private pools are listed.
    fn segment_around(&mut self, block: &Block) -> Option<&'a Segment> {
        let snapshots = &self.case.survey.snapshots;
        let next = snapshots.partition_point(|placed| placed.position <= block.born);
        let index = next.min(snapshots.len().checked_sub(1)?);
        if self.known_segments.0 != index {
            let segments = snapshots[index].snapshot.on(self.device);
            let special = segments.filter(|segment| segment.is_private() || segment.stream != 0);
            self.known_segments = (index, special.map(|segment| (segment.address, segment)).collect());
        }
        let (_, segment) = self.known_segments.1.range(..=block.address).next_back()?;
        (block.address - segment.address < segment.size()).then_some(segment)
    }
}
