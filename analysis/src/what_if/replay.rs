//! Plays a schedule through the allocator's model.

use rustc_hash::FxHashMap;

use super::workload::{Control, Request, START, Schedule, Source, Step, Time};
use crate::allocator::{Allocator, AllocatorSettings, Card, PieceId, Placement, Release};

/// All that a replay depends on besides its requests.
#[derive(Clone)]
pub struct Conditions {
    pub release: Release,
    pub settings: AllocatorSettings,
    pub card: Card,
    pub placement: Placement,
    /// The driver gives the addresses that it gave in the recorded run.
    pub has_recorded_addresses: bool,
    /// It starts from the segments that a snapshot's history starts from, and not with an empty cache.
    pub has_recorded_start: bool,
}

impl Conditions {
    /// For a run that does not go as the recorded one did.
    pub fn with_own_addresses(self) -> Self {
        Self { has_recorded_addresses: false, ..self }
    }

    /// For a run whose requests are not the recorded ones.
    pub fn for_edited_run(self) -> Self {
        Self { has_recorded_start: false, ..self.with_own_addresses() }
    }

    pub fn on_card(&self, total_bytes: u64) -> Self {
        Self { card: self.card.with_total(total_bytes), ..self.clone() }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub failed_at: Option<Time>,
    pub peak_reserved: u64,
    /// The ends of [`Allocator::like_cards`].
    pub least_card: u64,
    pub next_card: u64,
    pub steps: u64,
}

pub struct Replay<'a> {
    pub allocator: Allocator,
    schedule: &'a Schedule,
    has_recorded_addresses: bool,
    /// By request. It is `None` for one that has no block.
    pieces: Vec<Option<PieceId>>,
    restored: FxHashMap<u64, PieceId>,
    most_untracked: u64,
}

impl<'a> Replay<'a> {
    pub fn new(schedule: &'a Schedule, conditions: &Conditions) -> Self {
        let Conditions { release, card, placement, .. } = *conditions;
        let mut allocator = Allocator::new(release, conditions.settings.clone(), card, placement);
        for cache in &schedule.workload.caches {
            allocator.add_cache(cache.is_private);
        }
        let first_segments =
            schedule.workload.first_segments.iter().filter(|_| conditions.has_recorded_start);
        let restored =
            first_segments.flat_map(|(segment, cache)| allocator.restore(segment, *cache)).collect();
        Self {
            allocator,
            schedule,
            has_recorded_addresses: conditions.has_recorded_addresses,
            pieces: Vec::new(),
            restored,
            most_untracked: 0,
        }
    }

    pub fn run(mut self) -> Outcome {
        let steps = &self.schedule.steps;
        let failure = match self.allocator.settle_restored() {
            true => steps.iter().position(|&step| !self.take(step)),
            false => Some(0),
        };
        Outcome {
            failed_at: failure
                .map(|index| steps.get(index).map_or(START, |&step| self.schedule.time_of(step))),
            peak_reserved: self.peak_reserved(),
            least_card: self.allocator.like_cards().start,
            next_card: self.allocator.like_cards().end,
            steps: failure.unwrap_or(steps.len()) as u64,
        }
    }

    pub fn peak_reserved(&self) -> u64 {
        self.allocator.peak_reserved().saturating_add(self.most_untracked)
    }

    /// Says whether the job goes on.
    #[inline]
    pub fn take(&mut self, step: Step) -> bool {
        let workload = &self.schedule.workload;
        match step {
            Step::Allocate(index) => {
                let request = &workload.requests[index as usize];
                let is_granted = self.allocate(request);
                if is_granted && request.was_refused {
                    self.free(index);
                }
                return is_granted || request.was_refused;
            }
            Step::Free(index) => self.free(index),
            Step::Control(index) => match &workload.controls[index as usize].1 {
                Control::EmptyCache => self.allocator.empty_cache(),
                Control::SetFraction(fraction) => self.allocator.set_fraction(*fraction),
                Control::SetSettings(text) => self.allocator.change_settings(text),
                Control::EndPrivateCache(cache) => self.allocator.end_private_cache(*cache),
            },
        }
        true
    }

    /// Requests come in order, each once.
    #[inline]
    pub fn allocate(&mut self, request: &Request) -> bool {
        let Source::Cache(cache) = request.source else {
            self.pieces.push(None);
            let untracked = if request.source == Source::Untracked { request.bytes } else { 0 };
            self.most_untracked = self.most_untracked.max(untracked);
            return self.allocator.allocate_outside(request.bytes);
        };
        let address = Some(request.address).filter(|&address| self.has_recorded_addresses && address != 0);
        let restored = if request.born == START { self.restored.remove(&request.address) } else { None };
        let piece = restored.or_else(|| self.allocator.allocate(request.bytes, cache, address));
        self.pieces.push(piece);
        piece.is_some()
    }

    /// Serves the latest request again, as if the cache had been emptied first.
    pub fn allocate_after_emptying(&mut self, request: &Request, earlier_peak: u64) -> bool {
        if let Some(piece) = self.pieces.pop().flatten() {
            self.allocator.free(piece);
        }
        self.allocator.empty_cache();
        self.allocator.reset_peak(earlier_peak);
        self.allocate(request)
    }

    #[inline]
    pub fn free(&mut self, index: u32) {
        let request = &self.schedule.workload.requests[index as usize];
        match (request.source, self.pieces[index as usize].take()) {
            (_, Some(piece)) => self.allocator.free(piece),
            (Source::Cache(_), None) => {}
            (_, None) => self.allocator.free_outside(request.bytes),
        }
    }
}
