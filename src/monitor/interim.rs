//! A report on a job that is still running.
//!
//! A process of its own makes it. Its memory grows with the run, and goes back to the system at once.

use std::io::{self, Read};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use crossbeam_channel::{Receiver, select};
use gpuleak_analysis::Scope;
use gpuleak_format::clock::process_time;
use gpuleak_report::documents;
use gpuleak_report::ignore::Pattern;
use gpuleak_report::model::Report;
use gpuleak_trace::TraceSet;
use serde::{Deserialize, Serialize};

use super::findings::FindingSummary;
use crate::output::{ProgressLine, print_json};
use crate::settings::Settings;
use crate::system::priority;

#[derive(Serialize, Deserialize)]
pub(super) struct InterimReport {
    /// Each with its extension.
    pub files: Vec<(String, String)>,
    pub findings: Vec<FindingSummary>,
    pub processor_time: Duration,
}

/// The work of that process. `untraced` are notices of processes that have no trace.
pub fn print(traces: &[PathBuf], untraced: Vec<String>, ignore: &[Pattern]) -> Result<()> {
    priority::lower();
    // If the machine runs out of memory, the kernel is to end this process and not the job.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let settings = Settings::load(&[], ignore)?;
    let mut set = TraceSet::survey_knowing::<ProgressLine>(traces, untraced)?;
    for trace in set.traces.iter_mut().filter(|trace| trace.process.ending.is_none()) {
        trace.process.is_running = true;
        trace.shortfall = Some("the trace goes on".into());
    }
    let mut report = Report::of(&set, &Scope::Job, &settings.ignore)?;
    let now = jiff::Zoned::now().strftime("%Y-%m-%d %H:%M:%S %Z");
    report.notices.insert(0, format!("the job was still running when this was written, at {now}"));
    let findings = FindingSummary::all_of(&report);
    let mut files = Vec::new();
    documents::render_each(report, &set.traces, |extension, text| {
        files.push((extension.into(), text));
        Ok(())
    })?;
    print_json(&InterimReport { files, findings, processor_time: process_time() })
}

/// It is `None` if `stop` was closed first.
pub(super) fn make(
    traces: &[PathBuf],
    untraced: &[String],
    ignore: &[Pattern],
    stop: &Receiver<()>,
) -> Result<Option<InterimReport>> {
    let mut process = Command::new("/proc/self/exe")
        .arg("interim-report")
        .args(untraced.iter().map(|notice| format!("--untraced={notice}")))
        .args(ignore.iter().map(|pattern| format!("--ignore={}", pattern.text)))
        .arg("--")
        .args(traces)
        // The other cores are the job's.
        .env("RAYON_NUM_THREADS", "1")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let pipes = process.stdout.take().zip(process.stderr.take());
    let (mut stdout, mut stderr) = pipes.context("it has no output")?;
    let (sender, ended) = crossbeam_channel::bounded(1);
    thread::spawn(move || {
        let mut output = Vec::new();
        let _ = stdout.read_to_end(&mut output);
        sender.send((output, io::read_to_string(&mut stderr).unwrap_or_default()))
    });
    let outputs = select! {
        recv(ended) -> outputs => outputs.ok(),
        recv(stop) -> _ => None,
    };
    if outputs.is_none() {
        let _ = process.kill();
    }
    let status = process.wait()?;
    let Some((output, complaint)) = outputs else { return Ok(None) };
    ensure!(status.success(), "{} ({status})", complaint.trim().trim_start_matches("gpuleak: "));
    Ok(Some(serde_json::from_slice(&output)?))
}
