//! The report as text.

use gpuleak_analysis::Process;
use gpuleak_format::{Device, Ending, MarkKind};
use nix::sys::signal::Signal;

use super::findings::{FailureReport, HoldingReport};
use super::report::{DeviceReport, Holdings, MarkDevice, MarkReport, ProcessReport, Report};
use super::text::{self, count, inert, size, size_or_unknown};
use super::verdict;

/// Of more processes than this, half as many are described, and the others get a line each.
const DETAILED_PROCESSES: usize = 4;
const LISTED_PROCESSES: usize = 16;
const ROWS_AT_EACH_END: usize = 6;
const SITES: usize = 5;
pub const MARK_HEADS: [&str; 5] = ["mark", "live", "peak", "reserved", "driver"];

pub fn render(report: &Report) -> String {
    let mut lines = vec![format!("Verdict: {}", report.verdict)];
    verdict::findings(&report.findings, report.processes.len() > 1, &mut lines);
    lines.extend(report.outliers.iter().map(|outlier| format!("\n{}", outlier.sentence())));
    lines.push(String::new());
    let (detailed, others) = by_interest(report);
    for process in detailed {
        describe(process, &mut lines);
        lines.push(String::new());
    }
    for process in others.iter().take(LISTED_PROCESSES) {
        let peak = |device: &DeviceReport| {
            let bytes = size_or_unknown(device.peak.as_ref().map(|peak| peak.live_bytes));
            format!("; peak {bytes} on {}", text::device_name(process.process, device.device))
        };
        lines.push(status(process) + &process.devices.iter().map(peak).collect::<String>());
    }
    if others.len() > LISTED_PROCESSES {
        lines.push(format!("and {} more, which --format json lists", others.len() - LISTED_PROCESSES));
    }
    format!("{}\n", lines.join("\n").trim_end())
}

/// Those to describe and the others. Where not all can be, those with the worst findings come first.
pub fn by_interest<'a, 'b>(
    report: &'b Report<'a>,
) -> (Vec<&'b ProcessReport<'a>>, Vec<&'b ProcessReport<'a>>) {
    let mut processes = Vec::from_iter(&report.processes);
    if processes.len() <= DETAILED_PROCESSES {
        return (processes, Vec::new());
    }
    processes
        .sort_by_cached_key(|found| (report.worst_finding_in(found.process), found.process.lost_events == 0));
    let others = processes.split_off(DETAILED_PROCESSES / 2);
    (processes, others)
}

pub fn ending(process: &Process) -> String {
    match process.ending {
        _ if process.is_imported => "read".into(),
        Some(Ending::Status(status)) => format!("ended with status {status}"),
        Some(Ending::Signal(number)) => {
            format!(
                "killed by {}",
                Signal::try_from(number).map_or(format!("signal {number}"), |signal| signal.to_string())
            )
        }
        Some(Ending::Gone) => "ended".into(),
        Some(Ending::Outlived) => "still running when the job ended".into(),
        Some(Ending::Detached) => "left running".into(),
        Some(Ending::Tracked { raised }) => {
            format!("tracked to {}", if raised { "an exception" } else { "the end of the block" })
        }
        None => "end not recorded".into(),
    }
}

pub fn status(report: &ProcessReport) -> String {
    let (process, ending) = (report.process, ending(report.process));
    if process.is_imported {
        return format!("{}: {}", text::process_name(process), count(report.events, "event"));
    }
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
        lines.extend(sum(report.process, device).iter().map(|line| format!("  {}", inert(line))));
        mark_table(&report.marks, device.device, lines);
        device.out_of_memory.iter().for_each(|found| failure(found, lines));
        device.peak.iter().chain(&device.last).for_each(|holdings| sites("Live", holdings, lines));
        for (title, holdings) in
            [("Other driver allocations", &device.other), ("Pinned host memory", &device.pinned)]
        {
            holdings
                .iter()
                .filter(|holdings| holdings.live_bytes > 0)
                .for_each(|holdings| sites(title, holdings, lines));
        }
        if let Some(scan) = device.holders.as_ref().filter(|_| device.out_of_memory.is_none()) {
            lines.push(format!("\n  Holders {}: {}", scan.when(), size(scan.live_bytes)));
            holders(&scan.live, lines);
        }
    }
}

/// Where the figure in `nvidia-smi` comes from.
pub fn sum(process: &Process, device: &DeviceReport) -> Vec<String> {
    let sum = device.memory;
    let [live, cached, other, rest, used] =
        [sum.live_bytes, sum.cached_bytes, sum.other_driver_bytes, sum.unattributed_bytes, sum.used_bytes]
            .map(size_or_unknown);
    let mut lines =
        vec![format!("live {live} + cached {cached} + other {other} + unattributed {rest} = used {used}")];
    if sum.used_bytes.is_none() {
        let reason = process.unmeasured.as_deref().unwrap_or("NVML gave no reading while the process ran");
        lines.push(format!("used is unknown: {reason}"));
    }
    if let Some(managed @ 1..) = sum.managed_bytes {
        lines.push(format!(
            "{} of managed memory count as unattributed while they are on the device",
            size(managed)
        ));
    }
    if let Some(imported @ 1..) = device.imported {
        lines.push(format!(
            "it has mapped {}, which other processes own",
            count(imported as u64, "allocation")
        ));
    }
    lines
}

fn on<'a>(mark: &'a MarkReport, device: Device) -> Option<&'a MarkDevice> {
    mark.devices.iter().find(|found| found.figures.device == device)
}

/// The marks that say most: few steps and turns, and none where there are longer iterations.
pub fn mark_rows(marks: &[MarkReport], device: Device) -> Vec<[String; 5]> {
    let last_of = |kind| marks.iter().rfind(|row| row.mark.kind == kind).map_or(0, |row| row.mark.index);
    let has_iterations = last_of(MarkKind::Fabric).max(last_of(MarkKind::Epoch)) > 1;
    let (last_step, last_turn) = (last_of(MarkKind::Step), last_of(MarkKind::Loop));
    let fine = if last_step == 0 || (1..last_step).contains(&last_turn) {
        (MarkKind::Loop, last_turn)
    } else {
        (MarkKind::Step, last_step)
    };
    let shown = marks.iter().filter(|row| match row.mark.kind {
        kind @ (MarkKind::Step | MarkKind::Loop) => {
            !has_iterations
                && kind == fine.0
                && (row.mark.index.is_power_of_two() || row.mark.index == fine.1)
        }
        kind => kind != MarkKind::Load,
    });
    let mut rows: Vec<_> = shown
        .filter_map(|shown| {
            let found = Some(on(shown, device)?.figures)
                .filter(|found| found.live_bytes.or(found.driver_bytes).is_some())?;
            let [live, peak, reserved, driver] =
                [found.live_bytes, found.peak_live_bytes, found.reserved_bytes, found.driver_bytes]
                    .map(size_or_unknown);
            Some([text::mark_name(shown.mark), live, peak, reserved, driver])
        })
        .collect();
    if rows.len() > 2 * ROWS_AT_EACH_END + 1 {
        rows.splice(
            ROWS_AT_EACH_END..rows.len() - ROWS_AT_EACH_END,
            [["...", "", "", "", ""].map(Into::into)],
        );
    }
    rows
}

fn mark_table(marks: &[MarkReport], device: Device, lines: &mut Vec<String>) {
    let rows = mark_rows(marks, device);
    let heads = (!rows.is_empty()).then(|| MARK_HEADS.map(Into::into));
    let width = rows.iter().map(|row| row[0].chars().count()).max().unwrap_or(0).max(12);
    for [mark, live, peak, reserved, driver] in heads.into_iter().chain(rows) {
        lines
            .push(format!("  {mark:width$}{live:>12}{peak:>12}{reserved:>12}{driver:>12}").trim_end().into());
    }
}

fn failure(failure: &FailureReport, lines: &mut Vec<String>) {
    let (site, request) = (text::site(failure.site.map(|site| site.frame)), size(failure.requested_bytes));
    let survived = if failure.fatal { "" } else { "; the job went on" };
    lines.push(format!("\n  Out of memory at {}: no room for {request} at {site}{survived}", failure.at));
    lines.push(format!("  {} was live", size_or_unknown(failure.live_bytes)));
    holders(&failure.live, lines);
    let Some(cache) = &failure.cache else { return };
    let (free, largest) = (size(cache.free_bytes), size(cache.largest_free_bytes));
    lines.push(format!("  {free} was cached; the largest free piece was {largest}"));
    for segment in cache.pinned_segments.iter().take(SITES) {
        let pin = segment.pinned_by.first().map(|pin| {
            let site = text::site(pin.site.map(|site| site.frame));
            format!(
                ", pinned by {} from {site} ({})",
                size(pin.bytes),
                text::shortened(&inert(&pin.keeper), 60)
            )
        });
        lines.push(format!("    {}{}", segment.room(), pin.unwrap_or_default()));
    }
    if cache.deferred_bytes > 0 {
        lines.push(format!("  {} was freed, and waited for another stream", size(cache.deferred_bytes)));
    }
}

fn holders(rows: &[HoldingReport], lines: &mut Vec<String>) {
    let shown = || rows.iter().take(SITES + 1).map(|row| (row, text::site(row.site.map(|site| site.frame))));
    let width = shown().map(|(_, site)| site.chars().count()).max().unwrap_or(0).min(60);
    for (row, site) in shown() {
        lines.push(format!(
            "  {:>11}  {site:width$}  {}",
            size(row.bytes),
            text::shortened(&inert(&row.keeper), 80)
        ));
    }
}

fn sites(title: &str, holdings: &Holdings, lines: &mut Vec<String>) {
    lines.push(format!("\n  {title} at {}: {}", holdings.at, size(holdings.live_bytes)));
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
