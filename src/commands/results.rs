//! What a run leaves when the job has ended: the report, the last flamegraphs, and where they are.

use std::process::ExitCode;

use anyhow::Result;
use gpuleak_analysis::{Axis, Scope, Severity};
use gpuleak_format::{Ending, MarkKind};
use gpuleak_report::account::Account;
use gpuleak_report::flame::Flamegraph;
use gpuleak_report::live_set::{LiveSet, MemoryFilter, file_suffix};
use gpuleak_report::model::{ProcessReport, Report};
use gpuleak_report::timeline::Chart;
use gpuleak_report::{documents, terminal};
use gpuleak_trace::{Moment, Trace, TraceSet};

use crate::cli::Threshold;
use crate::collect::Outcome;
use crate::launch::signals;
use crate::launcher::Ended;
use crate::monitor::Metrics;
use crate::output::{self, ProgressLine, say};
use crate::run_folder::{self, REPORT, RunFolder};
use crate::settings::Settings;

/// Further processes can be drawn with `gpuleak flamegraph`.
const DRAWN_PROCESSES: usize = 8;

/// Delivers the results of a job that gpuleak started, and gives the status to end with.
pub fn conclude(
    folder: &RunFolder,
    ended: Ended,
    (settings, metrics): (Settings, Metrics),
    fail_on: Option<Threshold>,
) -> ExitCode {
    let worst = ended
        .outcome
        .and_then(|outcome| deliver(folder, outcome, &settings, &metrics))
        .unwrap_or_else(|error| {
            say(format!("{error:#}"));
            Severity::Info
        });
    // A job's signal ends gpuleak too, with no destructor run.
    drop(metrics);
    if ended.ending == Ending::Status(0) && fail_on.is_some_and(|threshold| threshold.is_reached_by(worst)) {
        return ExitCode::from(Threshold::STATUS);
    }
    signals::end_as(ended.ending)
}

/// Returns the severity of the worst finding.
pub fn deliver(
    folder: &RunFolder,
    outcome: Outcome,
    settings: &Settings,
    metrics: &Metrics,
) -> Result<Severity> {
    let is_last = folder.leave();
    let untraced = folder.untraced_notices();
    let reports_on_others = is_last && run_folder::has_results(folder.path());
    if outcome.traces.is_empty() && untraced.is_empty() && !reports_on_others {
        folder.give_up();
        say(match outcome {
            Outcome { used_gpu: true, .. } => "no trace could be written",
            Outcome { started_cuda: true, .. } => {
                "the job started CUDA but never used the GPU's memory in a way that gpuleak sees, so there is no trace"
            }
            _ => "as far as gpuleak saw, the job never used the GPU, so there is no trace",
        });
        return Ok(Severity::Info);
    }
    // The last node of a shared folder reports on all of them.
    let (paths, stem) = match is_last {
        true => (vec![folder.path().into()], REPORT.into()),
        false => (outcome.traces.clone(), folder.node_report_stem()),
    };
    folder.remove_interim_files(&stem);
    let set = TraceSet::survey_knowing::<ProgressLine>(&paths, untraced)?;
    let mut report = Report::of(&set, &Scope::Job, &settings.ignore)?;
    report.notices.extend(settings.notices(&set.traces));
    metrics.take_findings_of(&report);
    output::show(&format!("\n{}\n", terminal::render(&report)));
    let worst = report.verdict.worst();
    let fit = report.dry_run.as_ref().map_or(String::new(), |dry_run| format!("{}; ", dry_run.in_short));
    let verdict = fit + &report.verdict.text;
    // A full disk does not change the verdict.
    match write_files(folder, &stem, report, &set.traces, &outcome) {
        Ok(()) => {
            say(format!("{verdict}; traces, flamegraphs and this report are in {}", folder.path().display()))
        }
        Err(error) => say(format!("{error:#}")),
    }
    Ok(worst)
}

fn write_files(
    folder: &RunFolder,
    stem: &str,
    report: Report,
    traces: &[Trace],
    outcome: &Outcome,
) -> Result<()> {
    let write = |extension: &str, text: String| folder.write(stem, extension, text.as_bytes()).map(drop);
    let report = documents::render_each(report, traces, write)?;
    let is_drawn =
        |found: &&ProcessReport| found.process.is_seen() && outcome.traces.contains(&found.source.path);
    for process in report.processes.iter().filter(is_drawn).take(DRAWN_PROCESSES) {
        let one_of_many = traces.len() > 1 || stem != REPORT;
        draw_timelines(folder, process, one_of_many)?;
        draw_flamegraphs(folder, process.source, one_of_many, outcome)?;
    }
    Ok(())
}

fn draw_timelines(folder: &RunFolder, report: &ProcessReport, one_of_many: bool) -> Result<()> {
    for device in &report.devices {
        let account = Account::of(report.process, device);
        let suffix = file_suffix(report.process, device.device, one_of_many);
        for (stem, axis) in [("timeline", Axis::Events), ("timeline-by-time", Axis::Time)] {
            let chart = Chart {
                case: report.source.case()?,
                device: device.device,
                timeline: &report.source.timeline(device.device, axis)?,
                iteration: None,
                account: account.as_ref(),
            };
            folder.write(&format!("{stem}{suffix}"), "svg", chart.svg().as_bytes())?;
        }
    }
    Ok(())
}

fn draw_flamegraphs(folder: &RunFolder, trace: &Trace, one_of_many: bool, outcome: &Outcome) -> Result<()> {
    // The last failure may be the fatal one, even if there were too many before it to draw each.
    let failure = trace.marks_of(MarkKind::Oom).next_back().and_then(|mark| {
        let drawn = outcome.drawn_failures.contains(&(trace.process.identity.pid, mark.index));
        mark.request.filter(|_| !drawn).map(|request| (request.device, Moment::Mark(MarkKind::Oom, None)))
    });
    let usual = trace
        .devices()
        .into_iter()
        .flat_map(|device| [(device, Moment::Peak), (device, Moment::last_of(trace))]);
    for (device, moment) in usual.chain(failure) {
        let live_set = LiveSet::in_trace(trace, device, moment, None, MemoryFilter::All)?;
        folder.write(&live_set.file_stem(one_of_many), "svg", &Flamegraph::of(&live_set).svg()?)?;
    }
    Ok(())
}
