//! Whether a dry run shows that the job fits, with how much room, and what it could not know.

use std::collections::BTreeMap;

use gpuleak_format::{Device, DryRunFact, DryRunSetup, Ending, Guess, Mark, MarkKind, SearchResult, StackId};

use crate::{Case, Process, total};

const MOST_GUESSES: usize = 200;

/// What one process's trace says.
#[derive(Clone, Debug, Default)]
pub struct DryRunNotes {
    /// `None` unless it is of a dry run.
    pub setup: Option<DryRunSetup>,
    pub guesses: Vec<(Guess, StackId)>,
    pub unsimulated: Option<(String, StackId)>,
    pub cut_short: Option<StackId>,
    pub has_failed: bool,
    pub job_ending: Option<Ending>,
    pub search: Option<SearchResult>,
}

impl DryRunNotes {
    pub(crate) fn learn(&mut self, fact: DryRunFact) {
        match fact {
            DryRunFact::Began(setup) => self.setup = Some(setup),
            DryRunFact::Guessed { .. } if self.guesses.len() >= MOST_GUESSES => {}
            DryRunFact::Guessed { guess, stack } => self.guesses.push((guess, stack)),
            DryRunFact::Unsimulated { function, stack } => self.unsimulated = Some((function, stack)),
            DryRunFact::CutShort { stack } => self.cut_short = Some(stack),
            DryRunFact::Failed => self.has_failed = true,
            DryRunFact::JobEnded { ending, search } => {
                self.job_ending = Some(ending);
                self.search = search;
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fit {
    Fits,
    OutOfMemory,
    /// The job has not ended, or ended for another reason.
    Unknown,
}

/// The most that one process took of one device.
#[derive(Clone, Copy, Debug)]
pub struct DeviceUse {
    /// The index of its case.
    pub process: usize,
    pub device: Device,
    pub live_bytes: u64,
    pub reserved_bytes: u64,
    /// With the context, and what lies outside PyTorch's allocator.
    pub used_bytes: u64,
}

pub struct DryRunJudgement<'a> {
    pub setup: &'a DryRunSetup,
    pub fit: Fit,
    /// `None` if some of the run is not in these traces.
    pub fullest: Option<DeviceUse>,
    /// The most that processes which ran side by side took of one card together, and how many they were.
    pub shared: Option<(u64, usize)>,
    /// The first failed allocation, with the index of its case.
    pub first_failure: Option<(usize, &'a Mark)>,
}

impl<'a> DryRunJudgement<'a> {
    /// `None` unless every case is of a dry run.
    pub fn of(cases: &[Case<'a>]) -> Option<Self> {
        let setups = cases.iter().map(|case| case.process.dry_run.setup.as_ref());
        let setup = *setups.collect::<Option<Vec<_>>>()?.first()?;
        let uses =
            Vec::from_iter(cases.iter().enumerate().flat_map(|(index, case)| uses(index, case, setup)));
        let failure = |(index, case): (usize, &Case<'a>)| {
            case.marks.iter().find(|mark| mark.request.is_some()).map(|mark| (index, mark))
        };
        let is_whole =
            cases.iter().all(|case| case.process.before_attach.is_none() && case.process.is_seen());
        Some(Self {
            setup,
            fit: fit(cases),
            fullest: uses.iter().copied().max_by_key(|found| found.used_bytes).filter(|_| is_whole),
            shared: shared(cases, &uses),
            first_failure: cases.iter().enumerate().find_map(failure),
        })
    }

    pub fn room_bytes(&self) -> Option<u64> {
        let used = self.fullest?.used_bytes.max(self.shared.map_or(0, |(bytes, _)| bytes));
        self.setup.memory_bytes.checked_sub(used).filter(|_| self.fit == Fit::Fits)
    }
}

fn fit(cases: &[Case]) -> Fit {
    let has_died = |case: &Case| {
        let mut failed = case.marks.iter().filter_map(|mark| Some(mark.request?.device));
        failed.any(|device| case.fatal_failure_on(device).is_some())
    };
    let has_ended_well =
        |case: &Case| case.process.dry_run.job_ending.is_some() && !case.process.ended_early();
    if cases.iter().any(has_died) {
        Fit::OutOfMemory
    } else if cases.iter().all(has_ended_well) && cases.iter().any(Case::has_finished) {
        Fit::Fits
    } else {
        Fit::Unknown
    }
}

fn uses(process: usize, case: &Case, setup: &DryRunSetup) -> Vec<DeviceUse> {
    let on_device = |(&device, peaks): (&Device, &crate::peaks::Peaks)| {
        let seen = peaks.peak_reserved.max(peaks.peak_with_others).saturating_add(setup.context_bytes);
        let measured = case.process.sums.get(&device).and_then(|sum| sum.used_bytes);
        let used_bytes = seen.max(measured.unwrap_or(0));
        DeviceUse {
            process,
            device,
            live_bytes: peaks.peak_live,
            reserved_bytes: peaks.peak_reserved,
            used_bytes,
        }
    };
    case.survey.peaks.iter().map(on_device).collect()
}

/// gpusim gives each process a whole card, even where several use the same one.
fn shared(cases: &[Case], uses: &[DeviceUse]) -> Option<(u64, usize)> {
    let life = |found: &DeviceUse| {
        let case = &cases[found.process];
        let start = case.process.identity.started_unix_ms;
        start..=start.saturating_add_unsigned(case.survey.end_us / 1000)
    };
    let mut by_card: BTreeMap<_, Vec<&DeviceUse>> = BTreeMap::new();
    for found in uses {
        let process = cases[found.process].process;
        let card = process.devices.get(&found.device).and_then(|info| info.uuid.as_ref());
        if let Some(card) = card.filter(|_| process.before_attach.is_none()) {
            by_card.entry(card).or_default().push(found);
        }
    }
    let at_each_start = by_card.values().flat_map(|users| {
        users.iter().map(|starting| {
            let running = users.iter().filter(|other| life(other).contains(life(starting).start()));
            (total(running.clone().map(|found| found.used_bytes)), running.count())
        })
    });
    at_each_start.filter(|&(_, processes)| processes > 1).max()
}

impl Process {
    /// It failed or was killed, or its job did, so it may have been going to need more.
    pub fn ended_early(&self) -> bool {
        let notes = &self.dry_run;
        let mut endings = self.ending.into_iter().chain(notes.job_ending);
        notes.has_failed
            || notes.unsimulated.is_some()
            || endings.any(|ending| {
                !matches!(ending, Ending::Status(0))
                    && matches!(ending, Ending::Status(_) | Ending::Signal(_))
            })
    }
}

impl Case<'_> {
    /// A shell or a launcher may end well although the process that mattered crashed, or was killed.
    pub fn has_finished(&self) -> bool {
        self.process.ending == Some(Ending::Status(0))
            || !self.process.has_pytorch()
            || self.marks.iter().any(|mark| mark.kind == MarkKind::Exit)
    }

    /// Whether an optimizer stepped after the last failed allocation, as it does in a job that probes for its limit.
    pub fn trains_after_failures(&self) -> bool {
        let last = self.marks.iter().rfind(|mark| matches!(mark.kind, MarkKind::Step | MarkKind::Oom));
        last.is_none_or(|mark| mark.kind == MarkKind::Step)
    }

    /// How often the outermost working loop in the user's own code has gone round. A library's loop, such as the
    /// one over tokens in `generate`, is part of one call.
    pub fn finished_loop_iterations(&self) -> u64 {
        let loops = &self.survey.loops;
        let stacks = &self.process.stacks;
        let counted = loops.all.iter().enumerate().filter(|&(within, found)| {
            let is_users = loops.stacks_in(within).any(|stack| !stacks.is_librarys_from(found.caller, stack));
            is_users && !(found.is_minor || found.may_be_layers || found.only_builds)
        });
        counted.map(|(_, found)| found.turns.saturating_sub(1)).max().unwrap_or(0)
    }
}
