//! What fixing a finding does to the peak, and which fixes would be enough after a failure.

use serde::Serialize;

use super::changes::JobChange;
use super::estimates::{AFTER_BATCH, Attempt, BEFORE_BATCH, Estimate, Variant};
use super::workload::{Request, Schedule};
use super::{CardKnowledge, Completion, Inexactness, Reach, WhatIf, replay};
use crate::allocator::AllocatorSettings;
use crate::thresholds::WORTH_A_CHANGE;
use crate::{Evidence, Finding, Fix, Kind, ReserveSetting, Severity};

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

#[derive(Clone, Debug, PartialEq)]
pub struct SufficientFixes {
    /// Each is enough alone. The least invasive is first.
    pub alone: Vec<Estimate>,
    /// If none is.
    pub together: Option<Estimate>,
    /// With no change. It is `None` for a job that leaks.
    pub smallest_memory_bytes: Option<u64>,
    pub memory_bytes: u64,
    pub recorded_settings: AllocatorSettings,
    pub card_knowledge: CardKnowledge,
    pub completion: Completion,
    pub inexactness: Vec<Inexactness>,
}

impl Finding {
    /// Whether it stands for a failed allocation.
    pub fn is_failure(&self) -> bool {
        self.evidence
            .iter()
            .any(|evidence| matches!(evidence, Evidence::NoRoom { .. } | Evidence::NoPiece { .. }))
    }

    pub fn is_fatal_failure(&self) -> bool {
        self.is_failure()
            && !self.evidence.iter().any(|evidence| matches!(evidence, Evidence::Survived { .. }))
    }

    /// Whether a replay has anything to add to it.
    pub fn needs_replay(&self) -> bool {
        self.can_be_left_out() || self.is_fatal_failure() || self.advises_setting()
    }

    fn advises_setting(&self) -> bool {
        self.fixes.iter().any(|fix| matches!(fix, Fix::Allocator(ReserveSetting::BestByReplay)))
    }

    /// A failure is fragmentation if, and only if, another layout would have served the job.
    fn take_sufficient(&mut self, fixes: SufficientFixes, requested_bytes: u64) {
        let first = fixes.alone.first().or(fixes.together.as_ref());
        let is_layout = |change: &JobChange| {
            matches!(change, JobChange::Setting(_) | JobChange::FixFinding { kind: Kind::Fragmentation, .. })
        };
        if self.kind == Kind::Fragmentation
            && !fixes.alone.iter().any(|fix| fix.changes.iter().all(is_layout))
        {
            self.kind = Kind::Oom;
            self.bytes = requested_bytes;
            self.sites.truncate(1);
            self.holders.clear();
            self.tensor = None;
        }
        let saved = |fix: &Estimate| fix.peak_live_bytes.saturating_add_signed(fix.saved_bytes);
        self.peak_effect = first.map(|fix| PeakEffect {
            measure: Measure::Live,
            before_bytes: saved(fix),
            after_bytes: fix.peak_live_bytes,
            past_failure: true,
        });
        // What takes the room is still worth saying where nothing that can be computed is enough.
        let says_why = |fix: &Fix| matches!(fix, Fix::ShrinkWeights | Fix::ShrinkOptimizerState);
        let is_empty = first.is_none();
        self.fixes.retain(|fix| matches!(fix, Fix::FixCauseFirst { .. }) || is_empty && says_why(fix));
        self.sufficient_fixes = Some(fixes);
    }
}

impl WhatIf<'_> {
    /// Adds what a replay shows. `others` are the process's other findings.
    pub fn assess(&self, finding: &mut Finding, others: &[Finding]) {
        if let Some(failed) = self.failed.filter(|_| finding.is_fatal_failure()) {
            if self.has_caching_allocator() {
                let fixes = self.sufficient_fixes(finding, others);
                finding.take_sufficient(fixes, failed.size());
            }
        } else if finding.kind == Kind::Fragmentation {
            self.assess_reserve(finding);
        } else if finding.can_be_left_out() {
            let measure = if finding.kind == Kind::NativeLeak { Measure::WithOutside } else { Measure::Live };
            let peak = |schedule: &Schedule| match measure {
                Measure::WithOutside => schedule.peak_of(Request::size).bytes,
                _ => schedule.peak_live().bytes,
            };
            let excerpt = self.excerpt();
            let before_bytes = peak(&excerpt);
            let mut workload = excerpt.workload;
            finding.fix_in(&self.case, &mut workload);
            finding.peak_effect = Some(PeakEffect {
                measure,
                before_bytes,
                after_bytes: peak(&workload.schedule()),
                past_failure: self.failed.is_some(),
            });
        }
    }

    pub fn has_caching_allocator(&self) -> bool {
        self.case.process.allocator.as_ref().is_none_or(|allocator| !allocator.bypasses_hook())
    }

    /// Advises a setting only if the replay shows that it lowers the reserve.
    fn assess_reserve(&self, finding: &mut Finding) {
        let mut workload = self.excerpt().workload;
        let total_bytes = self.total_bytes(None);
        let peak = |schedule: &Schedule, settings: &AllocatorSettings| {
            let outcome = replay(schedule, &self.conditions_for(settings, total_bytes));
            outcome.failed_at.is_none().then_some(outcome.peak_reserved)
        };
        let recorded = workload.clone().schedule();
        let before_bytes =
            peak(&recorded, self.recorded_settings()).unwrap_or(self.proof.recorded_peak_bytes);
        let mut after = None;
        if finding.can_be_left_out() {
            finding.fix_in(&self.case, &mut workload);
            after = peak(&workload.schedule(), self.recorded_settings());
        } else if finding.advises_setting() {
            let tried = self.other_settings().into_iter().flatten();
            let best = tried
                .filter_map(|settings| Some((peak(&recorded, &settings)?, settings)))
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
        finding.peak_effect = after.map(|after_bytes| PeakEffect {
            measure: Measure::Reserved,
            before_bytes,
            after_bytes,
            past_failure: self.failed.is_some(),
        });
    }

    fn sufficient_fixes(&self, failure: &Finding, others: &[Finding]) -> SufficientFixes {
        let is_fault =
            |finding: &&Finding| finding.device == self.device && finding.severity != Severity::Info;
        let faults =
            others.iter().filter(is_fault).chain([failure]).filter(|finding| finding.can_be_left_out());
        let faults = Vec::from_iter(faults);
        // Until a leak is fixed, any other change only puts the failure off.
        let leaks = others
            .iter()
            .filter(is_fault)
            .any(|fault| fault.severity == Severity::Leak && fault.caused_failure);
        let run = Variant::of(self, self.recorded_settings(), None);
        let mut alone = Vec::from_iter(self.sufficient_setting(&run).filter(|_| !leaks));
        let mending = faults.iter().filter(|fault| !leaks || fault.severity == Severity::Leak);
        alone.extend(mending.map(|fault| self.with_fixed(&run, fault)));
        if !leaks {
            let attempt = |attempt: &Attempt| attempt(&run).filter(|variant| variant.saves_beyond(&run));
            let before = BEFORE_BATCH.iter().filter_map(attempt);
            let after = AFTER_BATCH.iter().filter_map(attempt);
            let changed = before.chain(run.largest_batch()).chain(run.in_chunks()).chain(after);
            alone.extend(changed.filter(Variant::bears_on_failure));
        }
        let alone = Vec::from_iter(
            alone
                .iter()
                .map(Variant::estimate)
                .filter(|fix| matches!(fix.reach, Reach::Fits | Reach::PastFailure)),
        );
        let smallest = || self.scenario(self.recorded_settings(), None).smallest_memory_bytes;
        SufficientFixes {
            together: if alone.is_empty() { self.sufficient_combination(run, &faults) } else { None },
            alone,
            smallest_memory_bytes: if leaks { None } else { smallest() },
            memory_bytes: self.card().total_bytes,
            recorded_settings: self.recorded_settings().clone(),
            card_knowledge: self.card_knowledge,
            completion: self.completion.unwrap_or(Completion::Unknown),
            inexactness: self.inexactness.clone(),
        }
    }

    /// The first that is enough, in the whole run too.
    fn sufficient_setting<'a>(&self, run: &Variant<'a>) -> Option<Variant<'a>> {
        let fits_whole = |settings: &AllocatorSettings| {
            replay(&self.schedule, &self.conditions_for(settings, self.total_bytes(None))).failed_at.is_none()
        };
        let settings = self.other_settings().into_iter().flatten().find(fits_whole)?;
        Some(run.with(JobChange::Setting(settings), |_| {}))
    }

    fn with_fixed<'a>(&self, run: &Variant<'a>, fault: &Finding) -> Variant<'a> {
        let change = JobChange::FixFinding { kind: fault.kind, site: fault.site() };
        run.with(change, |workload| fault.fix_in(&self.case, workload))
    }

    /// Adds one change after the other, and takes each only if it saves something.
    fn sufficient_combination(&self, mut run: Variant, faults: &[&Finding]) -> Option<Estimate> {
        let finish = |run: &Variant| {
            let with_setting = |settings| run.with(JobChange::Setting(settings), |_| {});
            let mut settings = self.other_settings().into_iter().take(1).flatten().map(with_setting);
            match run.is_enough() {
                true => Some(run.estimate()),
                false => settings
                    .find(Variant::is_enough)
                    .or_else(|| run.largest_batch())
                    .map(|run| run.estimate()),
            }
        };
        for fault in faults {
            run = self.with_fixed(&run, fault);
        }
        let mut found = if faults.is_empty() { None } else { finish(&run) };
        for attempt in BEFORE_BATCH.iter().chain(&AFTER_BATCH) {
            if found.is_some() {
                break;
            }
            let helps = |changed: &Variant| changed.saves_beyond(&run) && changed.bears_on_failure();
            if let Some(changed) = attempt(&run).filter(helps) {
                run = changed;
                found = finish(&run);
            }
        }
        found
    }
}
