//! What a report holds. Its fields are the JSON format: add freely, rename none.

use std::collections::BTreeMap;

use anyhow::Result;
use gpuleak_analysis::{Case, DeviceLedger, Failure, MarkBook, Process, Severity, findings_of};
use gpuleak_format::{
    BlockState, Device, Ending, Figures, Frame, Layer, Losses, Mark, MarkKind, Memory, Snapshot, Sum,
};
use serde::Serialize;

use super::findings::{FailureReport, FindingReport, HoldingReport, verdict};
use super::notices::notices;
use super::ranks::{Outlier, outliers};
use super::scene::{Scene, Shown};
use crate::moment::Moment;
use crate::trace::Trace;

pub const SCHEMA: u32 = 1;
const MOST_SITES: usize = 20;
/// Thinning leaves about this many marks of a kind.
const THINNED_MARKS: usize = 1000;

#[derive(Serialize)]
pub struct Report<'a> {
    schema: u32,
    /// Every trace is whole, and no event was lost.
    complete: bool,
    pub verdict: String,
    pub findings: Vec<FindingReport<'a>>,
    pub outliers: Vec<Outlier<'a>>,
    pub processes: Vec<ProcessReport<'a>>,
}

#[derive(Serialize)]
pub struct ProcessReport<'a> {
    #[serde(skip)]
    pub process: &'a Process,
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
    pub notices: Vec<String>,
    holder_scans: usize,
    holder_scan_seconds: f64,
    pub devices: Vec<DeviceReport<'a>>,
    /// How many `step`, `load` and `loop` marks thinning took out of `marks`.
    marks_left_out: usize,
    pub marks: Vec<MarkReport<'a>>,
}

#[derive(Serialize)]
pub struct DeviceReport<'a> {
    pub device: Device,
    pub name: Option<&'a str>,
    pub total_bytes: Option<u64>,
    allocations: Option<u64>,
    frees: Option<u64>,
    pub peak: Option<Holdings<'a>>,
    /// At the exit, or at the end of a trace that has none.
    pub last: Option<Holdings<'a>>,
    /// The driver allocations outside PyTorch's segments, and pinned host memory, at that last moment.
    pub other: Option<Holdings<'a>>,
    pub pinned: Option<Holdings<'a>>,
    /// How many allocations of other processes were mapped then.
    pub imported: Option<usize>,
    /// By kind, then. Pools' reserves include `stream_ordered`.
    driver_bytes: Option<BTreeMap<Memory, u64>>,
    /// At NVML's highest reading, or without one, at the last moment.
    pub memory: Sum,
    pub holders: Option<ScanReport<'a>>,
    /// The largest that the trace saw allocated and that were live at the last moment.
    survivors: Option<Vec<HoldingReport<'a>>>,
    pub out_of_memory: Option<FailureReport<'a>>,
}

/// The holder scan that explained most.
#[derive(Serialize)]
pub struct ScanReport<'a> {
    /// The last mark before it.
    after: Option<String>,
    pub live_bytes: u64,
    pub live: Vec<HoldingReport<'a>>,
}

#[derive(Serialize)]
pub struct Holdings<'a> {
    pub at: String,
    pub live_bytes: u64,
    /// The largest.
    pub sites: Vec<SiteReport<'a>>,
}

#[derive(Serialize)]
pub struct SiteReport<'a> {
    pub site: Option<Site<'a>>,
    pub bytes: u64,
    pub blocks: u64,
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

#[derive(Serialize)]
pub struct MarkReport<'a> {
    #[serde(skip)]
    pub mark: &'a Mark,
    kind: MarkKind,
    index: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    seconds: f64,
    pub site: Option<Site<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    requested_bytes: Option<u64>,
    pub devices: Vec<MarkDevice>,
}

#[derive(Serialize)]
pub struct MarkDevice {
    #[serde(flatten)]
    pub figures: Figures,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub segments: Option<Segments>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Segments {
    pub count: u64,
    bytes: u64,
    pub free_bytes: u64,
    pub largest_free_bytes: u64,
}

impl<'a> Report<'a> {
    pub fn of(traces: &'a [Trace]) -> Result<Self> {
        let cases = traces.iter().map(Trace::case).collect::<Result<Vec<_>>>()?;
        let findings = FindingReport::all(&cases, findings_of(&cases));
        Ok(Self {
            schema: SCHEMA,
            complete: traces.iter().all(|trace| trace.shortfall.is_none() && trace.process.lost_events == 0),
            processes: traces.iter().map(ProcessReport::of).collect::<Result<_>>()?,
            verdict: verdict(&findings, &cases),
            findings,
            outliers: outliers(traces)?,
        })
    }

    pub fn worst(&self) -> Severity {
        self.findings.first().map_or(Severity::Info, |finding| finding.severity)
    }

    /// Its place among the findings, or one past them all.
    pub fn worst_finding_in(&self, process: &Process) -> usize {
        self.findings.iter().take_while(|finding| !std::ptr::eq(finding.process, process)).count()
    }

    /// Bounds the kinds of mark that a long job makes without end.
    pub fn thinned(mut self) -> Self {
        for process in &mut self.processes {
            process.thin(MarkKind::Step);
            process.thin(MarkKind::Load);
            process.thin(MarkKind::Loop);
        }
        self
    }

    pub fn json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }
}

impl<'a> ProcessReport<'a> {
    /// Keeps evenly spaced marks, the last, and the powers of two, which the text shows.
    fn thin(&mut self, kind: MarkKind) {
        let (before, count) = (self.marks.len(), self.marks.iter().filter(|row| row.kind == kind).count());
        let (stride, mut seen) = (count.div_ceil(THINNED_MARKS), 0);
        self.marks.retain(|row| {
            seen += usize::from(row.kind == kind);
            row.kind != kind || seen % stride == 0 || seen == count || row.index.is_power_of_two()
        });
        self.marks_left_out += before - self.marks.len();
    }

    fn of(trace: &'a Trace) -> Result<Self> {
        let (process, devices) = (&trace.process, Vec::from_iter(trace.devices()));
        let case = trace.case()?;
        let scans = &case.survey.sightings;
        let totals = trace.last.devices().map(|(_, ledger)| ledger.totals);
        let versions =
            process.packages.values().map(|package| (package.name.as_str(), package.version.as_str()));
        Ok(Self {
            process,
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
            notices: notices(trace).into_iter().chain(case.doubts().into_iter().map(Into::into)).collect(),
            holder_scans: scans.len(),
            holder_scan_seconds: scans.iter().map(|found| found.scan.micros as f64 / 1e6).sum(),
            devices: devices.iter().map(|&device| DeviceReport::of(trace, device)).collect::<Result<_>>()?,
            marks_left_out: 0,
            marks: trace
                .all_marks()?
                .into_iter()
                .map(|mark| MarkReport::of(trace, mark, &devices))
                .collect::<Result<_>>()?,
        })
    }
}

impl<'a> DeviceReport<'a> {
    fn of(trace: &'a Trace, device: Device) -> Result<Self> {
        let (info, totals) = (trace.process.devices.get(&device), trace.last.totals(device));
        let (seen, case) = (trace.process.sees(Layer::Live), trace.case()?);
        let failure = Failure::all(&case).into_iter().find(|failure| failure.device == device);
        let (sees_driver, end) =
            (trace.process.sees(Layer::Driver), Moment::last_of(trace).find(trace, device)?);
        let ledger = &trace.ledger_at(end.position)?;
        let at_end = |shown| {
            Holdings::of(trace, Scene::in_ledger(&trace.process, ledger, device, end.clone(), None, shown))
        };
        let peak =
            seen.then(|| Scene::in_trace(trace, device, Moment::Peak, None, Shown::Live)).transpose()?;
        let allocations = ledger.device(device).into_iter().flat_map(DeviceLedger::driver_allocations);
        let by_kind = |ledger: &DeviceLedger| {
            Memory::ALL.into_iter().map(|memory| (memory, ledger.bytes_of(memory))).collect()
        };
        Ok(Self {
            device,
            name: info.map(|info| info.name.as_str()),
            total_bytes: info.map(|info| info.total_bytes),
            allocations: seen.then_some(totals.allocations),
            frees: seen.then_some(totals.frees),
            peak: peak.map(|scene| Holdings::of(trace, scene)),
            last: seen.then(|| at_end(Shown::Live)),
            other: sees_driver.then(|| at_end(Shown::Other)),
            pinned: sees_driver.then(|| at_end(Shown::Pinned)),
            imported: sees_driver
                .then(|| allocations.filter(|block| block.memory == Memory::Imported).count()),
            driver_bytes: ledger.device(device).filter(|_| trace.process.has_driver_totals()).map(by_kind),
            memory: trace.process.sums.get(&device).copied().unwrap_or(MarkBook::sum(
                &trace.process,
                ledger,
                device,
                None,
            )),
            survivors: seen.then(|| {
                HoldingReport::list(case.process, case.survey.survivors(ledger, device, &case.process.stacks))
            }),
            holders: ScanReport::of(&case, device),
            out_of_memory: failure.map(|failure| FailureReport::of(&trace.process, failure)),
        })
    }
}

impl<'a> ScanReport<'a> {
    fn of(case: &Case<'a>, device: Device) -> Option<Self> {
        let sighting = case.survey.sightings.iter().max_by_key(|sighting| sighting.held_bytes(device))?;
        let live = sighting.holdings(device, &case.process.stacks, |_| true);
        let marks = case.marks.iter().chain(&case.survey.loop_marks);
        let before = marks.filter(|mark| mark.position < sighting.position).max_by_key(|mark| mark.position);
        (!live.is_empty()).then(|| Self {
            after: before.map(ToString::to_string),
            live_bytes: live.iter().fold(0, |sum, row| sum.saturating_add(row.bytes)),
            live: HoldingReport::list(case.process, live),
        })
    }

    pub fn when(&self) -> String {
        self.after.as_ref().map_or("before any mark".into(), |mark| format!("after {mark}"))
    }
}

impl<'a> Holdings<'a> {
    fn of(trace: &'a Trace, Scene { at, usage, .. }: Scene) -> Self {
        let stacks = &trace.process.stacks;
        let sites = usage.sites(stacks).into_iter().take(MOST_SITES).map(|found| SiteReport {
            site: found.site.map(|site| stacks.frame(site).into()),
            bytes: found.bytes,
            blocks: found.blocks,
        });
        Self { at, live_bytes: usage.bytes(), sites: sites.collect() }
    }
}

impl<'a> From<&'a Frame> for Site<'a> {
    fn from(frame: &'a Frame) -> Self {
        Self {
            frame,
            file: &frame.file,
            line: frame.line,
            function: &frame.function,
            source: frame.source.as_deref(),
            library: frame.native.as_ref().map(|native| native.library.as_str()),
        }
    }
}

impl<'a> MarkReport<'a> {
    fn of(trace: &'a Trace, mark: &'a Mark, devices: &[Device]) -> Result<Self> {
        let stacks = &trace.process.stacks;
        let snapshot = if matches!(mark.kind, MarkKind::Step | MarkKind::Loop) {
            None
        } else {
            trace.snapshot_at(mark)?
        };
        let devices = devices.iter().map(|&device| MarkDevice {
            // A mark leaves out the devices that had no event yet.
            figures: mark
                .figures(device)
                .copied()
                .unwrap_or_else(|| MarkBook::figures(&trace.process, &Default::default(), device, 0)),
            segments: snapshot.as_ref().map(|snapshot| Segments::of(snapshot, device)),
        });
        Ok(Self {
            mark,
            kind: mark.kind,
            index: mark.index,
            name: mark.name.as_deref(),
            seconds: mark.time_us as f64 / 1e6,
            site: stacks.site(mark.stack).map(|site| stacks.frame(site).into()),
            requested_bytes: mark.request.map(|request| request.bytes),
            devices: devices.collect(),
        })
    }
}

impl Segments {
    fn of(snapshot: &Snapshot, device: Device) -> Self {
        let free =
            || snapshot.on(device).flat_map(|segment| segment.pieces(BlockState::Free)).map(|(_, size)| size);
        Self {
            count: snapshot.on(device).count() as u64,
            bytes: snapshot.on(device).map(|segment| segment.size()).sum(),
            free_bytes: free().sum(),
            largest_free_bytes: free().max().unwrap_or(0),
        }
    }
}
