//! The report as text.

use gpuleak_format::{Device, Ending, MarkKind};
use nix::sys::signal::Signal;

use super::report::{DeviceReport, Holdings, MarkDevice, MarkReport, ProcessReport, Report};
use super::text::{self, count, inert, size, size_or_unknown};

/// Further processes get a line each.
const DETAILED_PROCESSES: usize = 4;
const LISTED_PROCESSES: usize = 32;
const ROWS_AT_EACH_END: usize = 6;
const SITES: usize = 5;

pub fn render(report: &Report) -> String {
    let mut lines = Vec::new();
    for process in report.processes.iter().take(DETAILED_PROCESSES) {
        describe(process, &mut lines);
        lines.push(String::new());
    }
    for process in report.processes.iter().take(LISTED_PROCESSES).skip(DETAILED_PROCESSES) {
        let peak = |device: &DeviceReport| {
            let bytes = size_or_unknown(device.peak.as_ref().map(|peak| peak.live_bytes));
            format!("; peak {bytes} on {}", text::device_name(process.process, device.device))
        };
        lines.push(status(process) + &process.devices.iter().map(peak).collect::<String>());
    }
    if report.processes.len() > LISTED_PROCESSES {
        lines.push(format!(
            "and {} more, which --format json lists",
            report.processes.len() - LISTED_PROCESSES
        ));
    }
    format!("{}\n", lines.join("\n").trim_end())
}

fn status(report: &ProcessReport) -> String {
    let process = report.process;
    let ending = match process.ending {
        Some(Ending::Status(status)) => format!("ended with status {status}"),
        Some(Ending::Signal(number)) => {
            format!(
                "killed by {}",
                Signal::try_from(number).map_or(format!("signal {number}"), |signal| signal.to_string())
            )
        }
        Some(Ending::Gone) => "ended".into(),
        Some(Ending::Outlived) => "still running when the job ended".into(),
        None => "end not recorded".into(),
    };
    let faults = match (process.lost_events, process.ledger_mismatches) {
        (0, 0) => "none lost".into(),
        (lost, mismatches) => {
            format!("{} lost, ledger corrected {}", text::grouped(lost), count(mismatches, "time"))
        }
    };
    format!("{}: {ending}; {}, {faults}", text::process_name(process), count(report.events, "event"))
}

fn describe(report: &ProcessReport, lines: &mut Vec<String>) {
    lines.push(format!(
        "Report for {}",
        text::shortened(&text::command(&report.process.identity.command), 100)
    ));
    lines.push(status(report));
    lines.extend(report.notices.iter().map(|notice| format!("note: {}", inert(notice))));
    for device in &report.devices {
        let card = device.name.map_or(String::new(), |name| {
            format!(": {}, {}", inert(name), size_or_unknown(device.total_bytes))
        });
        lines.push(format!("\n{}{card}", text::device_name(report.process, device.device)));
        mark_table(&report.marks, device.device, lines);
        failure(&report.marks, device.device, lines);
        device.peak.iter().chain(&device.last).for_each(|holdings| sites(holdings, lines));
    }
}

fn on<'a>(mark: &'a MarkReport, device: Device) -> Option<&'a MarkDevice> {
    mark.devices.iter().find(|found| found.figures.device == device)
}

fn mark_table(marks: &[MarkReport], device: Device, lines: &mut Vec<String>) {
    let last_of = |kind| marks.iter().rfind(|row| row.mark.kind == kind).map_or(0, |row| row.mark.index);
    let has_iterations = last_of(MarkKind::Fabric).max(last_of(MarkKind::Epoch)) > 1;
    let last_step = last_of(MarkKind::Step);
    let shown = marks.iter().filter(|row| match row.mark.kind {
        MarkKind::Step => {
            !has_iterations && (row.mark.index.is_power_of_two() || row.mark.index == last_step)
        }
        kind => kind != MarkKind::Load,
    });
    let row = |cells: [&str; 5]| {
        format!("  {:12}{:>12}{:>12}{:>12}{:>12}", cells[0], cells[1], cells[2], cells[3], cells[4])
    };
    let mut rows: Vec<_> = shown
        .filter_map(|shown| {
            let found = on(shown, device)?.figures;
            let sizes = [found.live_bytes, found.peak_live_bytes, found.reserved_bytes, found.driver_bytes]
                .map(size_or_unknown);
            Some(row([&shown.mark.to_string(), &sizes[0], &sizes[1], &sizes[2], &sizes[3]]))
        })
        .collect();
    if rows.len() > 2 * ROWS_AT_EACH_END + 1 {
        rows.splice(ROWS_AT_EACH_END..rows.len() - ROWS_AT_EACH_END, ["  ...".into()]);
    }
    if !rows.is_empty() {
        lines.push(row(["mark", "live", "peak", "reserved", "driver"]));
        lines.extend(rows);
    }
}

fn failure(marks: &[MarkReport], device: Device, lines: &mut Vec<String>) {
    let mut failures = marks
        .iter()
        .filter_map(|row| Some((row, row.mark.request.filter(|request| request.device == device)?)));
    let Some((row, request)) = failures.next_back() else { return };
    let site = text::site(row.site.map(|site| site.frame));
    lines.push(format!("\n  Out of memory at {}: no room for {} at {site}", row.mark, size(request.bytes)));
    if let Some(segments) = on(row, device).and_then(|found| found.segments) {
        let (free, largest) = (size(segments.free_bytes), size(segments.largest_free_bytes));
        lines.push(format!(
            "  {free} was free in {}; the largest piece was {largest}",
            count(segments.count, "segment")
        ));
    }
}

fn sites(holdings: &Holdings, lines: &mut Vec<String>) {
    lines.push(format!("\n  Live at {}: {}", holdings.at, size(holdings.live_bytes)));
    let shown = || holdings.sites.iter().take(SITES).map(|found| (found, found.site.map(|site| site.frame)));
    let width = shown().map(|(_, frame)| text::site(frame).chars().count()).max().unwrap_or(0).min(60);
    for (found, frame) in shown() {
        let source =
            frame.and_then(|frame| frame.source.as_deref()).map(|source| text::shortened(&inert(source), 48));
        let line = format!(
            "  {:>11}  {:width$}  {}",
            size(found.bytes),
            text::site(frame),
            source.unwrap_or_default()
        );
        lines.push(line.trim_end().into());
    }
}
