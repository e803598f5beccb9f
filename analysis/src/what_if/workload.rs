//! A run as what it asked of one device, in a form that can be edited and replayed.

use std::ops::Range;

use gpuleak_format::{Block, ContextId, Details, Position, Segment, ShapeId, StackId};

use rayon::prelude::*;

use super::uses::Use;
use crate::allocator::CacheId;

/// A position, with room for many edited events between two recorded ones.
pub type Time = u64;
/// When the blocks from before a snapshot's history were made.
pub const START: Time = 0;
pub const NEVER: Time = Time::MAX;
/// From one recorded event to the next.
pub const EVENT: Time = 1 << 20;
/// A damaged trace can have any position and size.
const LAST_POSITION: Position = 1 << 40;
pub const LARGEST_REQUEST: u64 = 1 << 48;

pub fn before(position: Position) -> Time {
    position.min(LAST_POSITION) * EVENT + 1
}

pub fn at(position: Position) -> Time {
    before(position) + EVENT / 2
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Cache(CacheId),
    /// Straight from the driver.
    Outside,
    /// All the live blocks that the trace does not list.
    Untracked,
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub born: Time,
    pub died: Time,
    pub bytes: u64,
    /// How much larger its block was.
    pub slack: u32,
    pub source: Source,
    /// 0 is unknown.
    pub address: u64,
    /// The position of the recorded request that it is, or that it was copied from.
    pub origin: Position,
    pub stack: StackId,
    pub context: ContextId,
    pub shape: ShapeId,
    /// It failed, and the job went on without it.
    pub was_refused: bool,
    pub used: Use,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Control {
    EmptyCache,
    SetFraction(f64),
    SetSettings(String),
    EndPrivateCache(CacheId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cache {
    pub stream: u64,
    pub is_private: bool,
}

#[derive(Clone, Default)]
pub struct Workload {
    /// These three in order of time.
    pub requests: Vec<Request>,
    pub controls: Vec<(Time, Control)>,
    /// Where an iteration begins or an optimizer's step ends.
    pub boundaries: Vec<Time>,
    pub caches: Vec<Cache>,
    pub first_segments: Vec<(Segment, CacheId)>,
}

#[derive(Clone, Copy)]
pub enum Step {
    Allocate(u32),
    Free(u32),
    Control(u32),
}

/// A workload with all that happens in it in one order.
#[derive(Clone)]
pub struct Schedule {
    pub workload: Workload,
    pub steps: Vec<Step>,
    pub peak_live: Peak,
}

#[derive(Clone, Copy, Default)]
pub struct Peak {
    pub bytes: u64,
    /// The index of the request that reached it.
    pub request: usize,
}

impl Request {
    pub fn of(block: &Block, source: Source) -> Self {
        let bytes = block.details.requested_bytes().unwrap_or(block.size).min(LARGEST_REQUEST);
        Self {
            born: at(block.born),
            died: NEVER,
            bytes,
            slack: block.size.saturating_sub(bytes).try_into().unwrap_or(u32::MAX),
            source,
            address: block.address,
            origin: block.born,
            stack: block.stack,
            context: block.details.context,
            shape: block.details.shape,
            was_refused: false,
            used: Use::default(),
        }
    }

    pub fn details(&self) -> Details {
        Details { requested: self.bytes, context: self.context, shape: self.shape }
    }

    pub fn size(&self) -> u64 {
        self.bytes + u64::from(self.slack)
    }

    pub fn is_block(&self) -> bool {
        matches!(self.source, Source::Cache(_)) && !self.was_refused
    }

    pub fn is_live_at(&self, time: Time) -> bool {
        self.born <= time && time < self.died && !self.was_refused
    }

    /// Another like it, which has no recorded address.
    pub fn copy_at(&self, born: Time, died: Time) -> Self {
        Self { born, died, address: 0, ..*self }
    }

    pub fn resize(&mut self, bytes: u64) {
        if bytes != self.bytes {
            self.bytes = bytes.clamp(1, LARGEST_REQUEST);
            self.slack = 0;
        }
    }

    pub fn scale(&mut self, numerator: u64, denominator: u64) {
        let bytes = (u128::from(self.bytes) * u128::from(numerator)).div_ceil(denominator.max(1).into());
        self.resize(bytes.try_into().unwrap_or(u64::MAX));
    }

    pub fn free_by(&mut self, time: Time) {
        if !self.was_refused {
            self.died = self.died.min(time.max(self.born + 1));
        }
    }

    /// It is left out of the next schedule.
    pub fn remove(&mut self) {
        self.died = self.born;
    }
}

impl Workload {
    /// The indexes of the requests that are born in a span.
    pub fn born_in(&self, span: Range<Time>) -> Range<usize> {
        let first_from = |time| self.requests.partition_point(|request| request.born < time);
        first_from(span.start)..first_from(span.end.max(span.start))
    }

    /// From the boundary at or before a time to the next.
    pub fn iteration_around(&self, time: Time) -> Range<Time> {
        let next = self.boundaries.partition_point(|&boundary| boundary <= time);
        let start = next.checked_sub(1).map_or(START, |index| self.boundaries[index]);
        start..self.boundaries.get(next).copied().unwrap_or(NEVER)
    }

    pub fn schedule(mut self) -> Schedule {
        self.requests.retain(|request| request.born < request.died);
        if !self.requests.is_sorted_by_key(|request| request.born) {
            self.requests.sort_by_key(|request| request.born);
        }
        self.controls.sort_by_key(|(time, _)| *time);
        let freed = (0..).zip(&self.requests).filter(|(_, request)| request.died != NEVER);
        let frees = freed.map(|(index, request)| (request.died, Step::Free(index)));
        let controls = (0..).zip(&self.controls).map(|(index, (time, _))| (*time, Step::Control(index)));
        let mut others = Vec::from_iter(frees.chain(controls));
        others.par_sort_by_key(|(time, _)| *time);
        let mut steps = Vec::with_capacity(self.requests.len() + others.len());
        let mut others = others.into_iter().peekable();
        for (index, request) in (0..).zip(&self.requests) {
            while let Some((_, step)) = others.next_if(|(time, _)| *time <= request.born) {
                steps.push(step);
            }
            steps.push(Step::Allocate(index));
        }
        steps.extend(others.map(|(_, step)| step));
        let mut schedule = Schedule { workload: self, steps, peak_live: Peak::default() };
        schedule.peak_live =
            schedule.peak_of(|request| if request.source == Source::Outside { 0 } else { request.size() });
        schedule
    }
}

impl Schedule {
    pub fn time_of(&self, step: Step) -> Time {
        match step {
            Step::Allocate(index) => self.workload.requests[index as usize].born,
            Step::Free(index) => self.workload.requests[index as usize].died,
            Step::Control(index) => self.workload.controls[index as usize].0,
        }
    }

    pub fn peak_of(&self, bytes_of: impl Fn(&Request) -> u64) -> Peak {
        let size = |index: u32| {
            let request = &self.workload.requests[index as usize];
            if request.was_refused { 0 } else { bytes_of(request) }
        };
        let mut peak = Peak::default();
        let mut live = 0u64;
        for &step in &self.steps {
            match step {
                Step::Allocate(index) => {
                    live = live.saturating_add(size(index));
                    if live > peak.bytes {
                        peak = Peak { bytes: live, request: index as usize };
                    }
                }
                Step::Free(index) => live = live.saturating_sub(size(index)),
                Step::Control(_) => {}
            }
        }
        peak
    }

    /// Its start, its peak and its end, and of the rest only the blocks that last into one of those.
    pub fn abridged(&self, most_requests: usize) -> Workload {
        let Workload { requests, controls, boundaries, caches, first_segments } = &self.workload;
        let spans = excerpt_spans(requests.len() as u64, self.peak_live.request as u64, most_requests as u64);
        let time_at = |index: u64| requests.get(index as usize).map_or(NEVER, |request| request.born);
        let spans = Vec::from_iter(spans.into_iter().map(|span| time_at(span.start)..time_at(span.end)));
        let meets_span = |from: Time, to: Time| spans.iter().any(|span| from < span.end && span.start <= to);
        let is_kept =
            |(time, control): &&(Time, Control)| *control != Control::EmptyCache || meets_span(*time, *time);
        Workload {
            requests: requests
                .iter()
                .filter(|request| meets_span(request.born, request.died))
                .copied()
                .collect(),
            controls: controls.iter().filter(is_kept).cloned().collect(),
            boundaries: boundaries.clone(),
            caches: caches.clone(),
            first_segments: first_segments.clone(),
        }
    }
}

/// At most `most` of `length`, in rising order: the start, the end, and what lies around the peak.
pub fn excerpt_spans(length: u64, peak: u64, most: u64) -> Vec<Range<u64>> {
    let part = most / 3;
    let around_peak = peak.saturating_sub(part / 2)..peak.saturating_add(part / 2).min(length);
    let parts = [0..part, around_peak, length.saturating_sub(part)..length];
    let mut spans = if length <= most { Vec::from_iter(Some(0..length)) } else { parts.to_vec() };
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, span| {
        let overlaps = next.start <= span.end;
        span.end = if overlaps { span.end.max(next.end) } else { span.end };
        overlaps
    });
    spans
}
