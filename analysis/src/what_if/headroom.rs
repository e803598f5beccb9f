//! A run that is partly estimated has other gaps than the real one will, so it has to fit with room to spare.

use super::replay::{Conditions, Outcome};
use super::workload::Schedule;
use super::{Completion, WhatIf, replay};
use crate::Phase;
use crate::thresholds::{HEADROOM, HEADROOM_OF_FIRST_STEP};

impl WhatIf<'_> {
    /// How a run that fits its card fails on one that is smaller by the headroom. `None` if it fits that too, or if
    /// nothing in it is estimated.
    pub(super) fn failure_with_headroom(
        &self,
        schedule: &Schedule,
        conditions: &Conditions,
        is_edited: bool,
    ) -> Option<Outcome> {
        let is_estimated = is_edited || self.completion.is_some_and(Completion::is_whole);
        if !is_estimated {
            return None;
        }
        let total_bytes = conditions.card.total_bytes;
        let smaller = conditions.on_card(total_bytes - self.headroom_bytes(schedule, total_bytes));
        let outcome = replay(schedule, &smaller);
        outcome.failed_at.is_some().then_some(outcome)
    }

    /// An estimated backward is further off, and one pinned segment can be as large as any of its tensors.
    fn headroom_bytes(&self, schedule: &Schedule, total_bytes: u64) -> u64 {
        if !matches!(self.completion, Some(Completion::StateToCome | Completion::Unknown)) {
            return HEADROOM.of(total_bytes);
        }
        let failure = self.failed.map_or(0, |failed| failed.born);
        let added = schedule.workload.requests.iter().filter(|request| request.born > failure);
        let in_backward =
            added.filter(|request| request.used.follows_batch && request.used.is_in(Phase::Backward));
        let largest = in_backward.map(|request| request.bytes).max().unwrap_or(0);
        HEADROOM_OF_FIRST_STEP.of(total_bytes).max(largest).min(total_bytes)
    }
}
