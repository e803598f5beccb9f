//! Lines two runs up by marks and sites, and says what differs at the same point.

use std::cmp::Reverse;
use std::collections::VecDeque;

use gpuleak_format::{Block, Device, Frame, Mark, MarkKind, Position, Role};
use gpuleak_libraries::Activity;
use rustc_hash::FxHashMap;

use crate::thresholds::{DOMINANT, LARGE, NOTABLE_BYTES, NOTABLE_DIFFERENCE};
use crate::{Case, DeviceLedger, Evidence, Finding, Fix, Kind, Ledger, ModuleChange, RoleBytes, Severity};

/// Of more pairs of `user` marks than twice this, those in the middle are left out, unless they stand out.
const USER_MARKS_AT_EACH_END: usize = 12;

#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub case: Case<'a>,
    pub device: Device,
}

/// Where a run is when it is compared. Steps count from 0.
#[derive(Clone, Copy)]
pub enum Stage<'a> {
    Mark(&'a Mark),
    /// Just before the forward of an early step.
    Forward(usize),
    PeakOfStep(usize),
    Peak,
    End,
}

type Located<'a> = (Stage<'a>, Position);

/// One moment of each run. The good run comes first in every pair.
pub struct Point<'a> {
    pub stages: [Stage<'a>; 2],
    pub positions: [Position; 2],
    pub live_bytes: [u64; 2],
    pub reserved_bytes: [u64; 2],
    /// The largest first.
    pub changes: Vec<Change<'a>>,
    pub roles: [RoleBytes; 2],
    /// Those that differ, the most first.
    pub modules: Vec<ModuleChange>,
}

pub struct Change<'a> {
    pub site: Option<&'a Frame>,
    pub role: Option<Role>,
    pub bytes: [u64; 2],
}

/// What the points add up to. Each `point` is an index among them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Conclusion {
    /// Only the bad run has the optimizer's state before its first forward.
    EarlyState {
        bytes: u64,
    },
    /// The good run has as much one step later.
    SameStepLater {
        point: usize,
    },
    /// Where the bad run has most beyond the good one, apart from that state.
    ExtraBesidesState {
        point: usize,
        bytes: u64,
    },
    FirstDifference {
        point: usize,
    },
    FailedWithoutHigherPeak {
        point: usize,
    },
    PeaksDiffer {
        point: usize,
    },
    PeaksAlike {
        point: usize,
    },
    /// No total differs notably, and this one differs most.
    SmallDifference {
        point: usize,
    },
    /// The totals are equal, and the sites that they are made of are not.
    SitesDiffer {
        point: usize,
    },
    NoDifference,
}

pub struct Comparison<'a> {
    pub points: Vec<Point<'a>>,
    pub conclusions: Vec<Conclusion>,
    /// Its sites are the bad run's.
    pub peak_shift: Option<Finding>,
}

/// A site's name in both runs, although an edit may have moved its line or renamed its file.
pub fn site_key(frame: &Frame) -> (&str, &str, Option<u32>) {
    match &frame.source {
        Some(source) => (&frame.function, source, None),
        None => (&frame.function, &frame.file, frame.line),
    }
}

fn located(mark: &Mark) -> Located<'_> {
    (Stage::Mark(mark), mark.position)
}

impl Stage<'_> {
    /// Whether it is the same stage of another run. `user` marks are only paired where it is.
    pub fn is_like(self, other: Stage) -> bool {
        match (self, other) {
            (Stage::Mark(one), Stage::Mark(other)) => {
                one.kind == other.kind && (one.index == other.index || one.kind == MarkKind::User)
            }
            (Stage::Forward(one), Stage::Forward(other))
            | (Stage::PeakOfStep(one), Stage::PeakOfStep(other)) => one == other,
            (Stage::Peak, Stage::Peak) | (Stage::End, Stage::End) => true,
            _ => false,
        }
    }
}

impl<'a> Run<'a> {
    fn marks(&self, kind: MarkKind) -> Vec<&'a Mark> {
        self.case.marks.iter().chain(&self.case.survey.loop_marks).filter(|mark| mark.kind == kind).collect()
    }

    fn mark(&self, kind: MarkKind, index: usize) -> Option<Located<'a>> {
        self.marks(kind).get(index).copied().map(located)
    }

    fn is_resumed(&self) -> bool {
        let mut kinds = self.case.marks.iter().map(|mark| mark.kind);
        kinds.find(|kind| matches!(kind, MarkKind::Resume | MarkKind::Step)) == Some(MarkKind::Resume)
    }

    /// The start of an early step's forward, its peak and its end.
    fn early(&self, step: usize) -> [Option<Located<'a>>; 3] {
        let found = self.case.survey.peaks.get(&self.device).map(|peaks| peaks.early_steps[step]);
        let end = self.mark(MarkKind::Step, step);
        let peak = found.filter(|_| end.is_some()).map(|found| (Stage::PeakOfStep(step), found.peak));
        let forward = found.and_then(|found| Some((Stage::Forward(step), found.forward?)));
        [forward, peak, end]
    }

    fn peak(&self) -> Option<Located<'a>> {
        self.case.survey.peaks.get(&self.device).map(|peaks| (Stage::Peak, peaks.peak))
    }

    /// A scan may not have met the block, but the optimizer's own code makes its state.
    fn role(&self, block: &Block) -> Option<Role> {
        let by_stack = || self.case.process.stacks.is_directly_in(block.stack, Activity::OptimizerState);
        self.case.survey.role_of(block).or_else(|| by_stack().then_some(Role::OptimizerState))
    }
}

fn shared_stages([good, bad]: [Run<'_>; 2]) -> Vec<[Located<'_>; 2]> {
    let mut pairs = Vec::new();
    // A resumed step 1 starts with the state that a fresh run has only in step 2.
    let crossed = match (good.is_resumed(), bad.is_resumed()) {
        (false, true) => Some((1, 0)),
        (true, false) => Some((0, 1)),
        _ => None,
    };
    for (of_good, of_bad) in [(0, 0)].into_iter().chain(crossed).chain([(1, 1)]) {
        pairs.extend(good.early(of_good).into_iter().zip(bad.early(of_bad)));
    }
    for kind in [MarkKind::Resume, MarkKind::Fabric, MarkKind::Epoch, MarkKind::Loop, MarkKind::Step] {
        let shared = good.marks(kind).len().min(bad.marks(kind).len());
        let indexes =
            (0..shared).filter(|&index| if index < 2 { kind != MarkKind::Step } else { index + 1 == shared });
        pairs.extend(indexes.map(|index| (good.mark(kind, index), bad.mark(kind, index))));
    }
    for [of_good, of_bad] in user_marks([good, bad]) {
        pairs.push((Some(located(of_good)), Some(located(of_bad))));
    }
    let failure =
        bad.marks(MarkKind::Oom).len().checked_sub(1).and_then(|last| bad.mark(MarkKind::Oom, last));
    let exits = [good, bad].map(|run| {
        run.mark(MarkKind::Exit, 0)
            .or_else(|| run.case.process.is_imported.then_some((Stage::End, run.case.survey.end)))
            .filter(|_| failure.is_none())
    });
    pairs.extend([(good.peak(), bad.peak()), (good.peak(), failure), exits.into()]);
    pairs.into_iter().filter_map(|(good, bad)| Some([good?, bad?])).collect()
}

/// Pairs the first mark of a name with the first of that name, the second with the second, and so on.
fn user_marks(runs: [Run<'_>; 2]) -> Vec<[&Mark; 2]> {
    let mut unpaired: FxHashMap<_, VecDeque<&Mark>> = FxHashMap::default();
    for mark in runs[0].marks(MarkKind::User) {
        unpaired.entry(mark.name.as_deref().map(str::trim)).or_default().push_back(mark);
    }
    let mut pairs = Vec::new();
    for mark in runs[1].marks(MarkKind::User) {
        let partner = unpaired.get_mut(&mark.name.as_deref().map(str::trim)).and_then(VecDeque::pop_front);
        pairs.extend(partner.map(|partner| [partner, mark]));
    }
    let live_bytes = |index: usize| {
        [0, 1].map(|side| {
            pairs[index][side].figures(runs[side].device).and_then(|found| found.live_bytes).unwrap_or(0)
        })
    };
    let first_to_differ = (0..pairs.len()).find(|&index| is_notable(live_bytes(index)));
    let most_different = (0..pairs.len()).max_by_key(|&index| difference(live_bytes(index)));
    let is_kept = |&index: &usize| {
        index.min(pairs.len() - 1 - index) < USER_MARKS_AT_EACH_END
            || [first_to_differ, most_different].contains(&Some(index))
    };
    (0..pairs.len()).filter(is_kept).map(|index| pairs[index]).collect()
}

fn difference([good, bad]: [u64; 2]) -> u64 {
    good.abs_diff(bad)
}

fn is_notable(bytes: [u64; 2]) -> bool {
    difference(bytes) >= NOTABLE_BYTES.max(NOTABLE_DIFFERENCE.of(bytes[0]))
}

impl<'a> Point<'a> {
    fn of(runs: [Run<'a>; 2], pair: [Located<'a>; 2], ledgers: [Ledger; 2]) -> Self {
        let mut changes = FxHashMap::default();
        for (side, run) in runs.iter().enumerate() {
            let stacks = &run.case.process.stacks;
            for block in ledgers[side].device(run.device).into_iter().flat_map(DeviceLedger::blocks) {
                let site = stacks.site(block.stack).map(|site| stacks.frame(site));
                // Only one run's scans may have met a block of another role, and it would seem to differ.
                let role = run.role(block).filter(|role| *role == Role::OptimizerState);
                // State is the same state whether a step made it or a checkpoint.
                let key = (site.filter(|_| role.is_none()).map(site_key), role);
                let change = changes.entry(key).or_insert(Change { site, role, bytes: [0; 2] });
                change.site = site;
                change.bytes[side] = change.bytes[side].saturating_add(block.size);
            }
        }
        let mut changes: Vec<_> =
            changes.into_values().filter(|change| change.bytes[0] != change.bytes[1]).collect();
        changes.sort_by_key(|change| {
            (Reverse(change.bytes[0].abs_diff(change.bytes[1])), change.site.map(site_key))
        });
        let breakdowns = [0, 1].map(|side| runs[side].case.breakdown(&ledgers[side], runs[side].device));
        // A run that knows no modules would seem to have lost them all.
        let know_modules = runs.iter().all(|run| !run.case.infers_roles());
        let modules =
            know_modules.then(|| ModuleChange::between(&breakdowns[0].modules, &breakdowns[1].modules));
        let totals = [0, 1].map(|side| ledgers[side].totals(runs[side].device));
        Self {
            stages: pair.map(|(stage, _)| stage),
            positions: pair.map(|(_, position)| position),
            changes,
            roles: breakdowns.map(|breakdown| breakdown.roles),
            modules: modules.unwrap_or_default(),
            live_bytes: totals.map(|totals| totals.live),
            reserved_bytes: totals.map(|totals| totals.reserved),
        }
    }

    /// Whether both runs are at the same stage.
    pub fn is_aligned(&self) -> bool {
        self.stages[0].is_like(self.stages[1])
    }

    fn excess(&self) -> u64 {
        self.live_bytes[1].saturating_sub(self.live_bytes[0])
    }

    fn differs(&self) -> bool {
        is_notable(self.live_bytes)
    }

    /// The bad run's bytes, less the optimizer's state that only it has.
    fn bad_bytes_besides_state(&self) -> u64 {
        let state = self.changes.iter().find(|change| change.role == Some(Role::OptimizerState));
        let extra_state = state.map_or(0, |state| state.bytes[1].saturating_sub(state.bytes[0]));
        self.live_bytes[1].saturating_sub(extra_state)
    }
}

impl<'a> Comparison<'a> {
    /// `ledger_at` takes 0 for the good run, and 1 for the bad one. It gives `None` for what was thinned out.
    pub fn of<E>(
        runs: [Run<'a>; 2],
        ledger_at: impl Fn(usize, Position) -> Result<Option<Ledger>, E>,
    ) -> Result<Self, E> {
        let point = |pair: [Located<'a>; 2]| {
            let ledgers = ledger_at(0, pair[0].1)?.zip(ledger_at(1, pair[1].1)?);
            Ok(ledgers.map(|ledgers| Point::of(runs, pair, ledgers.into())))
        };
        let points = shared_stages(runs)
            .into_iter()
            .map(point)
            .filter_map(Result::transpose)
            .collect::<Result<_, E>>()?;
        let mut comparison = Self { points, conclusions: Vec::new(), peak_shift: None };
        comparison.conclusions = comparison.conclude(runs);
        comparison.peak_shift = comparison.find_peak_shift(runs[1]);
        Ok(comparison)
    }

    fn index_of(&self, good: Stage, bad: Stage) -> Option<usize> {
        self.points.iter().position(|point| point.stages[0].is_like(good) && point.stages[1].is_like(bad))
    }

    fn at(&self, stage: Stage) -> Option<&Point<'a>> {
        self.index_of(stage, stage).map(|index| &self.points[index])
    }

    fn aligned(&self) -> impl DoubleEndedIterator<Item = (usize, &Point<'a>)> {
        self.points.iter().enumerate().filter(|(_, point)| point.is_aligned())
    }

    /// Where the bad run has most beyond the good one.
    pub fn point_of_most_excess(&self) -> Option<&Point<'a>> {
        self.aligned().rev().map(|(_, point)| point).max_by_key(|point| point.excess())
    }

    fn early_state(&self) -> Option<u64> {
        let mut changes = self.at(Stage::Forward(0))?.changes.iter();
        changes
            .find(|change| change.role == Some(Role::OptimizerState) && change.bytes[0] == 0)
            .map(|change| change.bytes[1])
    }

    fn conclude(&self, runs: [Run; 2]) -> Vec<Conclusion> {
        let mut conclusions = Vec::new();
        if let Some(bytes) = self.early_state() {
            conclusions.push(Conclusion::EarlyState { bytes });
            conclusions.extend(self.same_step_later());
            conclusions.extend(self.extra_besides_state());
        } else {
            conclusions.extend(self.first_difference());
        }
        let Some(point) = self.index_of(Stage::Peak, Stage::Peak) else { return conclusions };
        let peak = &self.points[point];
        let only_bad_failed = runs.map(|run| !run.marks(MarkKind::Oom).is_empty()) == [false, true];
        conclusions.push(if only_bad_failed && peak.excess() == 0 {
            Conclusion::FailedWithoutHigherPeak { point }
        } else if peak.differs() {
            Conclusion::PeaksDiffer { point }
        } else if conclusions.is_empty() {
            self.slight_difference()
        } else {
            Conclusion::PeaksAlike { point }
        });
        conclusions
    }

    fn same_step_later(&self) -> Option<Conclusion> {
        let point = self.index_of(Stage::Forward(1), Stage::Forward(0))?;
        let later = &self.points[point];
        (later.excess() == 0 || !later.differs()).then_some(Conclusion::SameStepLater { point })
    }

    fn extra_besides_state(&self) -> Option<Conclusion> {
        let extras = self.aligned().rev().filter_map(|(index, point)| {
            let good = point.live_bytes[0];
            let bad = point.bad_bytes_besides_state();
            (bad > good && is_notable([good, bad])).then(|| (index, bad - good))
        });
        let (point, bytes) = extras.max_by_key(|(_, bytes)| *bytes)?;
        Some(Conclusion::ExtraBesidesState { point, bytes })
    }

    /// Between different stages, only what the bad run has beyond the good one counts, and only if nothing else does.
    fn first_difference(&self) -> Option<Conclusion> {
        let differing = self
            .points
            .iter()
            .enumerate()
            .filter(|(_, point)| point.differs() && (point.is_aligned() || point.excess() > 0));
        let (point, _) = differing.min_by_key(|(_, point)| (!point.is_aligned(), point.positions[1]))?;
        Some(Conclusion::FirstDifference { point })
    }

    /// For runs in which no total differs notably.
    fn slight_difference(&self) -> Conclusion {
        let of_total =
            |point: &Point| if point.is_aligned() { difference(point.live_bytes) } else { point.excess() };
        let most_in_total = self.points.iter().enumerate().rev().max_by_key(|(_, point)| of_total(point));
        if let Some((point, _)) = most_in_total.filter(|(_, point)| of_total(point) > 0) {
            return Conclusion::SmallDifference { point };
        }
        let largest_changes =
            self.aligned().rev().filter_map(|(index, point)| Some((index, point.changes.first()?)));
        match largest_changes.max_by_key(|(_, change)| difference(change.bytes)) {
            Some((point, _)) => Conclusion::SitesDiffer { point },
            None => Conclusion::NoDifference,
        }
    }

    /// The floor is the same, and the peak is not.
    fn find_peak_shift(&self, bad: Run) -> Option<Finding> {
        let peak = self.at(Stage::Peak).filter(|peak| peak.differs() && peak.excess() > 0)?;
        let is_floor = |point: &&Point| {
            let kinds = [MarkKind::Exit, MarkKind::Fabric, MarkKind::Step, MarkKind::Loop];
            matches!(point.stages[1], Stage::Mark(mark) if kinds.contains(&mark.kind))
        };
        if DOMINANT.is_reached(self.points.iter().rfind(is_floor)?.excess(), peak.excess()) {
            return None;
        }
        let severity = Severity::waste_if(LARGE.is_reached(peak.excess(), peak.live_bytes[1]));
        let mut finding = Finding::new(Kind::PeakShift, severity, bad.device, peak.excess());
        finding.fixes.push(if self.early_state().is_some() {
            Fix::DelayOptimizerState
        } else {
            Fix::FreeBeforePeak
        });
        let grown = peak.changes.iter().filter(|change| change.bytes[1] > change.bytes[0]);
        let id = |frame| bad.case.process.stacks.id_of(frame);
        finding.sites =
            grown.map(|change| (change.site.and_then(id), change.bytes[1] - change.bytes[0])).collect();
        finding.evidence.push(Evidence::PeakAboveSameFloor);
        Some(finding)
    }
}
