//! `gpuleak diff`.

use std::borrow::Cow;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use gpuleak_analysis::{Comparison, Finding, Run, Scope, Severity};
use gpuleak_format::Layer;
use gpuleak_report::budget::{self, Increase, Peak};
use gpuleak_report::diff::{Diff, Side, point_name, stage_name};
use gpuleak_report::findings::FindingReport;
use gpuleak_report::flame::Flamegraph;
use gpuleak_report::live_set::{LiveSet, MemoryFilter};
use gpuleak_report::notices::{self, notices};
use gpuleak_trace::{NamedPosition, Trace, TraceSet};

use super::choice::{choose_device, choose_process};
use crate::cli::{DiffArguments, PlainFormat, Threshold};
use crate::output::{ProgressLine, check_output, check_svg_name, print, say, write_file};
use crate::settings::Settings;

pub fn diff(arguments: &DiffArguments) -> Result<ExitCode> {
    if let Some(output) = &arguments.output {
        check_svg_name(output)?;
        check_output(output, [arguments.good.as_path(), &arguments.bad])?;
    }
    let settings = Settings::load(&[], &[])?;
    let sets = [open(&arguments.good, arguments)?, open(&arguments.bad, arguments)?];
    let choose = |side: usize| choose_process(&sets[side].traces, arguments.rank, None);
    let traces = [choose(0)?, choose(1)?];
    let runs = [run(traces[0], arguments)?, run(traces[1], arguments)?];
    let comparison = Comparison::of(runs, |side, position| {
        traces[side]
            .is_whole_at(position)
            .then(|| traces[side].ledger_at(position).map(Cow::into_owned))
            .transpose()
    })?;

    let sides = [0, 1].map(|side| {
        let process = &traces[side].process;
        let device = runs[side].device;
        let pid = process.identity.pid;
        let command = &process.identity.command;
        let notices = [notices(traces[side]), sets[side].notices()].concat();
        Side { process, pid, device, simulated: process.simulated(), command, notices }
    });
    let of_bad = runs[1].case.accounts(&Scope::Job).findings;
    let mut findings = new_findings(runs, &of_bad, &comparison);
    traces[1].assess(runs[1].device, findings.iter_mut(), &of_bad, sets[1].rank_count())?;
    let findings = findings.into_iter().map(|found| FindingReport::of(&traces[1].process, found));
    let diff = Diff::new(sides, &comparison, findings.collect(), &settings.ignore);
    print(&match arguments.format {
        PlainFormat::Text => diff.text(),
        PlainFormat::Json => diff.json()?,
        PlainFormat::Markdown => diff.markdown(),
    })?;

    if let Some(output) = &arguments.output {
        let point = comparison
            .point_of_most_excess()
            .context("the runs have no moment that can be compared, so there is no flamegraph to draw")?;
        let live_set = |side: usize| -> Result<LiveSet> {
            let at = NamedPosition { name: stage_name(point.stages[side]), position: point.positions[side] };
            let device = runs[side].device;
            Ok(LiveSet::in_ledger(
                &traces[side].process,
                traces[side].ledger_at(at.position)?.as_ref(),
                device,
                at,
                None,
                MemoryFilter::Live,
            ))
        };
        write_file(output, &Flamegraph::against(&live_set(1)?, &live_set(0)?, "the good run").svg()?)?;
        say(format!("wrote {}: both runs at {}", output.display(), point_name(point)));
    }
    let breaches = arguments.max_increase.map(|increase| breaches(&sets, increase, arguments)).transpose()?;
    for breach in breaches.iter().flatten() {
        say(breach);
    }
    Ok(ExitCode::from(if breaches.is_some_and(|breaches| !breaches.is_empty()) {
        Threshold::STATUS
    } else {
        0
    }))
}

/// In every rank and on every device, unless the user has chosen one.
fn breaches(sets: &[TraceSet; 2], increase: Increase, arguments: &DiffArguments) -> Result<Vec<String>> {
    let good = Peak::all(&sets[0]).context("--max-increase: in the good run")?;
    let mut bad = Peak::all(&sets[1]).context("--max-increase: in the bad run")?;
    bad.retain(|peak| {
        arguments.rank.is_none_or(|rank| peak.trace.rank == Some(rank))
            && arguments.device.is_none_or(|device| peak.device == device)
    });
    budget::above_increase(&good, &bad, increase).context("--max-increase")
}

fn open(path: &Path, arguments: &DiffArguments) -> Result<TraceSet> {
    let set = TraceSet::open::<ProgressLine>(&[path.into()])?;
    if let Some(output) = &arguments.output {
        check_output(output, set.paths())?;
    }
    for notice in set.notices() {
        say(format!("note on {}: {notice}", path.display()));
    }
    Ok(set)
}

fn run<'a>(trace: &'a Trace, arguments: &DiffArguments) -> Result<Run<'a>> {
    if let Some(reason) = notices::blindness(&trace.process, Layer::Live) {
        bail!("{}: the trace has no blocks to compare: {reason}", trace.path.display());
    }
    let device = choose_device(trace, arguments.device).with_context(|| trace.path.display().to_string())?;
    Ok(Run { case: trace.case()?, device })
}

fn new_findings([good, bad]: [Run; 2], of_bad: &[Finding], comparison: &Comparison) -> Vec<Finding> {
    let key = |run: Run, found: &Finding| {
        let site = found.site().map(|site| run.case.process.stacks.frame(site));
        (found.kind, found.severity, site.map(|site| (site.function.clone(), site.source.clone())))
    };
    let known: Vec<_> =
        good.case.accounts(&Scope::Job).findings.iter().map(|found| key(good, found)).collect();
    let mut found = of_bad.to_vec();
    found.retain(|found| found.device == bad.device && !known.contains(&key(bad, found)));
    if found.iter().all(|found| found.severity == Severity::Info) {
        found.splice(..0, comparison.peak_shift.clone());
    }
    found
}
