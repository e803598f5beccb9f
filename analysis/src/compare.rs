//! Lines two runs up by marks and sites, and says what differs at the same point.

use std::cmp::Reverse;

use gpuleak_format::{Block, Device, Frame, Mark, MarkKind, Position, Role};
use rustc_hash::FxHashMap;

use crate::units::size;
use crate::{Case, DeviceLedger, Finding, Kind, Ledger, Severity};

/// Smaller differences are not worth a sentence.
const NOTABLE_BYTES: u64 = 1 << 20;
const FIRST_FORWARD: &str = "first forward";
const SECOND_FORWARD: &str = "forward of step 2";

#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub case: Case<'a>,
    pub device: Device,
}

/// A moment that has been found in a trace.
#[derive(Clone)]
pub struct Place {
    pub name: String,
    pub position: Position,
}

/// One moment of each run. The good run comes first in every pair.
pub struct Point<'a> {
    pub places: [Place; 2],
    pub live_bytes: [u64; 2],
    pub reserved_bytes: [u64; 2],
    /// The largest first.
    pub changes: Vec<Change<'a>>,
}

pub struct Change<'a> {
    pub site: Option<&'a Frame>,
    pub role: Option<Role>,
    pub bytes: [u64; 2],
}

pub struct Comparison<'a> {
    pub points: Vec<Point<'a>>,
    pub summary: Vec<String>,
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

fn place(name: &str, position: Position) -> Place {
    Place { name: name.into(), position }
}

impl<'a> Run<'a> {
    fn marks(&self, kind: MarkKind) -> Vec<&'a Mark> {
        self.case.marks.iter().chain(&self.case.survey.loop_marks).filter(|mark| mark.kind == kind).collect()
    }

    fn mark(&self, kind: MarkKind, index: usize) -> Option<Place> {
        self.marks(kind).get(index).map(|mark| place(&mark.to_string(), mark.position))
    }

    fn is_resumed(&self) -> bool {
        let mut kinds = self.case.marks.iter().map(|mark| mark.kind);
        kinds.find(|kind| matches!(kind, MarkKind::Resume | MarkKind::Step)) == Some(MarkKind::Resume)
    }

    /// The start of an early step's forward, its peak and its end.
    fn early(&self, step: usize) -> [Option<Place>; 3] {
        let found = self.case.survey.peaks.get(&self.device).map(|peaks| peaks.early_steps[step]);
        let end = self.mark(MarkKind::Step, step);
        let peak = found
            .filter(|_| end.is_some())
            .map(|found| place(&format!("peak of step {}", step + 1), found.peak));
        let forward =
            found.and_then(|found| Some(place([FIRST_FORWARD, SECOND_FORWARD][step], found.forward?)));
        [forward, peak, end]
    }

    fn peak(&self) -> Option<Place> {
        self.case.survey.peaks.get(&self.device).map(|peaks| place("peak", peaks.peak))
    }

    /// A scan may not have met the block, but the optimizer's own code makes its state.
    fn role(&self, block: &Block) -> Option<Role> {
        let makes_state = |frame: &Frame| {
            frame.file.starts_with("torch/optim/")
                && ["_init_group", "load_state_dict"].contains(&frame.function.as_str())
        };
        let by_stack = || self.case.process.stacks.innermost_first(block.stack).any(makes_state);
        self.case.survey.role_of(block).or_else(|| by_stack().then_some(Role::OptimizerState))
    }
}

fn places([good, bad]: [Run; 2]) -> Vec<[Place; 2]> {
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
    let failure =
        bad.marks(MarkKind::Oom).len().checked_sub(1).and_then(|last| bad.mark(MarkKind::Oom, last));
    let exits = [good, bad].map(|run| {
        run.mark(MarkKind::Exit, 0)
            .or_else(|| run.case.process.is_imported.then(|| place("end", run.case.survey.end)))
            .filter(|_| failure.is_none())
    });
    pairs.extend([(good.peak(), bad.peak()), (good.peak(), failure), exits.into()]);
    pairs.into_iter().filter_map(|(good, bad)| Some([good?, bad?])).collect()
}

impl<'a> Point<'a> {
    fn of(runs: [Run<'a>; 2], places: [Place; 2], ledgers: [Ledger; 2]) -> Self {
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
        let totals = [0, 1].map(|side| ledgers[side].totals(runs[side].device));
        Self {
            places,
            changes,
            live_bytes: totals.map(|totals| totals.live),
            reserved_bytes: totals.map(|totals| totals.reserved),
        }
    }

    pub fn name(&self) -> String {
        match &self.places {
            [good, bad] if good.name == bad.name => good.name.clone(),
            [good, bad] => format!("{} (good: {})", bad.name, good.name),
        }
    }

    fn excess(&self) -> u64 {
        self.live_bytes[1].saturating_sub(self.live_bytes[0])
    }

    fn differs(&self) -> bool {
        self.live_bytes[0].abs_diff(self.live_bytes[1]) >= NOTABLE_BYTES.max(self.live_bytes[0] / 50)
    }

    fn is_at(&self, good: &str, bad: &str) -> bool {
        self.places[0].name == good && self.places[1].name == bad
    }
}

impl<'a> Comparison<'a> {
    /// `ledger_at` takes 0 for the good run, and 1 for the bad one. It gives `None` for what was thinned out.
    pub fn of<E>(
        runs: [Run<'a>; 2],
        ledger_at: impl Fn(usize, Position) -> Result<Option<Ledger>, E>,
    ) -> Result<Self, E> {
        let point = |places: [Place; 2]| {
            let ledgers = ledger_at(0, places[0].position)?.zip(ledger_at(1, places[1].position)?);
            Ok(ledgers.map(|ledgers| Point::of(runs, places, ledgers.into())))
        };
        let points =
            places(runs).into_iter().map(point).filter_map(Result::transpose).collect::<Result<_, E>>()?;
        let mut comparison = Self { points, summary: Vec::new(), peak_shift: None };
        comparison.summarise(runs);
        Ok(comparison)
    }

    fn at(&self, good: &str, bad: &str) -> Option<&Point<'a>> {
        self.points.iter().find(|point| point.is_at(good, bad))
    }

    /// Where the bad run has most beyond the good one.
    pub fn most_telling(&self) -> Option<&Point<'a>> {
        let alike = self.points.iter().rev().filter(|point| point.places[0].name == point.places[1].name);
        alike.max_by_key(|point| point.excess())
    }

    fn early_state(&self) -> Option<u64> {
        let mut changes = self.at(FIRST_FORWARD, FIRST_FORWARD)?.changes.iter();
        changes
            .find(|change| change.role == Some(Role::OptimizerState) && change.bytes[0] == 0)
            .map(|change| change.bytes[1])
    }

    fn summarise(&mut self, runs: [Run; 2]) {
        let mut summary = Vec::new();
        if let Some(bytes) = self.early_state() {
            summary.push(format!(
                "In the bad run the optimizer's state ({}) is allocated before the first forward. The good run has none by then.",
                size(bytes)
            ));
            if let Some(later) =
                self.at(SECOND_FORWARD, FIRST_FORWARD).filter(|later| later.excess() == 0 || !later.differs())
            {
                summary.push(format!(
                    "The good run has {} live at the forward of its step 2, and the bad run {} at its first: the order differs, and nothing is extra.",
                    size(later.live_bytes[0]),
                    size(later.live_bytes[1])
                ));
            }
        } else if let Some(first) = self
            .points
            .iter()
            .filter(|point| point.differs() && point.places[0].name == point.places[1].name)
            .min_by_key(|point| point.places[1].position)
        {
            let [good, bad] = first.live_bytes.map(size);
            summary.push(format!(
                "The runs first differ at {}: {bad} live in the bad run, and {good} in the good one.",
                first.name()
            ));
        }
        if let Some(peak) = self.at("peak", "peak") {
            let [good, bad] = peak.live_bytes.map(size);
            let has_failed = runs.map(|run| !run.marks(MarkKind::Oom).is_empty()) == [false, true];
            summary.push(match () {
                () if has_failed && peak.excess() == 0 => {
                    format!("The bad run ran out of memory although its peak, {bad}, is no higher than the good run's {good}.")
                }
                () if peak.differs() => format!("The peak is {bad} in the bad run, and {good} in the good one."),
                () if summary.is_empty() => "The runs do not differ notably at any point that they share.".into(),
                () => format!("The peaks are alike, at {bad}."),
            });
        }
        (self.peak_shift, self.summary) = (self.find_peak_shift(runs[1]), summary);
    }

    /// The floor is the same, and the peak is not.
    fn find_peak_shift(&self, bad: Run) -> Option<Finding> {
        let peak = self.at("peak", "peak").filter(|peak| peak.differs() && peak.excess() > 0)?;
        let is_floor = |point: &&Point| {
            ["exit:", "fabric:", "step:", "loop:"].iter().any(|kind| point.places[1].name.starts_with(kind))
        };
        let floor = self.points.iter().rfind(is_floor).filter(|floor| floor.excess() < peak.excess() / 4)?;
        let advice = match self.early_state() {
            Some(_) => {
                "Keep the optimizer's state on the CPU until the first step, or lower the first step's peak."
            }
            None => "Free what the site makes before the peak, or make it on the CPU.",
        };
        let severity =
            if peak.excess() >= peak.live_bytes[1] / 20 { Severity::Waste } else { Severity::Info };
        let mut finding = Finding::new(Kind::PeakShift, severity, bad.device, peak.excess(), advice);
        let grown = peak.changes.iter().filter(|change| change.bytes[1] > change.bytes[0]);
        let id = |frame| bad.case.process.stacks.id_of(frame);
        finding.sites =
            grown.map(|change| (change.site.and_then(id), change.bytes[1] - change.bytes[0])).collect();
        finding.evidence.push(format!(
            "The peak is higher than the good run's, and what is live at {} is not.",
            floor.name()
        ));
        Some(finding)
    }
}
