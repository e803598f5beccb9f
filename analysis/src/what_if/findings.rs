//! What fixing a finding does to the peak.

use gpuleak_format::Layer;
use serde::Serialize;

use super::workload::{Request, Schedule};
use super::{WhatIf, replay};
use crate::allocator::AllocatorSettings;
use crate::thresholds::WORTH_A_CHANGE;
use crate::{Finding, Fix, Kind, ReserveSetting};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Live,
    Reserved,
    /// The live blocks, and what the process took past PyTorch.
    WithOutside,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct PeakEffect {
    pub measure: Measure,
    pub before_bytes: u64,
    pub after_bytes: u64,
    /// The job failed, and the figures include what it would have needed next.
    pub past_failure: bool,
}

impl Finding {
    /// Whether a replay has anything to add to it.
    pub fn needs_replay(&self) -> bool {
        self.can_be_left_out() || self.is_fatal_failure() || self.advises_setting()
    }

    fn advises_setting(&self) -> bool {
        self.fixes.iter().any(|fix| matches!(fix, Fix::Allocator(ReserveSetting::BestByReplay)))
    }
}

impl WhatIf<'_> {
    /// Adds what a replay shows.
    pub fn assess(&self, finding: &mut Finding) {
        if let Some(failed) = self.failed.filter(|_| finding.is_fatal_failure()) {
            if self.is_failure_unexplained {
                finding.fixes.push(Fix::NotReplayed);
            } else if self.has_caching_allocator() {
                let fixes = self.sufficient_fixes(finding);
                finding.take_sufficient(fixes, failed.size());
            }
        } else if finding.kind == Kind::Fragmentation {
            self.assess_reserve(finding);
        } else if finding.can_be_left_out() {
            let measure = if finding.kind == Kind::NativeLeak { Measure::WithOutside } else { Measure::Live };
            let peak = |schedule: &Schedule| match measure {
                Measure::WithOutside => schedule.peak_of(Request::size).bytes,
                _ => schedule.peak_live.bytes,
            };
            // Without a failure, the recording itself is abridged.
            let run = if self.failed.is_some() { self.excerpt() } else { &self.schedule };
            let before_bytes = peak(run);
            let mut workload = run.workload.clone();
            finding.fix_in(&self.case, &mut workload);
            finding.peak_effect = Some(PeakEffect {
                measure,
                before_bytes,
                after_bytes: peak(&workload.schedule()),
                past_failure: self.failed.is_some(),
            });
        }
    }

    fn has_caching_allocator(&self) -> bool {
        let process = self.case.process;
        process.sees(Layer::Live) && !process.pools_make_blocks()
    }

    /// Advises a setting only if the replay shows that it lowers the reserve.
    fn assess_reserve(&self, finding: &mut Finding) {
        let total_bytes = self.total_bytes(None);
        let peak = |schedule: &Schedule, settings: &AllocatorSettings| {
            let outcome = replay(schedule, &self.conditions_for(settings, total_bytes));
            outcome.failed_at.is_none().then_some(outcome.peak_reserved)
        };
        let recorded = &self.schedule;
        let before_bytes = peak(recorded, self.recorded_settings()).unwrap_or(self.proof.recorded_peak_bytes);
        let mut after = None;
        if finding.can_be_left_out() {
            let mut workload = recorded.workload.clone();
            finding.fix_in(&self.case, &mut workload);
            after = peak(&workload.schedule(), self.recorded_settings());
        } else if finding.advises_setting() {
            let tried = self.other_settings().into_iter().flatten();
            let best = tried
                .filter_map(|settings| Some((peak(recorded, &settings)?, settings)))
                .min_by_key(|(bytes, _)| *bytes);
            let best = best.filter(|(bytes, _)| {
                WORTH_A_CHANGE.is_reached(before_bytes.saturating_sub(*bytes), before_bytes)
            });
            finding.fixes.retain(|fix| *fix != Fix::Allocator(ReserveSetting::BestByReplay));
            after = best.as_ref().map(|(bytes, _)| *bytes);
            finding.fixes.extend(best.map(|(_, settings)| Fix::Setting {
                settings: settings.into(),
                recorded: self.recorded_settings().clone().into(),
            }));
        }
        finding.inexactness = self.inexactness.clone();
        finding.peak_effect = after.map(|after_bytes| PeakEffect {
            measure: Measure::Reserved,
            before_bytes,
            after_bytes,
            past_failure: self.failed.is_some(),
        });
    }
}
