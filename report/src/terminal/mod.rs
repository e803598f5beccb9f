//! The report as text.

mod account;
pub mod findings;

use super::account::Account;
use super::findings::HoldingReport;
use super::mark_table;
use super::model::{CacheReport, DeviceReport, FailureReport, ProcessReport, Report, UsageReport};
use super::summary::{by_interest, status, sum};
use super::text::{self, inert, size, size_or_unknown};

const LISTED_PROCESSES: usize = 16;
const SITES: usize = 5;

pub fn render(report: &Report) -> String {
    let mut lines = Vec::new();
    if let Some(dry_run) = &report.dry_run {
        lines.extend(dry_run.text());
        lines.push(String::new());
    }
    lines.push(format!("Verdict: {}", report.verdict.text));
    lines.extend(report.notices.iter().map(|notice| format!("note: {}", inert(notice))));
    let fatal = report.fatal_failure();
    if let Some((process, found)) =
        fatal.and_then(|(process, device)| Some((process, Account::of(process.process, device)?)))
    {
        let whose =
            (report.processes.len() > 1).then(|| format!("\nIn {}:", text::process_name(process.process)));
        lines.push(format!("{}\n{}", whose.unwrap_or_default(), found.headline));
        account::describe(&found, &mut lines);
    }
    findings::list(&report.verdict.findings, report.processes.len() > 1, &mut lines);
    lines.extend((!report.verdict.ignored.is_empty()).then(String::new));
    lines.extend(report.ignored_lines());
    let dismissals = report.verdict.dismissal_lines();
    lines.extend((!dismissals.is_empty()).then(|| "\nDismissed:".into()));
    lines.extend(dismissals.iter().map(|line| format!("  {line}")));
    lines.extend(report.outliers.iter().map(|outlier| format!("\n{}", outlier.sentence())));
    lines.push(String::new());
    let (detailed, others) = by_interest(report);
    for process in detailed {
        describe(process, fatal.map(|(_, device)| device), &mut lines);
        lines.push(String::new());
    }
    for process in others.iter().take(LISTED_PROCESSES) {
        let peak = |device: &DeviceReport| {
            let bytes = size_or_unknown(device.peak.as_ref().map(|peak| peak.usage.live_bytes));
            format!("; peak {bytes} on {}", text::device_name(process.process, device.device))
        };
        lines.push(status(process) + &process.devices.iter().map(peak).collect::<String>());
    }
    if others.len() > LISTED_PROCESSES {
        lines.push(format!("and {} more, which --format json lists", others.len() - LISTED_PROCESSES));
    }
    format!("{}\n", lines.join("\n").trim_end())
}

/// The account of `shown` stands at the top already.
fn describe<'a>(report: &ProcessReport<'a>, shown: Option<&DeviceReport<'a>>, lines: &mut Vec<String>) {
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
        if let Some(found) = Account::of(report.process, device) {
            lines.push(String::new());
            if !shown.is_some_and(|shown| std::ptr::eq(shown, device)) {
                lines.push(format!("  {}", found.headline));
                account::describe(&found, lines);
            }
            account::modules(&found, lines);
            if let Some(peak) = Account::of_other_peak(device) {
                lines.push(format!("\n  {}", peak.headline));
                account::describe(&peak, lines);
            }
            lines.extend(lines.last().is_some_and(|last| !last.is_empty()).then(String::new));
        }
        marks(mark_table::rows(report, device), lines);
        if let Some(found) = &device.out_of_memory {
            failure(found, lines);
        }
        for usage in device.peak.iter().map(|peak| &peak.usage).chain(&device.last) {
            sites("Live", usage, lines);
        }
        for (title, usage) in
            [("Other driver allocations", &device.other), ("Pinned host memory", &device.pinned)]
        {
            if let Some(usage) = usage.as_ref().filter(|usage| usage.live_bytes > 0) {
                sites(title, usage, lines);
            }
        }
        if let Some(scan) = device.holders.as_ref().filter(|_| device.out_of_memory.is_none()) {
            lines.push(format!("\n  Holders {}: {}", scan.when(), size(scan.live_bytes)));
            holders(&scan.live, lines);
        }
        if let garbage @ 1.. = device.garbage_bytes() {
            lines.push(format!("\n  gc.collect() would free {} of what was live at the end", size(garbage)));
        }
        let failure = device.out_of_memory.as_ref().filter(|failure| failure.gaps_matter);
        if let Some(cache) = failure.and_then(|failure| failure.cache.as_ref()) {
            gaps(cache, lines);
        }
    }
}

fn marks(rows: &[mark_table::Row], lines: &mut Vec<String>) {
    let heads = (!rows.is_empty()).then(|| mark_table::HEADS.map(Into::into));
    let width = rows.iter().map(|row| row[0].chars().count()).max().unwrap_or(0).max(12);
    for [mark, live, peak, reserved, driver] in heads.iter().chain(rows) {
        lines
            .push(format!("  {mark:width$}{live:>12}{peak:>12}{reserved:>12}{driver:>12}").trim_end().into());
    }
}

fn failure(failure: &FailureReport, lines: &mut Vec<String>) {
    let site = text::site(failure.site.map(|site| site.frame));
    let request = size(failure.requested_bytes);
    let survived = if failure.fatal { "" } else { "; the job went on" };
    lines.push(format!("\n  Out of memory at {}: no room for {request} at {site}{survived}", failure.at));
    lines.push(format!("  {} was live", size_or_unknown(failure.live_bytes)));
    holders(&failure.live, lines);
}

fn gaps(cache: &CacheReport, lines: &mut Vec<String>) {
    let free = size(cache.free_bytes);
    let largest = size(cache.largest_free_bytes);
    lines.push(format!("\n  At the failure {free} was cached; the largest free piece was {largest}"));
    for segment in cache.pinned_segments.iter().take(SITES) {
        let pin = segment.pinned_by.first().map(|pin| {
            let site = text::site(pin.site.map(|site| site.frame));
            format!(
                ", kept reserved by {} from {site} ({})",
                size(pin.bytes),
                text::shortened(&inert(&pin.held_by), 60)
            )
        });
        lines.push(format!("    {}{}", segment.room(), pin.unwrap_or_default()));
    }
    if cache.deferred_bytes > 0 {
        lines.push(format!(
            "  {} was freed, but could not be reused until another stream caught up",
            size(cache.deferred_bytes)
        ));
    }
}

fn holders(rows: &[HoldingReport], lines: &mut Vec<String>) {
    // Under a Trainer every row has one site, and the library's frame tells them apart.
    let have_one_site = rows
        .iter()
        .take(SITES + 1)
        .all(|row| row.site.map(|site| site.frame) == rows[0].site.map(|site| site.frame));
    let place = |row: &HoldingReport| {
        text::site(row.library_site.filter(|_| have_one_site).or(row.site).map(|site| site.frame))
    };
    let shown = || rows.iter().take(SITES + 1).map(|row| (row, place(row)));
    let width = shown().map(|(_, site)| site.chars().count()).max().unwrap_or(0).min(60);
    for (row, site) in shown() {
        let tensor = row
            .tensor
            .as_ref()
            .filter(|_| row.role.is_none())
            .map_or(String::new(), |tensor| format!("   ({})", inert(tensor)));
        let holder = text::shortened(&inert(&row.held_by), 80);
        lines.push(format!("  {:>11}  {site:width$}  {holder}{tensor}", size(row.bytes)));
    }
}

fn sites(title: &str, usage: &UsageReport, lines: &mut Vec<String>) {
    lines.push(format!("\n  {title} at {}: {}", usage.at, size(usage.live_bytes)));
    let shown = || usage.sites.iter().take(SITES).map(|found| (found, found.site.map(|site| site.frame)));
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
        for inner in found.below.iter().take(SITES) {
            lines.push(format!(
                "  {:>11}    {:>10}  {}",
                "",
                size(inner.bytes),
                text::site(inner.site.map(|site| site.frame))
            ));
        }
    }
}
