//! The fixes that would be enough after a fatal failure.

use super::changes::JobChange;
use super::estimates::{AFTER_BATCH, BEFORE_BATCH, Estimate, Variant};
use super::{CardKnowledge, Completion, Inexactness, Measure, PeakEffect, WhatIf, replay};
use crate::allocator::AllocatorSettings;
use crate::{Finding, Fix, Kind};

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
    /// A failure stays fragmentation only if another layout would have served the job.
    pub(super) fn take_sufficient(&mut self, fixes: SufficientFixes, requested_bytes: u64) {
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
    pub(super) fn sufficient_fixes(&self, failure: &Finding) -> SufficientFixes {
        let faults =
            Vec::from_iter(self.faults.iter().chain([failure]).filter(|finding| finding.can_be_left_out()));
        let run = Variant::of(self, self.recorded_settings(), None);
        let mut alone = Vec::from_iter(self.sufficient_setting(&run));
        alone.extend(faults.iter().map(|fault| self.with_fixed(&run, fault)));
        if !self.has_fatal_leak(&[]) {
            alone.extend(run.each_change(run.largest_batch()).filter(Variant::bears_on_failure));
        }
        let alone = Vec::from_iter(alone.iter().map(Variant::estimate).filter(|fix| fix.reach.is_enough()));
        SufficientFixes {
            together: if alone.is_empty() { self.sufficient_combination(run, &faults) } else { None },
            alone,
            smallest_memory_bytes: self.scenario(self.recorded_settings(), None).smallest_memory_bytes,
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
        let fitting = self.other_settings().into_iter().flatten().filter(fits_whole);
        fitting.map(|settings| run.with(JobChange::Setting(settings), |_| {})).find(Variant::is_enough)
    }

    fn with_fixed<'a>(&self, run: &Variant<'a>, fault: &Finding) -> Variant<'a> {
        let change = JobChange::fixing(fault);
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
