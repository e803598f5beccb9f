//! `gpuleak what-if`: replays a trace under other conditions.

use std::process::ExitCode;
use std::slice;

use anyhow::{Context, Result, anyhow, bail, ensure};
use gpuleak_analysis::allocator::{AllocatorSettings, Release};
use gpuleak_analysis::what_if::MOST_REPLAYED_EVENTS;
use gpuleak_analysis::{Finding, Scope};
use gpuleak_format::{Device, Layer};
use gpuleak_report::ignore::Patterns;
use gpuleak_report::verdict::Verdict;
use gpuleak_report::what_if::{Question, WhatIfReport};
use gpuleak_report::wording::replays;
use gpuleak_report::{notices, text};
use gpuleak_trace::{Trace, TraceSet};

use super::choice::{choose_device, choose_process};
use crate::cli::{PlainFormat, WhatIfArguments};
use crate::output::{ProgressLine, print, say};
use crate::settings::Settings;

/// A finding that `--without` names.
struct LeftOut<'a> {
    number: usize,
    headline: String,
    trace: &'a Trace,
    finding: Finding,
}

pub fn what_if(arguments: &WhatIfArguments) -> Result<ExitCode> {
    // A misspelt setting is refused before a long trace is read.
    parse_settings(arguments, Release::ASSUMED)?;
    let settings = Settings::load(&[], &[])?;
    let set = TraceSet::survey::<ProgressLine>(slice::from_ref(&arguments.trace))?;
    for notice in set.notices() {
        say(format!("note: {notice}"));
    }
    let left_out = findings_to_leave_out(&set, arguments, &settings.ignore)?;
    let (trace, device) = choose(&set, arguments, left_out.first())?;
    check_allocator(trace, device)?;
    let findings = trace.case()?.accounts(&Scope::Job).findings;
    let mut what_if = trace.what_if(device, &findings, set.rank_count(), MOST_REPLAYED_EVENTS)?;
    for found in &left_out {
        let is_here = std::ptr::eq(found.trace, trace) && found.finding.device == device;
        ensure!(
            is_here,
            "finding {} is about another process or device than the one that is replayed",
            found.number
        );
        what_if.leave_out(&found.finding);
    }
    let question = Question {
        memory: arguments.memory,
        settings: parse_settings(arguments, what_if.release())?,
        without: left_out.into_iter().map(|found| (found.number, found.headline)).collect(),
    };
    let report = WhatIfReport::of(&what_if, &trace.process, question);
    print(&match arguments.format {
        PlainFormat::Text => report.text(),
        PlainFormat::Json => report.json()?,
        PlainFormat::Markdown => report.markdown(),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn parse_settings(arguments: &WhatIfArguments, release: Release) -> Result<Vec<(String, AllocatorSettings)>> {
    let parse = |typed: &String| match AllocatorSettings::parse(typed, release) {
        Ok(settings) => Ok((typed.clone(), settings)),
        Err(error) => Err(anyhow!("--allocator: {}", replays::setting_error(&error))),
    };
    arguments.allocator.iter().map(parse).collect()
}

fn findings_to_leave_out<'a>(
    set: &'a TraceSet,
    arguments: &WhatIfArguments,
    ignore: &Patterns,
) -> Result<Vec<LeftOut<'a>>> {
    if arguments.without.is_empty() {
        return Ok(Vec::new());
    }
    let findings = Verdict::of(set, &Scope::Job, ignore)?.findings;
    let wanted = match arguments.target.names_process() {
        true => Some(choose_process(&set.traces, arguments.target.rank, arguments.target.pid)?),
        false => None,
    };
    let find = |&number: &usize| {
        let has = text::count(findings.len() as u64, "finding");
        let report = findings
            .get(number - 1)
            .with_context(|| format!("there is no finding {number}: the report has {has}"))?;
        let mut copies =
            report.process_indexes.iter().map(|&index| &set.traces[index]).zip(&report.in_each_process);
        let found = copies.find(|(trace, _)| wanted.is_none_or(|wanted| std::ptr::eq(wanted, *trace)));
        let (trace, finding) =
            found.with_context(|| format!("that process does not have finding {number}"))?;
        let kind = finding.kind.name();
        ensure!(
            finding.can_be_left_out(),
            "finding {number} ({kind}) is not about particular tensors, so --without cannot leave it out; \
             try --allocator or --memory"
        );
        Ok(LeftOut {
            number,
            headline: report.headline(set.traces.len() > 1),
            trace,
            finding: finding.clone(),
        })
    };
    arguments.without.iter().map(find).collect()
}

/// Unless the user says: that of the finding, or that which ran out of memory, or that with the highest peak.
fn choose<'a>(
    set: &'a TraceSet,
    arguments: &WhatIfArguments,
    left_out: Option<&LeftOut<'a>>,
) -> Result<(&'a Trace, Device)> {
    let failed_device = |trace: &Trace| {
        let case = trace.case().ok()?;
        let failed = trace.marks.iter().filter_map(|mark| Some(mark.request?.device));
        failed.filter(|&device| case.fatal_failure_on(device).is_some()).min()
    };
    let peak = |trace: &Trace| trace.last.devices().map(|(_, ledger)| ledger.totals.peak_live).max();
    let fullest =
        || set.traces.iter().rev().max_by_key(|trace| (failed_device(trace).is_some(), peak(trace)));
    let trace = match left_out {
        Some(found) => found.trace,
        None if arguments.target.names_process() => {
            choose_process(&set.traces, arguments.target.rank, arguments.target.pid)?
        }
        None => fullest().context("the run has no trace")?,
    };
    if set.traces.len() > 1 && !arguments.target.names_process() {
        let name = text::process_name(&trace.process);
        say(format!(
            "replaying {name} of {} processes; choose another with --rank or --pid",
            set.traces.len()
        ));
    }
    let device = arguments
        .target
        .device
        .or(left_out.map(|found| found.finding.device))
        .or_else(|| failed_device(trace));
    Ok((trace, choose_device(trace, device)?))
}

fn check_allocator(trace: &Trace, device: Device) -> Result<()> {
    if let Some(allocator) = trace.process.allocator.as_ref().filter(|allocator| allocator.bypasses_hook()) {
        bail!(
            "only PyTorch's caching allocator can be replayed, and the job ran with the {} backend",
            text::inert(&allocator.backend)
        );
    }
    if let Some(reason) = notices::blindness(&trace.process, Layer::Live) {
        bail!("the trace has no blocks to replay: {reason}");
    }
    let has_requests =
        trace.last.totals(device).peak_live > 0 || trace.marks.iter().any(|mark| mark.is_failure_on(device));
    ensure!(has_requests, "the trace has no blocks to replay on cuda:{device}");
    Ok(())
}
