//! What each change to the job would save at the peak, and whether the job would then fit.

use super::changes::{self, Batch, JobChange, Layers};
use super::workload::{Schedule, Workload};
use super::{CardKnowledge, Completion, Reach, WhatIf, replay};
use crate::Phase;
use crate::allocator::AllocatorSettings;
use crate::thresholds::{LOSS_CHUNKS, MOST_CHUNKS, MOST_TIMES_THE_BATCH, WORTH_A_CHANGE};

#[derive(Clone, Debug, PartialEq)]
pub struct Estimate {
    /// Made together.
    pub changes: Vec<JobChange>,
    /// Of the live peak. A larger batch has a negative one.
    pub saved_bytes: i64,
    pub peak_live_bytes: u64,
    pub reach: Reach,
}

/// A run with some changes made, on which more can be tried.
pub(super) struct Variant<'a> {
    what_if: &'a WhatIf<'a>,
    memory: Option<u64>,
    settings: AllocatorSettings,
    pub schedule: Schedule,
    changes: Vec<JobChange>,
    /// With none of them.
    first_peak_bytes: u64,
}

/// Each makes the best change of its kind, if the job has what that needs.
pub(super) type Attempt = for<'a> fn(&Variant<'a>) -> Option<Variant<'a>>;

/// Those of a fixed size, in the order of [`JobChange`].
pub(super) const BEFORE_BATCH: [Attempt; 1] = [fused_optimizer];
pub(super) const AFTER_BATCH: [Attempt; 5] =
    [checkpointing, chunked_loss, eight_bit_optimizer, bfloat16, sharded_optimizer];

impl WhatIf<'_> {
    /// Each change that saves something, and the largest batch that fits.
    pub(super) fn estimates(&self, settings: &AllocatorSettings, memory: Option<u64>) -> Vec<Estimate> {
        let run = Variant::of(self, settings, memory);
        // A run that only just fits lacks the headroom that an edited one must have.
        let is_worth_showing =
            |batch: &Variant| batch.schedule.peak_live.bytes > run.first_peak_bytes || !run.is_enough();
        let batch = run.largest_batch().filter(is_worth_showing);
        let without_grad = no_grad(&run).filter(|variant| variant.saves_beyond(&run));
        let all = without_grad.into_iter().chain(run.each_change(batch));
        all.map(|variant| variant.estimate()).collect()
    }

    /// On the run's own card, and under its own settings.
    pub fn largest_batch(&self) -> Option<Batch> {
        match Variant::of(self, self.recorded_settings(), None).largest_batch()?.changes[..] {
            [JobChange::Batch(batch)] => Some(batch),
            _ => None,
        }
    }
}

impl<'a> Variant<'a> {
    pub fn of(what_if: &'a WhatIf<'a>, settings: &AllocatorSettings, memory: Option<u64>) -> Self {
        let schedule = what_if.excerpt().clone();
        let first_peak_bytes = schedule.peak_live.bytes;
        Self { what_if, memory, settings: settings.clone(), schedule, changes: Vec::new(), first_peak_bytes }
    }

    pub fn with(&self, change: JobChange, edit: impl FnOnce(&mut Workload)) -> Self {
        let mut workload = self.schedule.workload.clone();
        edit(&mut workload);
        let settings = match &change {
            JobChange::Setting(settings) => settings.clone(),
            _ => self.settings.clone(),
        };
        let changes = [&self.changes[..], &[change]].concat();
        Self { settings, schedule: workload.schedule(), changes, ..*self }
    }

    /// This run with one change at a time, for each that saves something. `batch` takes its place among them.
    pub fn each_change(&self, batch: Option<Self>) -> impl Iterator<Item = Self> {
        let attempt = |attempt: &Attempt| attempt(self).filter(|variant| variant.saves_beyond(self));
        let before = BEFORE_BATCH.iter().filter_map(attempt);
        before.chain(batch).chain(self.in_chunks()).chain(AFTER_BATCH.iter().filter_map(attempt))
    }

    pub fn saves_beyond(&self, other: &Self) -> bool {
        let before = other.schedule.peak_live.bytes;
        WORTH_A_CHANGE.is_reached(before.saturating_sub(self.schedule.peak_live.bytes), before.max(1))
    }

    /// Where a model was being built, nothing is known of the rest, and room from elsewhere would only put the
    /// failure off by a layer or two.
    pub fn bears_on_failure(&self) -> bool {
        let Some(failed) = self.what_if.failed else { return true };
        let has_no_rest = self.what_if.completion == Some(Completion::Unknown)
            && matches!(failed.used.phase, None | Some(Phase::Building | Phase::Loading));
        let mut requests = self.schedule.workload.requests.iter();
        !has_no_rest
            || requests
                .rfind(|request| request.born == failed.born)
                .is_none_or(|request| request.bytes < failed.bytes)
    }

    pub fn estimate(&self) -> Estimate {
        let peak_live_bytes = self.schedule.peak_live.bytes;
        Estimate {
            changes: self.changes.clone(),
            saved_bytes: (self.first_peak_bytes as i64).saturating_sub(peak_live_bytes as i64),
            peak_live_bytes,
            reach: self.reach(),
        }
    }

    pub fn is_enough(&self) -> bool {
        self.reach().is_enough()
    }

    fn reach(&self) -> Reach {
        let what_if = self.what_if;
        let total_bytes = what_if.total_bytes(self.memory);
        let is_edited = self.changes.iter().any(|change| !matches!(change, JobChange::Setting(_)));
        let conditions = what_if.conditions_for(&self.settings, total_bytes);
        let conditions = if is_edited { conditions.for_edited_run() } else { conditions };
        let mut outcome = replay(&self.schedule, &conditions);
        if outcome.failed_at.is_none() {
            outcome =
                what_if.failure_with_headroom(&self.schedule, &conditions, is_edited).unwrap_or(outcome);
        }
        what_if.reach(outcome, self.memory, &self.changes)
    }

    pub fn largest_batch(&self) -> Option<Self> {
        let what_if = self.what_if;
        let knows_card = self.memory.is_some() || what_if.card_knowledge != CardKnowledge::Unknown;
        (knows_card && self.runs_model()).then_some(())?;
        let recorded = changes::batch_size(&what_if.case, &self.schedule);
        let with_size = |size| {
            let batch = Batch { size, ..recorded };
            self.with(JobChange::Batch(batch), |workload| changes::scale_batch(workload, batch))
        };
        // Inferred roles are too uncertain to promise that more will fit.
        let only_smaller = what_if.failed.is_some() && self.memory.is_none() || what_if.case.infers_roles();
        if only_smaller && self.is_enough() {
            return None;
        }
        let mut too_large = recorded.size.saturating_mul(if only_smaller { 1 } else { MOST_TIMES_THE_BATCH });
        let mut fitting = 0;
        while fitting + 1 < too_large {
            let size = fitting + (too_large - fitting) / 2;
            match with_size(size).is_enough() {
                true => fitting = size,
                false => too_large = size,
            }
        }
        let has_limit = only_smaller || too_large < recorded.size.saturating_mul(MOST_TIMES_THE_BATCH);
        (fitting > 0 && has_limit).then(|| with_size(fitting))
    }

    /// For a failure outside any model.
    fn in_chunks(&self) -> Option<Self> {
        let failed = self.what_if.failed.filter(|failed| failed.used.phase.is_none() && failed.is_block())?;
        let counts = std::iter::successors(Some(2), |chunks| Some(chunks * 2))
            .take_while(|&chunks| chunks <= MOST_CHUNKS);
        let split = |chunks| {
            self.with(JobChange::Chunks(chunks), |workload| {
                changes::split_into_chunks(workload, &failed, chunks)
            })
        };
        counts.map(split).find(Self::is_enough)
    }

    fn runs_model(&self) -> bool {
        let mut requests = self.schedule.workload.requests.iter();
        requests.any(|request| {
            request.used.follows_batch
                && matches!(request.used.phase, Some(Phase::Forward | Phase::Evaluation))
        })
    }

    fn uses_adam(&self) -> bool {
        changes::uses_adam(&self.what_if.case, &self.schedule.workload, &self.what_if.waiting_optimizers)
    }
}

/// A forward that failed might have been followed by a backward, and only flags show that a graph was built.
fn no_grad<'a>(run: &Variant<'a>) -> Option<Variant<'a>> {
    let case = &run.what_if.case;
    let is_known = run.what_if.completion != Some(Completion::Unknown) && !case.infers_roles();
    is_known.then(|| run.with(JobChange::NoGrad, |workload| changes::disable_grad(case, workload)))
}

fn fused_optimizer<'a>(run: &Variant<'a>) -> Option<Variant<'a>> {
    run.uses_adam().then(|| run.with(JobChange::FusedOptimizer, changes::fuse_optimizer))
}

fn checkpointing<'a>(run: &Variant<'a>) -> Option<Variant<'a>> {
    let case = &run.what_if.case;
    let variants = Layers::candidates(case, &run.schedule).into_iter().map(|layers| {
        let change = JobChange::Checkpointing(layers.names.clone());
        run.with(change, |workload| changes::checkpoint(case, workload, &layers))
    });
    variants.min_by_key(|variant| variant.schedule.peak_live.bytes)
}

fn chunked_loss<'a>(run: &Variant<'a>) -> Option<Variant<'a>> {
    let edit = |workload: &mut Workload| _ = changes::chunk_loss(&run.what_if.case, workload, LOSS_CHUNKS);
    Some(run.with(JobChange::ChunkedLoss(LOSS_CHUNKS), edit))
}

fn eight_bit_optimizer<'a>(run: &Variant<'a>) -> Option<Variant<'a>> {
    let edit = |workload: &mut Workload| changes::quantize_optimizer(&run.what_if.case, workload);
    run.uses_adam().then(|| run.with(JobChange::EightBitOptimizer, edit))
}

fn bfloat16<'a>(run: &Variant<'a>) -> Option<Variant<'a>> {
    let edit = |workload: &mut Workload| changes::convert_to_bfloat16(&run.what_if.case, workload);
    run.runs_model().then(|| run.with(JobChange::Bfloat16, edit))
}

/// Over the job's ranks, or over two if it has one.
fn sharded_optimizer<'a>(run: &Variant<'a>) -> Option<Variant<'a>> {
    let what_if = run.what_if;
    let ranks = what_if.ranks.max(2);
    let edit = |workload: &mut Workload| changes::shard_optimizer(workload, ranks, what_if.ranks > 1);
    (!changes::is_sharded(&what_if.case, &run.schedule.workload))
        .then(|| run.with(JobChange::ShardedOptimizer { ranks }, edit))
}
