//! The commands that read traces.

use std::path::Path;
use std::process::ExitCode;
use std::slice;

use anyhow::{Context, Result, bail};
use clap::CommandFactory;
use gpuleak_analysis::Scope;
use gpuleak_format::{Layer, Position};
use gpuleak_report::budget::{self, Peak};
use gpuleak_report::export::{self, perfetto, torch_snapshot};
use gpuleak_report::flame::{Flamegraph, Grouping};
use gpuleak_report::live_set::{LiveSet, MemoryFilter};
use gpuleak_report::model::Report;
use gpuleak_report::{folded, html, markdown, notices, terminal, text};
use gpuleak_trace::{Moment, Trace, TraceSet};

use super::choice::{choose_device, choose_process};
use crate::cli::{
    Cli, ExportArguments, ExportFormat, FlameFrames, FlamegraphArguments, ReportArguments, ReportFormat,
    Selection, Threshold,
};
use crate::output::{
    ProgressLine, check_export_name, check_output, check_svg_name, print, print_json, say, write_file,
};
use crate::settings::Settings;

pub fn report(arguments: &ReportArguments) -> Result<ExitCode> {
    let settings = Settings::load(&[], &arguments.ignore.patterns)?;
    let set = TraceSet::survey::<ProgressLine>(&arguments.traces)?;
    let scope = match arguments.test {
        true => Scope::Test { lasting_fixtures: arguments.lasting_fixture.clone() },
        false => Scope::Job,
    };
    let report = Report::of(&set, &scope, &settings.ignore)?;
    let fails = arguments.fail_on.is_some_and(|threshold| threshold.is_reached_by(report.verdict.worst()));
    match arguments.format {
        ReportFormat::Text => print(&terminal::render(&report)),
        ReportFormat::Json => print_json(&report),
        ReportFormat::Markdown => print(&markdown::render(&report)),
        ReportFormat::Html => print(&html::render(&report.abridged(), &set.traces)?),
    }?;
    let breaches = match arguments.max_peak {
        Some(limit) => {
            Peak::all(&set).and_then(|peaks| budget::above_peak(&peaks, limit)).context("--max-peak")?
        }
        None => Vec::new(),
    };
    for breach in breaches.iter() {
        say(breach);
    }
    Ok(ExitCode::from(if fails || !breaches.is_empty() { Threshold::STATUS } else { 0 }))
}

pub fn completions(shell: clap_complete::Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "gpuleak", &mut script);
    print(&String::from_utf8_lossy(&script)).map(|()| ExitCode::SUCCESS)
}

pub fn flamegraph(arguments: &FlamegraphArguments) -> Result<ExitCode> {
    check_svg_name(&arguments.output)?;
    write_live_set(&arguments.selection, &arguments.output, |trace, live_set| {
        let grouping = match arguments.by {
            FlameFrames::Stack => return Flamegraph::of(live_set).svg(),
            FlameFrames::Module => Grouping::Module,
            FlameFrames::Holder => Grouping::Holder,
        };
        let case = trace.case()?;
        match grouping {
            Grouping::Module if case.infers_roles() => {
                say("note: this trace has no record of nn.Modules, so only roles are shown")
            }
            Grouping::Holder if case.survey.scans.is_empty() => {
                say("note: this trace has no record of what holds tensors, so only roles are shown")
            }
            _ => {}
        }
        Flamegraph::grouped(grouping, &case, trace.ledger_at(live_set.position)?.as_ref(), live_set).svg()
    })
}

pub fn export(arguments: &ExportArguments) -> Result<ExitCode> {
    check_export_name(&arguments.output)?;
    match arguments.format {
        ExportFormat::Folded => write_live_set(&arguments.selection, &arguments.output, |_, live_set| {
            Ok(folded::render(live_set).into())
        }),
        ExportFormat::Perfetto => write_history(&arguments.selection, &arguments.output, perfetto::render),
        ExportFormat::TorchSnapshot => {
            write_history(&arguments.selection, &arguments.output, torch_snapshot::render)
        }
    }
}

fn open(selection: &Selection, output: &Path) -> Result<TraceSet> {
    // A snapshot is read with the packages that are named there.
    Settings::load(&[], &[])?;
    check_output(output, [selection.trace.as_path()])?;
    let set = TraceSet::open::<ProgressLine>(slice::from_ref(&selection.trace))?;
    check_output(output, set.paths())?;
    for notice in set.notices() {
        say(format!("note: {notice}"));
    }
    Ok(set)
}

/// `render` gets the positions of `--since` and `--at`.
fn write_history(
    selection: &Selection,
    output: &Path,
    render: impl Fn(&Trace, Position, Position) -> Result<Vec<u8>>,
) -> Result<ExitCode> {
    let set = open(selection, output)?;
    let trace = choose_process(&set.traces, selection.target.rank, selection.target.pid)?;
    let device = choose_device(trace, selection.target.device)?;
    let at = selection.at.clone().unwrap_or(Moment::last_of(trace)).find(trace, device)?;
    let since = selection.since.as_ref().map(|since| since.find_before(&at, trace, device)).transpose()?;
    let from = since.map_or(0, |since| since.position);
    if let Some(notice) = export::notice_of_cut(trace, from, at.position) {
        say(notice);
    }
    write_file(output, &render(trace, from, at.position)?)?;
    if let Some(shortfall) = &trace.shortfall {
        say(shortfall);
    }
    say(format!(
        "wrote {}: {} up to {}",
        output.display(),
        text::device_name(&trace.process, device),
        at.name
    ));
    Ok(ExitCode::SUCCESS)
}

fn write_live_set(
    selection: &Selection,
    output: &Path,
    render: impl Fn(&Trace, &LiveSet) -> Result<Vec<u8>>,
) -> Result<ExitCode> {
    let set = open(selection, output)?;
    let trace = choose_process(&set.traces, selection.target.rank, selection.target.pid)?;
    let memory = MemoryFilter::from(selection.memory);
    let has_blocks =
        memory == MemoryFilter::Live || memory == MemoryFilter::All && trace.process.has_pytorch();
    if let Some(reason) =
        notices::blindness(&trace.process, if has_blocks { Layer::Live } else { Layer::Driver })
    {
        bail!("the trace has no blocks to show: {reason}");
    }
    let device = choose_device(trace, selection.target.device)?;
    let live_set = LiveSet::in_trace(
        trace,
        device,
        selection.at.clone().unwrap_or(Moment::last_of(trace)),
        selection.since.clone(),
        memory,
    )?;
    write_file(output, &render(trace, &live_set)?)?;
    if let Some(shortfall) = &trace.shortfall {
        say(shortfall);
    }
    say(format!("wrote {}: {}", output.display(), live_set.heading()));
    Ok(ExitCode::SUCCESS)
}
