//! The commands that read traces.

use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;
use std::{fs, slice};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::CommandFactory;
use gpuleak_format::{Device, Layer, Position};

use crate::cli::{
    Cli, ExportArguments, ExportFormat, FlamegraphArguments, ReportArguments, ReportFormat, Selection,
    Threshold,
};
use crate::export::{perfetto, torch_snapshot};
use crate::moment::Moment;
use crate::trace::{Trace, is_named_as_trace};
use crate::view::flamegraph::Flamegraph;
use crate::view::report::Report;
use crate::view::scene::{Scene, Shown};
use crate::view::{self, folded, say};

pub fn report(arguments: &ReportArguments) -> Result<ExitCode> {
    let traces = Trace::survey_all(&arguments.traces)?;
    let report = Report::of(&traces)?;
    print(&match arguments.format {
        ReportFormat::Text => view::terminal::render(&report),
        ReportFormat::Json => report.json()?,
        ReportFormat::Markdown => view::markdown::render(&report),
        ReportFormat::Html => view::html::render(&report, &traces)?,
    })?;
    let fails = arguments.fail_on.is_some_and(|threshold| threshold.is_reached_by(report.worst()));
    Ok(ExitCode::from(if fails { Threshold::STATUS } else { 0 }))
}

pub fn completions(shell: clap_complete::Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "gpuleak", &mut script);
    print(&String::from_utf8_lossy(&script)).map(|()| ExitCode::SUCCESS)
}

pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write the report"),
        _ => Ok(()),
    }
}

pub fn check_output(output: &Path, inputs: &[&Path]) -> Result<()> {
    let is_output = |input: &&Path| {
        input.canonicalize().is_ok_and(|input| output.canonicalize().is_ok_and(|output| input == output))
    };
    ensure!(
        !inputs.iter().any(is_output) && !is_named_as_trace(output),
        "{}: will not write over a trace",
        output.display()
    );
    Ok(())
}

pub fn write_file(output: &Path, content: &[u8]) -> Result<()> {
    fs::write(output, content).with_context(|| format!("cannot write {}", output.display()))
}

pub fn flamegraph(arguments: &FlamegraphArguments) -> Result<ExitCode> {
    write_scene(&arguments.selection, &arguments.output, |scene| Flamegraph::of(scene).svg())
}

pub fn export(arguments: &ExportArguments) -> Result<ExitCode> {
    match arguments.format {
        ExportFormat::Folded => {
            write_scene(&arguments.selection, &arguments.output, |scene| Ok(folded::render(scene).into()))
        }
        ExportFormat::Perfetto => write_history(&arguments.selection, &arguments.output, perfetto::render),
        ExportFormat::TorchSnapshot => {
            write_history(&arguments.selection, &arguments.output, torch_snapshot::render)
        }
    }
}

/// `render` gets the positions of `--since` and `--at`.
fn write_history(
    selection: &Selection,
    output: &Path,
    render: impl Fn(&Trace, Position, Position) -> Result<Vec<u8>>,
) -> Result<ExitCode> {
    check_output(output, &[&selection.trace])?;
    let traces = Trace::open_all(slice::from_ref(&selection.trace))?;
    let trace = choose_process(&traces, selection.rank, selection.pid)?;
    let device = choose_device(trace, selection.device)?;
    let at = selection.at.clone().unwrap_or(Moment::last_of(trace)).find(trace, device)?;
    let since = selection.since.as_ref().map(|since| since.find_before(&at, trace, device)).transpose()?;
    write_file(output, &render(trace, since.map_or(0, |since| since.position), at.position)?)?;
    trace.shortfall.iter().for_each(say);
    say(format!(
        "wrote {}: {} up to {}",
        output.display(),
        view::text::device_name(&trace.process, device),
        at.name
    ));
    Ok(ExitCode::SUCCESS)
}

fn write_scene(
    selection: &Selection,
    output: &Path,
    render: impl Fn(&Scene) -> Result<Vec<u8>>,
) -> Result<ExitCode> {
    check_output(output, &[&selection.trace])?;
    let traces = Trace::open_all(slice::from_ref(&selection.trace))?;
    let trace = choose_process(&traces, selection.rank, selection.pid)?;
    let has_blocks =
        selection.memory == Shown::Live || selection.memory == Shown::All && trace.process.has_pytorch();
    if let Some(reason) = trace.process.blindness(if has_blocks { Layer::Live } else { Layer::Driver }) {
        bail!("the trace has no blocks to show: {reason}");
    }
    let device = choose_device(trace, selection.device)?;
    let scene = Scene::in_trace(
        trace,
        device,
        selection.at.clone().unwrap_or(Moment::last_of(trace)),
        selection.since.clone(),
        selection.memory,
    )?;
    write_file(output, &render(&scene)?)?;
    trace.shortfall.iter().for_each(say);
    say(format!("wrote {}: {}", output.display(), scene.heading()));
    Ok(ExitCode::SUCCESS)
}

pub fn choose_process(traces: &[Trace], rank: Option<u32>, pid: Option<u32>) -> Result<&Trace> {
    let mut matching = traces.iter().filter(|trace| {
        rank.is_none_or(|rank| trace.rank == Some(rank))
            && pid.is_none_or(|pid| trace.process.identity.pid == pid)
    });
    let chosen = matching.next().ok_or_else(|| {
        let names: Vec<_> =
            traces.iter().take(16).map(|trace| view::text::process_name(&trace.process)).collect();
        anyhow!("the run has no such process; it has {}", names.join("; "))
    })?;
    if matching.next().is_some() {
        let name = view::text::process_name(&chosen.process);
        say(format!("showing {name} of {} processes; choose another with --rank or --pid", traces.len()));
    }
    Ok(chosen)
}

pub fn choose_device(trace: &Trace, wanted: Option<Device>) -> Result<Device> {
    let used = trace.devices();
    let highest = used
        .iter()
        .rev()
        .max_by_key(|&&device| (trace.last.totals(device).peak_live, trace.last.totals(device).driver_calls));
    let device = wanted.or(highest.copied()).context("the trace holds no allocation")?;
    let names: Vec<_> = used.iter().map(|device| format!("cuda:{device}")).collect();
    ensure!(used.contains(&device), "the process did not use cuda:{device}; it used {}", names.join(", "));
    Ok(device)
}
