//! What a report holds. Its fields are the JSON format: add freely, rename none.

mod breakdown;
mod device;
mod failure;
mod mark;

use std::collections::BTreeMap;

use anyhow::Result;
pub use breakdown::{BreakdownReport, GroupReport, LayersRow, ModuleNameReport, Roles, WorkReport};
pub use device::{DeviceReport, PeakReport, UsageReport};
pub use failure::{CacheReport, FailureReport};
use gpuleak_analysis::{FrameId, Process, Scope};
use gpuleak_format::{Ending, Frame, Losses, MarkKind};
use gpuleak_trace::{Trace, TraceSet};
pub use mark::MarkList;
use serde::Serialize;

use super::dry_run::DryRunReport;
use super::ignore::Patterns;
use super::notices::{self, notices};
use super::ranks::{Outlier, outliers};
use super::text;
use super::verdict::Verdict;

pub const SCHEMA: u32 = 1;
/// An abridged report has about this many marks of a kind.
const ABRIDGED_MARKS: usize = 1000;

#[derive(Serialize)]
pub struct Report<'a> {
    schema: u32,
    /// Every process has a trace, every trace is whole, and no event was lost.
    complete: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dry_run: Option<DryRunReport<'a>>,
    #[serde(flatten)]
    pub verdict: Verdict<'a>,
    /// About the run as a whole: processes without a trace, and files that were skipped.
    pub notices: Vec<String>,
    pub outliers: Vec<Outlier<'a>>,
    pub processes: Vec<ProcessReport<'a>>,
}

#[derive(Serialize)]
pub struct ProcessReport<'a> {
    #[serde(skip)]
    pub process: &'a Process,
    #[serde(skip)]
    pub source: &'a Trace,
    pid: Option<u32>,
    rank: Option<u32>,
    local_rank: Option<u32>,
    host: Option<&'a str>,
    simulated: Option<bool>,
    pub events: u64,
    lost_events: u64,
    ledger_mismatches: u64,
    /// By cause, where uprobes lost anything.
    losses: Option<Losses>,
    attached: bool,
    thinned_events: u64,
    run: &'a str,
    trace: String,
    command: &'a [String],
    ending: Option<Ending>,
    versions: BTreeMap<&'a str, &'a str>,
    allocator_backend: Option<&'a str>,
    /// What the report cannot tell, and why.
    #[serde(skip)]
    pub notices: Vec<String>,
    /// The first process has the run's too, for readers that know only this list.
    #[serde(rename = "notices")]
    json_notices: Vec<String>,
    /// The one of `notices` that says why the driver's figures are unknown.
    driver_notice: Option<String>,
    holder_scans: usize,
    holder_scan_seconds: f64,
    pub devices: Vec<DeviceReport<'a>>,
    /// How many `step`, `load` and `loop` marks are left out of `marks`.
    marks_left_out: usize,
    pub marks: MarkList<'a>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Site<'a> {
    #[serde(skip)]
    pub frame: &'a Frame,
    file: &'a str,
    line: Option<u32>,
    function: &'a str,
    source: Option<&'a str>,
    /// For a native frame.
    #[serde(skip_serializing_if = "Option::is_none")]
    library: Option<&'a str>,
}

impl<'a> Site<'a> {
    pub fn of(process: &'a Process, frame: Option<FrameId>) -> Option<Self> {
        frame.map(|frame| process.stacks.frame(frame).into())
    }
}

impl<'a> Report<'a> {
    pub fn of(set: &'a TraceSet, scope: &Scope, ignore: &Patterns) -> Result<Self> {
        let traces = &set.traces;
        let verdict = Verdict::of(set, scope, ignore)?;
        let processes =
            traces.iter().zip(&verdict.doubts).map(|(trace, doubts)| ProcessReport::of(trace, doubts));
        let mut processes = processes.collect::<Result<Vec<_>>>()?;
        if let Some(first) = processes.first_mut() {
            first.json_notices.extend(set.notices());
        }
        let is_whole = |trace: &Trace| trace.shortfall.is_none() && trace.process.lost_events == 0;
        let cases = traces.iter().map(Trace::case).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            schema: SCHEMA,
            dry_run: DryRunReport::of(&cases, &verdict),
            complete: !set.has_losses() && traces.iter().all(is_whole),
            processes,
            notices: [set.notices(), ignore.notices(&verdict.ignored)].concat(),
            verdict,
            outliers: outliers(traces)?,
        })
    }

    /// One for each ignored finding.
    pub fn ignored_lines(&self) -> impl Iterator<Item = String> {
        self.verdict.ignored.iter().map(|row| row.line(self.processes.len() > 1))
    }

    /// Its place among the findings, or one past them all.
    pub fn worst_finding_in(&self, process: &Process) -> usize {
        self.verdict.findings.iter().take_while(|finding| !std::ptr::eq(finding.process, process)).count()
    }

    /// The device on which the job ran out of memory. Of several, that with the worst finding.
    pub fn fatal_failure(&self) -> Option<(&ProcessReport<'a>, &DeviceReport<'a>)> {
        let failed = self
            .devices()
            .filter(|(_, device)| device.out_of_memory.as_ref().is_some_and(|failure| failure.fatal));
        failed.min_by_key(|(process, _)| self.worst_finding_in(process.process))
    }

    /// That device, or else the one with the highest peak.
    pub fn main_device(&self) -> Option<(&ProcessReport<'a>, &DeviceReport<'a>)> {
        let peak = |device: &DeviceReport| device.peak.as_ref().map(|peak| peak.usage.live_bytes);
        self.fatal_failure()
            .or_else(|| self.devices().min_by_key(|(_, device)| std::cmp::Reverse(peak(device))))
    }

    fn devices(&self) -> impl Iterator<Item = (&ProcessReport<'a>, &DeviceReport<'a>)> {
        self.processes.iter().flat_map(|process| process.devices.iter().map(move |device| (process, device)))
    }

    /// Bounds the kinds of mark that a long job makes without end.
    pub fn abridged(mut self) -> Self {
        for process in &mut self.processes {
            process.abridge(MarkKind::Step);
            process.abridge(MarkKind::Load);
            process.abridge(MarkKind::Loop);
        }
        self
    }

    pub fn json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }
}

impl<'a> ProcessReport<'a> {
    /// Keeps evenly spaced marks, the last, and the powers of two, which the text shows.
    fn abridge(&mut self, kind: MarkKind) {
        let marks = &mut self.marks.listed;
        let before = marks.len();
        let count = marks.iter().filter(|mark| mark.kind == kind).count();
        let stride = count.div_ceil(ABRIDGED_MARKS);
        let mut seen = 0;
        marks.retain(|mark| {
            seen += usize::from(mark.kind == kind);
            mark.kind != kind || seen % stride == 0 || seen == count || mark.index.is_power_of_two()
        });
        marks.shrink_to_fit();
        self.marks_left_out += before - marks.len();
    }

    fn of(trace: &'a Trace, doubts: &[String]) -> Result<Self> {
        let process = &trace.process;
        let devices = Vec::from_iter(trace.devices());
        let case = trace.case()?;
        let notices = [&notices(trace), doubts].concat();
        let scans = &case.survey.scans;
        let totals = trace.last.devices().map(|(_, ledger)| ledger.totals);
        let versions =
            process.packages.values().map(|package| (package.name.as_str(), package.version.as_str()));
        Ok(Self {
            process,
            source: trace,
            pid: process.pid(),
            local_rank: process.local_rank,
            host: Some(process.identity.host.as_str()).filter(|host| !host.is_empty()),
            rank: trace.rank,
            simulated: process.simulated(),
            events: totals.map(|totals| totals.allocations + totals.frees + totals.driver_calls).sum(),
            lost_events: process.lost_events,
            ledger_mismatches: process.ledger_mismatches,
            losses: process.losses,
            attached: process.before_attach.is_some() && !process.is_imported,
            thinned_events: trace.thinned_events(),
            run: &process.identity.run,
            trace: trace.path.file_name().unwrap_or_default().to_string_lossy().into(),
            command: &process.identity.command,
            ending: process.ending,
            versions: versions.chain([("gpuleak", process.identity.gpuleak.as_str())]).collect(),
            allocator_backend: process.allocator.as_ref().map(|allocator| allocator.backend.as_str()),
            json_notices: notices.clone(),
            notices,
            driver_notice: notices::about_driver(process),
            holder_scans: scans.len(),
            holder_scan_seconds: scans.iter().map(|found| found.scan.micros as f64 / 1e6).sum(),
            devices: devices.iter().map(|&device| DeviceReport::of(trace, device)).collect::<Result<_>>()?,
            marks_left_out: 0,
            marks: MarkList::of(trace)?,
        })
    }
}

impl<'a> From<&'a Frame> for Site<'a> {
    fn from(frame: &'a Frame) -> Self {
        Self {
            frame,
            file: &frame.file,
            line: frame.line,
            function: text::function(frame),
            source: frame.source.as_deref(),
            library: frame.native.as_ref().map(|native| native.library.as_str()),
        }
    }
}
