//! Replays the recorded run, and holds the model's reserve against the real one after every event.

use super::recording::Observation;
use super::replay::{Conditions, Replay};
use super::workload::{NEVER, Request, START, Schedule, Source, Step, Time};

#[derive(Clone, Debug, Default)]
pub struct Proof {
    /// The reserve was equal after every event, and the same requests failed.
    pub is_reproduced: bool,
    pub recorded_peak_bytes: u64,
    pub modelled_peak_bytes: u64,
    /// Where the cache must have been emptied, although no call was recorded.
    pub(super) unrecorded_empties: Vec<Time>,
    pub(super) do_addresses_fall: bool,
    pub(super) has_met_limit: bool,
}

pub(super) struct Prover<'a> {
    schedule: &'a Schedule,
    replay: Replay<'a>,
    observations: &'a [(Time, Observation)],
    /// Without the driver's calls, a release shows only in a reserve that is lower than the model's.
    sees_releases: bool,
    recorded: u64,
    has_released: bool,
    proof: Proof,
    last_segment: u64,
    /// Less the number of those that lay above the one before.
    lower_segments: i64,
}

impl<'a> Prover<'a> {
    pub fn new(
        schedule: &'a Schedule,
        observations: &'a [(Time, Observation)],
        conditions: &Conditions,
        sees_releases: bool,
    ) -> Self {
        Self {
            schedule,
            replay: Replay::new(schedule, conditions),
            observations,
            sees_releases,
            recorded: 0,
            has_released: false,
            proof: Proof { is_reproduced: true, ..Proof::default() },
            last_segment: 0,
            lower_segments: 0,
        }
    }

    pub fn proof(mut self) -> Proof {
        let has_ended = self.schedule.steps.iter().all(|&step| self.take(step));
        self.finish(has_ended)
    }

    /// It stops at the first difference.
    pub fn proof_if_reproduced(mut self) -> Option<Proof> {
        let has_ended = self.schedule.steps.iter().all(|&step| self.take(step) && self.proof.is_reproduced);
        Some(self.finish(has_ended)).filter(|proof| proof.is_reproduced)
    }

    /// Says whether the replay can go on.
    #[inline]
    fn take(&mut self, step: Step) -> bool {
        let schedule = self.schedule;
        let time = schedule.time_of(step);
        self.observe(time);
        let (Step::Allocate(index) | Step::Free(index)) = step else { return self.replay.take(step) };
        let request = &schedule.workload.requests[index as usize];
        // The reserve is recorded only with a block's event.
        let has_reserve = matches!(request.source, Source::Cache(_)) && time != START;
        let is_granted = match step {
            Step::Allocate(_) if !has_reserve => self.replay.allocate(request),
            _ if !has_reserve => self.replay.take(step),
            Step::Allocate(_) => self.allocate(request),
            _ => {
                self.empty_if_released(time);
                self.replay.take(step)
            }
        };
        if is_granted && request.was_refused {
            self.replay.free(index);
        }
        self.proof.is_reproduced &= is_granted != request.was_refused && (!has_reserve || self.is_equal());
        is_granted || request.was_refused
    }

    #[inline]
    fn observe(&mut self, until: Time) {
        while let Some(((_, observation), rest)) =
            self.observations.split_first().filter(|((time, _), _)| *time <= until)
        {
            match *observation {
                Observation::Reserve(bytes) => self.recorded = bytes,
                Observation::Release => self.has_released = true,
            }
            self.proof.recorded_peak_bytes = self.proof.recorded_peak_bytes.max(self.recorded);
            self.observations = rest;
        }
    }

    /// If the real allocator gave memory back and the model has no reason to, the job emptied the cache.
    #[inline]
    fn allocate(&mut self, request: &Request) -> bool {
        let allocator = &self.replay.allocator;
        let earlier_releases = allocator.releases();
        let earlier_reserve = allocator.reserved();
        let earlier_peak = allocator.peak_reserved();
        let mut is_granted = self.replay.allocate(request);
        let is_above = self.replay.allocator.reserved() > self.recorded;
        let has_released = std::mem::take(&mut self.has_released) || is_above && self.may_hide_release();
        if has_released && self.replay.allocator.releases() == earlier_releases {
            self.proof.unrecorded_empties.push(request.born);
            is_granted = self.replay.allocate_after_emptying(request, earlier_peak);
        }
        if self.replay.allocator.reserved() > earlier_reserve {
            self.lower_segments += if request.address < self.last_segment { 1 } else { -1 };
            self.last_segment = request.address;
        }
        is_granted
    }

    fn may_hide_release(&self) -> bool {
        !self.sees_releases && self.proof.is_reproduced
    }

    fn empty_if_released(&mut self, time: Time) {
        if std::mem::take(&mut self.has_released) {
            self.proof.unrecorded_empties.push(time - 1);
            self.replay.allocator.empty_cache();
        }
    }

    fn is_equal(&self) -> bool {
        self.replay.allocator.reserved() == self.recorded
    }

    fn finish(mut self, has_ended: bool) -> Proof {
        let last_time = self.observations.last().map(|(time, _)| *time);
        self.observe(NEVER);
        // The driver's calls after the last block have no reserve to be held against.
        if let Some(time) = last_time.filter(|_| self.replay.allocator.reserved() > self.recorded) {
            self.empty_if_released(time + 1);
        }
        Proof {
            is_reproduced: self.proof.is_reproduced
                && has_ended
                && self.replay.allocator.reserved() <= self.recorded,
            modelled_peak_bytes: self.replay.peak_reserved(),
            do_addresses_fall: self.lower_segments > 0,
            has_met_limit: self.replay.allocator.like_cards().end != u64::MAX,
            ..self.proof
        }
    }
}
