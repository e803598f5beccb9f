//! `--metrics` and `--metrics-port`: the run's figures for Prometheus.

mod file;
mod server;
mod text;

use std::sync::{Arc, Mutex};

use anyhow::Result;
use file::MetricsFile;
use gpuleak_report::model::Report;

use super::findings::FindingSummary;
use crate::cli::MetricsArguments;
use crate::collect::SharedStatus;
use crate::output::say;

/// `None` until a report has been made.
#[derive(Clone, Default)]
pub(super) struct SharedFindings(Arc<Mutex<Option<Vec<FindingSummary>>>>);

/// All that the text is made from.
#[derive(Clone, Default)]
struct Source {
    status: SharedStatus,
    findings: SharedFindings,
}

/// When it is dropped, the file is written for the last time.
pub struct Metrics {
    source: Source,
    file: Option<MetricsFile>,
}

impl SharedFindings {
    pub fn set(&self, findings: Vec<FindingSummary>) {
        if let Ok(mut shared) = self.0.lock() {
            *shared = Some(findings);
        }
    }

    fn get(&self) -> Option<Vec<FindingSummary>> {
        self.0.lock().ok()?.clone()
    }
}

impl Source {
    fn text(&self, is_running: bool) -> Result<String> {
        text::render(&self.status.latest().devices, self.findings.get().as_deref(), is_running)
    }
}

impl Metrics {
    /// It starts threads. A port or a file that cannot be had is an error now, before the job has started.
    pub fn open(arguments: &MetricsArguments) -> Result<Self> {
        let is_wanted = arguments.file.is_some() || arguments.address.is_some();
        let status = if is_wanted { SharedStatus::with_devices() } else { SharedStatus::default() };
        let source = Source { status, findings: SharedFindings::default() };
        let present = || {
            let source = source.clone();
            move || source.text(true)
        };
        let address = arguments.address.map(|address| server::start(address, present())).transpose()?;
        let file = arguments.file.as_deref().map(|path| MetricsFile::start(path, present())).transpose()?;
        if let Some(address) = address {
            say(format!("metrics are at http://{address}/metrics"));
        }
        Ok(Self { source, file })
    }

    /// For the collector to fill.
    pub fn status(&self) -> SharedStatus {
        self.source.status.clone()
    }

    pub(super) fn findings(&self) -> SharedFindings {
        self.source.findings.clone()
    }

    pub fn take_findings_of(&self, report: &Report) {
        if self.source.status.wants_devices {
            self.source.findings.set(FindingSummary::all_of(report));
        }
    }
}

impl Drop for Metrics {
    fn drop(&mut self) {
        if let Some(file) = self.file.take() {
            file.finish(self.source.text(false));
        }
    }
}
