//! The part of the page that shows memory over time, for the devices that matter most.

use anyhow::Result;
use gpuleak_format::Device;
use gpuleak_trace::Trace;
use serde_json::Value;

use super::{charts, moments};
use crate::model::Report;
use crate::privacy::Privacy;

/// Devices that can be explored, and the bytes of data that they share.
const MOST_TARGETS: usize = 8;
const DATA_BYTES: usize = 3_000_000;
const ITERATION_CHART_BYTES: usize = 1_000_000;

pub struct Explorer {
    /// For each device: the run by event, the run by time, and single iterations, as SVGs.
    pub charts: Vec<Vec<String>>,
    /// JSON for the page's script, which can stand inside a script element.
    pub data: String,
}

pub fn of(report: &Report, traces: &[Trace], privacy: &Privacy) -> Result<Explorer> {
    let targets = targets(report, traces);
    let mut charts = Vec::new();
    let mut data = Vec::new();
    for &(trace, device) in &targets {
        let failed = died_of_memory(report, trace, device);
        let mut described = moments::of(trace, device, failed, DATA_BYTES / targets.len())?;
        let drawn = charts::of(trace, device, ITERATION_CHART_BYTES / targets.len())?;
        described["iterations"] = drawn.iterations;
        data.push(described);
        charts.push(drawn.svgs);
    }
    let mut data = Value::Array(data);
    scrub(&mut data, privacy);
    // Inside a script element, only "<" can end the text.
    Ok(Explorer { charts, data: data.to_string().replace('<', "\\u003c") })
}

/// Those with the worst findings first.
fn targets<'a>(report: &Report, traces: &'a [Trace]) -> Vec<(&'a Trace, Device)> {
    let seen = traces.iter().filter(|trace| trace.process.is_seen());
    let mut targets: Vec<_> =
        seen.flat_map(|trace| trace.devices().into_iter().map(move |device| (trace, device))).collect();
    targets.sort_by_key(|(trace, device)| {
        let mut findings = report.verdict.findings.iter();
        findings
            .position(|found| std::ptr::eq(found.process, &trace.process) && found.device == *device)
            .unwrap_or(usize::MAX)
    });
    targets.truncate(MOST_TARGETS);
    targets
}

fn died_of_memory(report: &Report, trace: &Trace, device: Device) -> bool {
    let process = report.processes.iter().filter(|found| std::ptr::eq(found.source, trace));
    let devices = process.flat_map(|found| &found.devices).filter(|found| found.device == device);
    devices.filter_map(|found| found.out_of_memory.as_ref()).any(|failure| failure.fatal)
}

fn scrub(value: &mut Value, privacy: &Privacy) {
    match value {
        Value::String(text) => *text = privacy.scrubbed(text),
        Value::Array(items) => {
            for item in items {
                scrub(item, privacy);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                scrub(field, privacy);
            }
        }
        _ => {}
    }
}
