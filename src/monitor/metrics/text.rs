//! The metrics in Prometheus's text format. A figure that is unknown has no series.

use std::collections::BTreeMap;

use anyhow::Result;
use gpuleak_analysis::Severity;
use gpuleak_format::Ending;
use gpuleak_report::text::{inert, shortened};
use prometheus::{GaugeVec, Opts, Registry, TextEncoder};

use crate::collect::DeviceStatus;
use crate::monitor::findings::{FindingSummary, Share};

const LONGEST_LABEL: usize = 200;

/// A name without its prefix, and what it means.
type Metric = (&'static str, &'static str);

const RUNNING: Metric = ("running", "1 while gpuleak traces the job, and 0 afterwards.");
const LIVE: Metric = ("live_bytes", "What torch.cuda.memory_allocated() gives, split by role.");
const PEAK: Metric = ("peak_live_bytes", "The most that has been live.");
const RESERVED: Metric = ("reserved_bytes", "What torch.cuda.memory_reserved() gives: live and cached.");
const CACHED: Metric = ("cached_bytes", "Reserved by PyTorch, and not live.");
const UNMAPPED: Metric =
    ("unmapped_bytes", "Reserved by PyTorch, but given back to the driver by other code.");
const OTHER: Metric = ("other_bytes", "Taken from the CUDA driver outside PyTorch's allocator.");
const PINNED: Metric = ("pinned_bytes", "Pinned host memory.");
const USED: Metric = ("used_bytes", "What nvidia-smi shows for the process.");
const CAPACITY: Metric = ("capacity_bytes", "The GPU's memory.");
const LOST: Metric = ("lost_events", "Events of the process that the trace lacks.");
const GROWTH: Metric =
    ("growth_bytes_per_second", "How fast the leaks among the findings have grown lately.");
const UNTIL_FULL: Metric =
    ("seconds_until_full", "When that growth will have filled the GPU, at the latest.");
const FINDINGS: Metric = ("findings", "How many findings are established.");
const FINDING_BYTES: Metric = ("finding_bytes", "What fixing a finding would free.");

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    /// The process holds nothing any more.
    Ended,
    /// It goes on untraced.
    Detached,
}

impl Phase {
    fn of(device: &DeviceStatus) -> Self {
        match device.ending {
            None => Self::Running,
            Some(Ending::Detached | Ending::Outlived) => Self::Detached,
            Some(_) => Self::Ended,
        }
    }
}

type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
struct Gauges {
    registry: Registry,
    by_name: BTreeMap<&'static str, GaugeVec>,
}

impl Gauges {
    /// Values with equal labels add up.
    fn add(&mut self, (name, help): Metric, labels: &Labels, value: f64) -> Result<()> {
        let (names, values): (Vec<_>, Vec<_>) =
            labels.iter().map(|(name, value)| (*name, value.as_str())).unzip();
        if !self.by_name.contains_key(name) {
            let gauges = GaugeVec::new(Opts::new(name, help).namespace("gpuleak"), &names)?;
            self.registry.register(Box::new(gauges.clone()))?;
            self.by_name.insert(name, gauges);
        }
        self.by_name[name].get_metric_with_label_values(&values)?.add(value);
        Ok(())
    }
}

/// `findings` is `None` if no report has been made yet.
pub fn render(
    devices: &[DeviceStatus],
    findings: Option<&[FindingSummary]>,
    is_running: bool,
) -> Result<String> {
    let mut gauges = Gauges::default();
    gauges.add(RUNNING, &Labels::new(), f64::from(is_running))?;
    for device in devices {
        let labels = vec![
            ("rank", device.rank.unwrap_or(0).to_string()),
            ("pid", device.pid.to_string()),
            ("cuda_device", device.sum.device.to_string()),
            // DCGM's exporter spells it so.
            ("UUID", label(device.card.as_ref().and_then(|card| card.uuid.as_deref()).unwrap_or_default())),
        ];
        let phase = Phase::of(device);
        add_history(&mut gauges, &labels, device)?;
        if phase != Phase::Detached {
            add_memory(&mut gauges, &labels, device, phase)?;
        }
        if let Some(findings) = findings {
            add_findings(&mut gauges, &labels, device, findings, phase)?;
        }
    }
    Ok(TextEncoder::new().encode_to_string(&gauges.registry.gather())?)
}

/// For text from the traced program. The encoder escapes quotes and backslashes.
fn label(text: &str) -> String {
    shortened(&inert(text), LONGEST_LABEL)
}

fn with(labels: &Labels, more: &[(&'static str, &str)]) -> Labels {
    labels.iter().cloned().chain(more.iter().map(|&(name, value)| (name, label(value)))).collect()
}

/// What still holds when the process has ended.
fn add_history(gauges: &mut Gauges, labels: &Labels, device: &DeviceStatus) -> Result<()> {
    if let Some(card) = &device.card {
        gauges.add(CAPACITY, &with(labels, &[("name", &card.name)]), card.total_bytes as f64)?;
    }
    if device.sum.live_bytes.is_some() {
        gauges.add(PEAK, labels, device.peak_live_bytes as f64)?;
    }
    gauges.add(LOST, labels, device.lost_events as f64)
}

fn add_memory(gauges: &mut Gauges, labels: &Labels, device: &DeviceStatus, phase: Phase) -> Result<()> {
    let held = |bytes: u64| if phase == Phase::Ended { 0.0 } else { bytes as f64 };
    for (role, bytes) in device.roles.iter().flat_map(|roles| roles.iter()) {
        gauges.add(LIVE, &with(labels, &[("role", role.key())]), held(bytes))?;
    }
    let sum = device.sum;
    for (metric, bytes) in [
        (RESERVED, sum.live_bytes.zip(sum.cached_bytes).map(|(live, cached)| live + cached)),
        (CACHED, sum.cached_bytes),
        (UNMAPPED, sum.other_driver_bytes.map(|_| sum.unmapped_bytes)),
        (OTHER, sum.other_driver_bytes),
        (PINNED, sum.pinned_bytes),
        (USED, sum.used_bytes),
    ] {
        if let Some(bytes) = bytes {
            gauges.add(metric, labels, held(bytes))?;
        }
    }
    Ok(())
}

fn add_findings(
    gauges: &mut Gauges,
    labels: &Labels,
    device: &DeviceStatus,
    findings: &[FindingSummary],
    phase: Phase,
) -> Result<()> {
    for severity in [Severity::Leak, Severity::Waste] {
        gauges.add(FINDINGS, &with(labels, &[("severity", severity.name())]), 0.0)?;
    }
    let is_here = |share: &&Share| (share.pid, share.device) == (device.pid, device.sum.device);
    let mut growth = 0.0;
    let mut room = None;
    for finding in findings {
        let Some(share) = finding.shares.iter().find(is_here) else { continue };
        let labels = with(labels, &[("severity", finding.severity().name())]);
        gauges.add(FINDINGS, &labels, 1.0)?;
        let holder = finding.holder.as_deref().unwrap_or_default();
        let labels = with(&labels, &[("kind", &finding.kind), ("site", &finding.site), ("holder", holder)]);
        gauges.add(FINDING_BYTES, &labels, share.bytes as f64)?;
        growth += share.bytes_per_second.filter(|_| !finding.is_on_host).unwrap_or(0.0);
        room = room.or(share.room_bytes);
    }
    match phase {
        Phase::Running => gauges.add(GROWTH, labels, growth)?,
        Phase::Ended => return gauges.add(GROWTH, labels, 0.0),
        Phase::Detached => return Ok(()),
    }
    match room.filter(|_| growth > 0.0) {
        Some(room) => gauges.add(UNTIL_FULL, labels, room / growth),
        None => Ok(()),
    }
}
