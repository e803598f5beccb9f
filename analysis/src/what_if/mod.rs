//! Replays a run under another setting, on another card, or with a change. See `docs/what-would-fix-it.md`.

mod changes;
mod completion;
mod estimates;
mod excess;
mod findings;
mod headroom;
mod inexactness;
mod proof;
mod recorded_card;
mod recording;
mod replay;
mod scenarios;
mod smallest_card;
mod sufficient;
mod uses;
mod workload;

use std::ops::Range;
use std::sync::OnceLock;

pub use changes::{Batch, JobChange, LayerNames};
pub use completion::Completion;
pub use estimates::Estimate;
pub(crate) use excess::{Blocks, Excess, Until};
pub use findings::{Measure, PeakEffect};
use gpuleak_format::{Device, Layer, Position};
pub use inexactness::Inexactness;
pub use proof::Proof;
use proof::Prover;
pub use recorded_card::CardKnowledge;
use recorded_card::RecordedCard;
pub use recording::Recording;
use replay::{Conditions, Outcome, Replay};
pub use scenarios::Scenario;
pub use sufficient::SufficientFixes;
use workload::{Control, Request, Schedule, excerpt_spans};

use crate::allocator::{AllocatorSettings, Card, Placement, Release};
pub use crate::thresholds::{MOST_EVENTS_FOR_FINDINGS, MOST_REPLAYED_EVENTS};
use crate::{Case, Failure, Finding, Severity};

/// How far a run gets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    Fits,
    /// It gets past the recorded failure, and what follows that is unknown.
    PastFailure,
    /// It gets past the recorded failure, and fails later.
    FailsLater,
    Fails,
    /// The card is unknown, or the model does not fail where the job did.
    Unknown,
}

impl Reach {
    fn is_enough(self) -> bool {
        matches!(self, Self::Fits | Self::PastFailure)
    }
}

pub struct WhatIf<'a> {
    case: Case<'a>,
    pub device: Device,
    pub proof: Proof,
    pub inexactness: Vec<Inexactness>,
    /// `None` for a run that did not end in a failure.
    pub completion: Option<Completion>,
    /// How many the job has.
    ranks: u64,
    /// The leaks and the waste on the device, without its failures.
    faults: Vec<Finding>,
    card_knowledge: CardKnowledge,
    /// Those of the recorded run.
    conditions: Conditions,
    schedule: Schedule,
    /// Of a run that is too long to be edited and replayed many times.
    abridged: OnceLock<Schedule>,
    failed: Option<Request>,
    /// Nothing can be said to get past a failure that the model does not have.
    is_failure_unexplained: bool,
    /// The classes of the optimizers that had yet to step at the failure.
    waiting_optimizers: Vec<String>,
}

impl<'a> WhatIf<'a> {
    /// The spans of a trace of `length` events that a [`Recording`] is to be given. The last ends where it does.
    pub fn spans(case: &Case, device: Device, length: Position, most_events: u64) -> Vec<Range<Position>> {
        let end = case.fatal_failure_on(device).map_or(length, |mark| mark.position);
        let peak = case.survey.peaks.get(&device).map_or(0, |peaks| peaks.peak.min(end));
        excerpt_spans(end, peak, most_events)
    }

    /// `findings` are all that the process has. `is_cut_short` says that the trace stops before its process did.
    pub fn of(mut recording: Recording<'a>, findings: &[Finding], ranks: u64, is_cut_short: bool) -> Self {
        recording.finish();
        let Recording { case, device, mut workload, observations, skipped_events, .. } = recording;
        uses::describe(&case, &mut workload.requests);
        let RecordedCard { card, knowledge } = RecordedCard::of(&case, device, &workload);
        let schedule = workload.schedule();
        let sees_releases = case.process.sees(Layer::Driver) || case.process.is_imported;
        let mut attempts = possible_releases(&case).into_iter().map(|release| {
            let conditions = recorded_conditions(&case, release, card, &schedule);
            (Prover::new(&schedule, &observations, &conditions, sees_releases), conditions)
        });
        let (prover, mut conditions) = attempts.next().expect("there is a release");
        let mut proof = prover.proof();
        if !proof.is_reproduced
            && let Some(found) =
                attempts.find_map(|(prover, other)| Some((prover.proof_if_reproduced()?, other)))
        {
            (proof, conditions) = found;
        }
        if let Placement::Rising(_) = conditions.placement
            && proof.do_addresses_fall
        {
            let ends = schedule
                .workload
                .requests
                .iter()
                .map(|request| request.address.saturating_add(request.bytes));
            conditions.placement = Placement::Falling(ends.max().unwrap_or(0));
        }
        let is_fault = |finding: &&Finding| {
            finding.device == device && finding.severity != Severity::Info && !finding.is_failure()
        };
        let mut what_if = Self {
            case,
            device,
            inexactness: Vec::new(),
            proof,
            completion: None,
            ranks,
            faults: findings.iter().filter(is_fault).cloned().collect(),
            card_knowledge: knowledge,
            conditions,
            schedule,
            abridged: OnceLock::new(),
            failed: None,
            is_failure_unexplained: false,
            waiting_optimizers: Vec::new(),
        };
        what_if.complete();
        what_if.inexactness = what_if.find_inexactness(skipped_events, is_cut_short);
        what_if
    }

    /// Any figure for such a run holds only for as long as it was traced.
    pub fn leaks(&self) -> bool {
        self.faults.iter().any(|fault| fault.severity == Severity::Leak)
    }

    /// Until such a leak is fixed, any other change only puts the failure off.
    fn has_fatal_leak(&self, changes: &[JobChange]) -> bool {
        let is_fatal_leak = |fault: &&Finding| fault.severity == Severity::Leak && fault.caused_failure;
        self.faults.iter().filter(is_fatal_leak).any(|leak| !changes.contains(&JobChange::fixing(leak)))
    }

    pub fn release(&self) -> Release {
        self.conditions.release
    }

    pub fn recorded_settings(&self) -> &AllocatorSettings {
        &self.conditions.settings
    }

    pub fn card(&self) -> Card {
        self.conditions.card
    }

    pub fn card_knowledge(&self) -> CardKnowledge {
        self.card_knowledge
    }

    pub fn peak_live_bytes(&self) -> u64 {
        self.schedule.peak_live.bytes
    }

    /// Whether the job has a memory fraction, without which PyTorch ignores `garbage_collection_threshold`.
    pub fn has_fraction(&self) -> bool {
        let mut controls = self.schedule.workload.controls.iter();
        self.conditions.settings.memory_fraction.is_some()
            || controls.any(|(_, control)| matches!(control, Control::SetFraction(_)))
    }

    /// Whether the job changes the allocator's settings as it runs, which overrides the variable.
    pub fn sets_own_settings(&self) -> bool {
        self.schedule.workload.controls.iter().any(|(_, control)| matches!(control, Control::SetSettings(_)))
    }

    /// From here on, all answers are about the run with this finding fixed.
    pub fn leave_out(&mut self, finding: &Finding) {
        let case = self.case;
        self.edit(|workload| finding.fix_in(&case, workload));
        self.conditions = self.conditions.clone().for_edited_run();
        self.faults.retain(|fault| JobChange::fixing(fault) != JobChange::fixing(finding));
        if !self.inexactness.contains(&Inexactness::FindingLeftOut) {
            self.inexactness.push(Inexactness::FindingLeftOut);
        }
    }

    fn edit(&mut self, edit: impl FnOnce(&mut workload::Workload)) {
        self.abridged.take();
        self.schedule.steps = Vec::new();
        let mut workload = std::mem::take(&mut self.schedule.workload);
        edit(&mut workload);
        self.schedule = workload.schedule();
    }

    /// Adds what only the proof could tell, and what would have followed a fatal failure.
    fn complete(&mut self) {
        let case = self.case;
        let empties = self.proof.unrecorded_empties.clone();
        if !empties.is_empty() {
            self.edit(|workload| {
                workload.controls.extend(empties.into_iter().map(|time| (time, Control::EmptyCache)))
            });
        }
        let is_fatal_here = |failure: &Failure| failure.device == self.device && failure.is_fatal;
        let Some(failure) = Failure::all(&case).into_iter().find(is_fatal_here) else { return };
        let Some(failed) = self.schedule.workload.requests.last_mut().filter(|request| request.was_refused)
        else {
            return;
        };
        failed.was_refused = false;
        let failed_at = failed.born;
        self.failed = Some(*failed);
        self.waiting_optimizers =
            failure.to_come.iter().flat_map(|to_come| to_come.optimizers.clone()).collect();
        let has_cause = self.faults.iter().any(|fault| fault.caused_failure);
        let mut completion = None;
        self.edit(|workload| completion = Some(completion::complete(&case, &failure, has_cause, workload)));
        self.completion = completion;
        let fails_in_time =
            || replay(&self.schedule, &self.conditions).failed_at.is_some_and(|time| time <= failed_at);
        self.is_failure_unexplained = !self.proof.is_reproduced && !fails_in_time();
    }

    /// The driver's recorded addresses hold only where the run goes as it did.
    fn conditions_for(&self, settings: &AllocatorSettings, total_bytes: u64) -> Conditions {
        let recorded = &self.conditions;
        let has_same_settings = settings.acts_like(&recorded.settings);
        let is_as_roomy = total_bytes >= recorded.card.total_bytes && !self.proof.has_met_limit;
        let goes_as_recorded = has_same_settings && (total_bytes == recorded.card.total_bytes || is_as_roomy);
        Conditions {
            settings: settings.clone(),
            card: recorded.card.with_total(total_bytes),
            has_recorded_addresses: recorded.has_recorded_addresses && goes_as_recorded,
            has_recorded_start: recorded.has_recorded_start && has_same_settings,
            ..*recorded
        }
    }

    /// `memory` is another card's size.
    fn total_bytes(&self, memory: Option<u64>) -> u64 {
        memory.unwrap_or(self.conditions.card.total_bytes).min(Card::UNLIMITED_BYTES)
    }

    fn reach(&self, outcome: Outcome, memory: Option<u64>, changes: &[JobChange]) -> Reach {
        match (outcome.failed_at, self.failed) {
            _ if memory.is_none() && self.card_knowledge == CardKnowledge::Unknown => Reach::Unknown,
            (None, _) if self.is_failure_unexplained => Reach::Unknown,
            (None, _) if self.has_fatal_leak(changes) => Reach::FailsLater,
            (None, _) if self.completion.is_some_and(|completion| !completion.is_whole()) => {
                Reach::PastFailure
            }
            (None, _) => Reach::Fits,
            (Some(time), Some(failed)) if time > failed.born => Reach::FailsLater,
            (Some(_), _) => Reach::Fails,
        }
    }
}

fn replay(schedule: &Schedule, conditions: &Conditions) -> Outcome {
    Replay::new(schedule, conditions).run()
}

/// A snapshot does not say which wrote it.
fn possible_releases(case: &Case) -> Vec<Release> {
    let recorded = case.process.packages.get("torch").and_then(|torch| Release::parse(&torch.version));
    recorded.map_or(Release::ASSUMED_IN_TURN.to_vec(), |release| vec![release])
}

fn recorded_conditions(case: &Case, release: Release, card: Card, schedule: &Schedule) -> Conditions {
    let process = case.process;
    let text = process.allocator.as_ref().map_or("", |allocator| &allocator.settings);
    let mut settings = AllocatorSettings::recorded(text, release);
    // An attached trace and an older snapshot lack the text.
    let mut segments = case.survey.snapshots.iter().flat_map(|placed| &placed.snapshot.segments);
    if process.before_attach.is_some() && segments.any(|segment| segment.expandable) {
        settings = settings.with(scenarios::EXPANDABLE, release);
    }
    let blocks = schedule.workload.requests.iter().filter(|request| request.is_block());
    let lowest = blocks.map(|request| request.address).min().unwrap_or(0);
    Conditions {
        release,
        settings,
        card,
        placement: if release.prefers_older_segments() {
            Placement::ByAge
        } else {
            Placement::Rising(lowest)
        },
        has_recorded_addresses: true,
        has_recorded_start: true,
    }
}
