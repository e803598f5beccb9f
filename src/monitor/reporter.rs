//! Keeps the report in the run's folder current, and prints each finding when it is established.

use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use gpuleak_report::ignore::Pattern;
use gpuleak_report::text::{self, inert};

use super::established::{Established, News};
use super::findings::FindingSummary;
use super::interim;
use super::metrics::{Metrics, SharedFindings};
use crate::collect::SharedStatus;
use crate::output::{say, show_unless_held};
use crate::run_folder::{REPORT, RunFolder, nodes};
use crate::settings::Settings;

const SHORTEST_PAUSE: Duration = Duration::from_secs(3);
/// A report reads the whole run. The pause is this many times its processor time, so it takes 3% of a core.
const PAUSE_PER_REPORT: u32 = 32;

/// It works until it is dropped.
pub struct Reporter {
    stop: Option<Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

struct Work {
    folder: RunFolder,
    ignore: Vec<Pattern>,
    status: SharedStatus,
    for_metrics: SharedFindings,
    began: Instant,
    /// The traces of the last report with their sizes, and its findings.
    reported: Vec<(PathBuf, u64)>,
    findings: Vec<FindingSummary>,
    established: Established,
}

impl Reporter {
    pub fn start(folder: &RunFolder, settings: &Settings, metrics: &Metrics) -> Self {
        let work = Work {
            folder: folder.clone(),
            ignore: settings.ignore.from_flags.clone(),
            status: metrics.status(),
            for_metrics: metrics.findings(),
            began: Instant::now(),
            reported: Vec::new(),
            findings: Vec::new(),
            established: Established::default(),
        };
        let (stop, stopped) = crossbeam_channel::bounded(0);
        Self { stop: Some(stop), thread: Some(thread::spawn(move || work.run(&stopped))) }
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        drop(self.stop.take());
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl Work {
    fn run(mut self, stop: &Receiver<()>) {
        let mut pause = SHORTEST_PAUSE;
        let mut failures = 0;
        while stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            match self.report(stop) {
                Ok(processor_time) => {
                    failures = 0;
                    pause = SHORTEST_PAUSE.max(processor_time * PAUSE_PER_REPORT);
                }
                Err(error) => {
                    failures += 1;
                    pause = pause.saturating_mul(2);
                    // A trace that has only just been made cannot be read yet.
                    if failures == 2 {
                        say(format!("the report is not kept current, but tracing goes on: {error:#}"));
                    }
                }
            }
        }
    }

    /// Returns the processor time that it took.
    fn report(&mut self, stop: &Receiver<()>) -> Result<Duration> {
        let seconds = self.began.elapsed().as_secs_f64();
        let traces = self.status.latest().traces.clone();
        if traces.is_empty() {
            return Ok(Duration::ZERO);
        }
        let with_size = |path: &PathBuf| (path.clone(), path.metadata().map_or(0, |file| file.len()));
        let sizes = Vec::from_iter(traces.iter().map(with_size));
        if sizes == self.reported {
            self.tell(seconds);
            return Ok(Duration::ZERO);
        }
        let untraced = self.folder.untraced_notices();
        let Some(report) = interim::make(&traces, &untraced, &self.ignore, stop)? else {
            return Ok(Duration::ZERO);
        };
        self.findings = report.findings;
        // A full disk does not keep a finding from being told.
        let written = self.write(&report.files);
        self.tell(seconds);
        written?;
        self.reported = sizes;
        Ok(report.processor_time)
    }

    fn write(&self, files: &[(String, String)]) -> Result<()> {
        let has_other_nodes = nodes::has_several(self.folder.path());
        let stem = if has_other_nodes { self.folder.node_report_stem() } else { REPORT.into() };
        self.folder.remove_interim_files(&stem);
        for (extension, content) in files {
            self.folder.write_interim(&stem, extension, content.as_bytes())?;
        }
        Ok(())
    }

    fn tell(&mut self, seconds: f64) {
        let news = self.established.update(&self.findings, seconds);
        self.for_metrics.set(self.established.findings());
        let when = text::duration(seconds);
        for item in news {
            show_unless_held(&match item {
                News::Established(finding) => {
                    format!("gpuleak: found after {when}, in the run so far:\n{}\n", finding.text)
                }
                News::Withdrawn(FindingSummary { kind, site, .. }) => {
                    format!("gpuleak: after {when}, the {kind} at {} is no longer a finding\n", inert(&site))
                }
            });
        }
    }
}
