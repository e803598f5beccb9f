//! Finds the smallest card that a run fits.
//!
//! A run can fail on a card and fit a smaller one, where an earlier retry left the cache in better order. So the
//! search goes upwards, through each size at which anything would go otherwise, and bisects only if that takes long.

use super::replay;
use super::replay::{Conditions, Outcome};
use super::workload::Schedule;
use crate::allocator::Card;
use crate::thresholds::{CARD_STEP_BYTES, LONG_SEARCH_PRECISION, MOST_SEARCH_STEPS};

/// No card below it has room for what is live at the peak.
pub fn lower_bound(schedule: &Schedule, card: Card) -> u64 {
    schedule.peak_of(|request| request.bytes).bytes.saturating_add(card.unavailable_bytes).max(1)
}

/// At least `from`. It is `None` if no card is enough. `fitting` is a size that is known to be.
pub fn smallest_card(
    schedule: &Schedule,
    conditions: &Conditions,
    from: u64,
    fitting: Option<u64>,
) -> Option<u64> {
    let replay_on = |total_bytes| replay(schedule, &conditions.on_card(total_bytes));
    let rounded = |bytes: u64| {
        bytes.checked_next_multiple_of(CARD_STEP_BYTES).filter(|&bytes| bytes <= Card::UNLIMITED_BYTES)
    };
    let mut lowest = rounded(from)?;
    let mut steps = 0;
    while steps + schedule.steps.len() as u64 <= MOST_SEARCH_STEPS {
        let outcome = replay_on(lowest);
        if outcome.failed_at.is_none() {
            return Some(lowest);
        }
        lowest = rounded(outcome.next_card)?;
        steps += outcome.steps + 1;
    }
    let mut fitting = fitting.and_then(rounded);
    let is_near =
        |lowest: u64, fitting: u64| fitting.saturating_sub(lowest) <= LONG_SEARCH_PRECISION.of(fitting);
    // The answer is usually just above the lower end, so the first tries are there.
    let mut distance = LONG_SEARCH_PRECISION.of(lowest);
    while !fitting.is_some_and(|fitting| is_near(lowest, fitting)) {
        let half = fitting.map_or(u64::MAX, |fitting| (fitting - lowest) / 2);
        let size =
            (lowest + distance.min(half) / CARD_STEP_BYTES * CARD_STEP_BYTES).min(Card::UNLIMITED_BYTES);
        match replay_on(size) {
            Outcome { failed_at: None, .. } => fitting = Some(size),
            Outcome { next_card, .. } => lowest = rounded(next_card)?,
        }
        distance = (distance * 4).clamp(CARD_STEP_BYTES, Card::UNLIMITED_BYTES);
    }
    fitting
}
