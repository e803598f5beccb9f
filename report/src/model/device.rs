//! One device of a process. The fields are the JSON format.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use anyhow::Result;
use gpuleak_analysis::{Case, DeviceLedger, Failure, MarkBook, SiteUse};
use gpuleak_format::{Device, Layer, Memory, Sum};
use gpuleak_trace::{Moment, Trace};
use serde::Serialize;

use super::{BreakdownReport, FailureReport, Site, WorkReport};
use crate::findings::HoldingReport;
use crate::live_set::{LiveSet, MemoryFilter};
use crate::mark_table;

const MOST_SITES: usize = 20;

#[derive(Serialize)]
pub struct DeviceReport<'a> {
    pub device: Device,
    pub name: Option<&'a str>,
    pub total_bytes: Option<u64>,
    allocations: Option<u64>,
    frees: Option<u64>,
    pub peak: Option<PeakReport<'a>>,
    /// At the exit, or at the end of a trace that has none.
    pub last: Option<UsageReport<'a>>,
    /// The driver allocations outside PyTorch's segments, and pinned host memory, at that last moment.
    pub other: Option<UsageReport<'a>>,
    pub pinned: Option<UsageReport<'a>>,
    /// How many allocations of other processes were mapped then.
    pub imported: Option<usize>,
    /// By kind, then. Pools' reserves include `stream_ordered`.
    driver_bytes: Option<BTreeMap<Memory, u64>>,
    /// At NVML's highest reading, or without one, at the last moment.
    pub memory: Sum,
    pub holders: Option<ScanReport<'a>>,
    /// The largest that the trace saw allocated and that were live at the last moment.
    pub survivors: Option<Vec<HoldingReport<'a>>>,
    pub out_of_memory: Option<FailureReport<'a>>,
    #[serde(skip)]
    pub(crate) mark_rows: OnceCell<Vec<mark_table::Row>>,
}

#[derive(Serialize)]
pub struct PeakReport<'a> {
    #[serde(flatten)]
    pub usage: UsageReport<'a>,
    pub reserved_bytes: u64,
    /// Of the allocation that reached it.
    #[serde(flatten)]
    pub work: Option<WorkReport<'a>>,
    #[serde(flatten)]
    pub breakdown: BreakdownReport<'a>,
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
pub struct UsageReport<'a> {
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
    /// For a line that has nearly everything: its bytes by the library's frame below it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub below: Vec<SiteReport<'a>>,
}

impl<'a> DeviceReport<'a> {
    pub(super) fn of(trace: &'a Trace, device: Device) -> Result<Self> {
        let info = trace.process.devices.get(&device);
        let totals = trace.last.totals(device);
        let seen = trace.process.sees(Layer::Live);
        let case = trace.case()?;
        let failure = Failure::all(&case).into_iter().find(|failure| failure.device == device);
        let sees_driver = trace.process.sees(Layer::Driver);
        let end = Moment::last_of(trace).find(trace, device)?;
        let ledger = &trace.ledger_at(end.position)?;
        let at_end = |shown| {
            UsageReport::of(
                trace,
                LiveSet::in_ledger(&trace.process, ledger, device, end.clone(), None, shown),
            )
        };
        let peak = seen.then(|| PeakReport::of(trace, device)).transpose()?;
        let allocations = ledger.device(device).into_iter().flat_map(DeviceLedger::driver_allocations);
        let by_kind = |ledger: &DeviceLedger| {
            Memory::ALL.into_iter().map(|memory| (memory, ledger.bytes_of(memory))).collect()
        };
        Ok(Self {
            device,
            mark_rows: OnceCell::new(),
            name: info.map(|info| info.name.as_str()),
            total_bytes: info.map(|info| info.total_bytes),
            allocations: seen.then_some(totals.allocations),
            frees: seen.then_some(totals.frees),
            peak,
            last: seen.then(|| at_end(MemoryFilter::Live)),
            other: sees_driver.then(|| at_end(MemoryFilter::Other)),
            pinned: sees_driver.then(|| at_end(MemoryFilter::Pinned)),
            imported: sees_driver
                .then(|| allocations.filter(|block| block.memory == Memory::Imported).count()),
            driver_bytes: ledger.device(device).filter(|_| trace.process.has_driver_totals()).map(by_kind),
            memory: trace.process.sums.get(&device).copied().unwrap_or(MarkBook::sum(
                &trace.process,
                ledger,
                device,
                None,
            )),
            survivors: seen.then(|| HoldingReport::list(&case, case.survivors(ledger, device))),
            holders: ScanReport::of(&case, device),
            out_of_memory: failure.map(|failure| FailureReport::of(&case, failure)),
        })
    }
}

impl<'a> PeakReport<'a> {
    fn of(trace: &'a Trace, device: Device) -> Result<Self> {
        let case = trace.case()?;
        let place = Moment::Peak.find(trace, device)?;
        let ledger = trace.ledger_at(place.position)?;
        let live_set = LiveSet::in_ledger(&trace.process, &ledger, device, place, None, MemoryFilter::Live);
        Ok(Self {
            usage: UsageReport::of(trace, live_set),
            reserved_bytes: ledger.totals(device).reserved,
            work: case.latest_work(&ledger, device).map(|work| WorkReport::of(case.process, work)),
            breakdown: BreakdownReport::of(&case, case.breakdown(&ledger, device), None),
        })
    }
}

impl DeviceReport<'_> {
    /// Of the survivors, what only dead cycles hold.
    pub fn garbage_bytes(&self) -> u64 {
        let garbage = self.survivors.iter().flatten().filter(|row| row.freed_by_gc_collect);
        garbage.fold(0, |sum, row| sum.saturating_add(row.bytes))
    }
}

impl<'a> ScanReport<'a> {
    fn of(case: &Case<'a>, device: Device) -> Option<Self> {
        let scan = case.survey.scans.iter().max_by_key(|scan| scan.held_bytes(device))?;
        let live = case.holdings(scan, device, |_| true);
        let marks = case.marks.iter().chain(&case.survey.loop_marks);
        let before = marks.filter(|mark| mark.position < scan.position).max_by_key(|mark| mark.position);
        (!live.is_empty()).then(|| Self {
            after: before.map(ToString::to_string),
            live_bytes: live.iter().fold(0, |sum, row| sum.saturating_add(row.bytes)),
            live: HoldingReport::list(case, live),
        })
    }

    pub fn when(&self) -> String {
        self.after.as_ref().map_or("before any mark".into(), |mark| format!("after {mark}"))
    }
}

impl<'a> UsageReport<'a> {
    fn of(trace: &'a Trace, LiveSet { at, usage, .. }: LiveSet) -> Self {
        let stacks = &trace.process.stacks;
        let row = |found: SiteUse| SiteReport {
            site: found.site.map(|site| stacks.frame(site).into()),
            bytes: found.bytes,
            blocks: found.blocks,
            below: Vec::new(),
        };
        let mut sites = Vec::from_iter(usage.sites(stacks).into_iter().take(MOST_SITES).map(row));
        if let Some((largest, (_, below))) = sites.first_mut().zip(usage.below_dominant_site(stacks)) {
            largest.below = below.into_iter().take(MOST_SITES).map(row).collect();
        }
        Self { at, live_bytes: usage.bytes(), sites }
    }
}
