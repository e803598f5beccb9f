//! One run under one setting: its peak reserve, whether it fits, and the smallest card that it fits.

use rayon::prelude::*;

use super::replay::{Conditions, Outcome};
use super::smallest_card::{lower_bound, smallest_card};
use super::workload::{Schedule, Workload};
use super::{Estimate, Reach, WhatIf, replay};
use crate::allocator::AllocatorSettings;
use crate::thresholds::{
    FEWEST_EDITED_REQUESTS, ITERATIONS_IN_EXCERPT, MOST_EDITED_REQUESTS, WORTH_A_CHANGE,
};

pub(super) const EXPANDABLE: &str = "expandable_segments:True";
const NOT_EXPANDABLE: &str = "expandable_segments:False";
const MAX_SPLITS_MIB: [u64; 4] = [512, 128, 64, 32];
const DIVISIONS: &str = "roundup_power2_divisions:4";
const GARBAGE_THRESHOLD: &str = "garbage_collection_threshold:0.8";

#[derive(Clone, Debug)]
pub struct Scenario {
    pub settings: AllocatorSettings,
    pub reach: Reach,
    /// Up to the failure, if there is one.
    pub peak_reserved_bytes: u64,
    /// `None` if no card is enough.
    pub smallest_memory_bytes: Option<u64>,
}

impl Scenario {
    /// The index of the first that passes where the recorded setting fails, or else needs a notably smaller card.
    pub fn worth_setting(all: &[Self], recorded: &AllocatorSettings) -> Option<usize> {
        let passes = |scenario: &&Self| !matches!(scenario.reach, Reach::Fails | Reach::FailsLater);
        let as_recorded = all.iter().filter(passes).find(|scenario| scenario.settings.acts_like(recorded));
        let is_better = |scenario: &Self| {
            let cards =
                as_recorded.and_then(|other| other.smallest_memory_bytes).zip(scenario.smallest_memory_bytes);
            cards
                .is_none_or(|(before, after)| WORTH_A_CHANGE.is_reached(before.saturating_sub(after), before))
        };
        all.iter().position(|scenario| {
            passes(&scenario) && !scenario.settings.acts_like(recorded) && is_better(scenario)
        })
    }
}

impl WhatIf<'_> {
    /// `memory` is another card's size.
    pub(super) fn scenario(&self, settings: &AllocatorSettings, memory: Option<u64>) -> Scenario {
        let conditions = self.conditions_for(settings, self.total_bytes(memory));
        let outcome = replay(&self.schedule, &conditions);
        let only_just_fits = || self.failure_with_headroom(self.excerpt(), &conditions, false).is_some();
        let reach = match self.reach(outcome, memory, &[]) {
            Reach::Fits if only_just_fits() => Reach::PastFailure,
            reach => reach,
        };
        let has_smallest = !self.has_fatal_leak(&[]);
        Scenario {
            settings: settings.clone(),
            reach,
            peak_reserved_bytes: outcome.peak_reserved,
            smallest_memory_bytes: has_smallest.then(|| self.smallest_memory(conditions, outcome)).flatten(),
        }
    }

    /// `outcome` is that of a replay under these conditions.
    fn smallest_memory(&self, conditions: Conditions, outcome: Outcome) -> Option<u64> {
        let total_bytes = conditions.card.total_bytes;
        let conditions = conditions.with_own_addresses();
        let fits = outcome.failed_at.is_none();
        // A smaller card that fits by luck is no answer for a run that fails on this one.
        let failing = if fits { 0 } else { total_bytes + 1 };
        let lowest = failing.max(lower_bound(self.excerpt(), conditions.card));
        let fitting = fits.then_some(outcome.least_card);
        let search = |schedule: &Schedule, from: u64| smallest_card(schedule, &conditions, from, fitting);
        let from = if self.is_long() { search(self.excerpt(), lowest) } else { Some(lowest) };
        let smallest = from.and_then(|from| search(&self.schedule, from));
        if fits { Some(smallest.unwrap_or(total_bytes).min(total_bytes)) } else { smallest }
    }

    /// For these settings, or if there are none, for the usual ones. The estimates are for the first.
    pub fn answers(
        &self,
        settings: Vec<AllocatorSettings>,
        memory: Option<u64>,
    ) -> (Vec<Scenario>, Vec<Estimate>) {
        let settings = if settings.is_empty() { self.usual_settings(memory) } else { settings };
        let scenarios = || settings.par_iter().map(|settings| self.scenario(settings, memory)).collect();
        rayon::join(scenarios, || self.estimates(&settings[0], memory))
    }

    /// The recorded setting, and each other that is worth trying, with the user's other options kept.
    fn usual_settings(&self, memory: Option<u64>) -> Vec<AllocatorSettings> {
        let excerpt = self.excerpt();
        let smallest = |settings: &AllocatorSettings| {
            let conditions = self.conditions_for(settings, self.total_bytes(memory)).with_own_addresses();
            smallest_card(excerpt, &conditions, lower_bound(excerpt, conditions.card), None)
                .unwrap_or(u64::MAX)
        };
        let best = self.other_settings().into_iter().filter_map(|kind| match &kind[..] {
            [only] => Some(only.clone()),
            _ => kind.into_iter().min_by_key(smallest),
        });
        std::iter::once(self.conditions.settings.clone()).chain(best).collect()
    }

    /// For each option, the values to choose from.
    pub(super) fn other_settings(&self) -> Vec<Vec<AllocatorSettings>> {
        let recorded = &self.conditions.settings;
        let with = |option: &str| recorded.with(option, self.release());
        let blocks = self.schedule.workload.requests.iter().filter(|request| request.is_block());
        let largest_mib = blocks.map(|request| request.bytes.div_ceil(1 << 20)).max().unwrap_or(0);
        let max_splits =
            MAX_SPLITS_MIB.into_iter().filter(|&size| size <= largest_mib && !recorded.is_expandable);
        let mut kinds = vec![
            vec![with(if recorded.is_expandable { NOT_EXPANDABLE } else { EXPANDABLE })],
            max_splits.map(|size| with(&format!("max_split_size_mb:{size}"))).collect(),
            vec![with(DIVISIONS)],
            Vec::from_iter(self.has_fraction().then(|| with(GARBAGE_THRESHOLD))),
        ];
        for values in &mut kinds {
            values.retain(|settings| !settings.acts_like(recorded));
        }
        kinds
    }

    /// The whole run, unless it is too long to be edited and replayed many times.
    pub(super) fn excerpt(&self) -> &Schedule {
        match self.is_long() {
            true => self.abridged.get_or_init(|| self.schedule.abridged(self.most_in_excerpt()).schedule()),
            false => &self.schedule,
        }
    }

    fn is_long(&self) -> bool {
        self.schedule.workload.requests.len() > self.most_in_excerpt()
    }

    fn most_in_excerpt(&self) -> usize {
        let Workload { requests, boundaries, .. } = &self.schedule.workload;
        let per_iteration = requests.len() / (boundaries.len() + 1);
        (per_iteration * ITERATIONS_IN_EXCERPT).clamp(FEWEST_EDITED_REQUESTS, MOST_EDITED_REQUESTS)
    }
}
