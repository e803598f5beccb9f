//! What is kept of a report's findings between one interim report and the next.

use gpuleak_analysis::Severity;
use gpuleak_format::{Device, Memory};
use gpuleak_report::findings::FindingReport;
use gpuleak_report::model::Report;
use gpuleak_report::{terminal, text};
use serde::{Deserialize, Serialize};

/// A leak or waste.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FindingSummary {
    pub is_leak: bool,
    pub kind: String,
    /// As "train.py:41".
    pub site: String,
    pub holder: Option<String>,
    pub may_be_setup: bool,
    /// It is of pinned memory.
    pub is_on_host: bool,
    /// As the report has it.
    pub text: String,
    pub shares: Vec<Share>,
}

/// One process's part of a finding.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Share {
    pub pid: u32,
    pub device: Device,
    pub bytes: u64,
    pub bytes_per_second: Option<f64>,
    /// What the card has beyond the process's peak.
    pub room_bytes: Option<f64>,
}

impl FindingSummary {
    pub fn all_of(report: &Report) -> Vec<Self> {
        let faults = report.verdict.findings.iter().filter(|finding| finding.severity != Severity::Info);
        faults.map(|finding| Self::of(finding, report)).collect()
    }

    fn of(finding: &FindingReport, report: &Report) -> Self {
        let in_each_process = finding.process_indexes.iter().zip(&finding.in_each_process);
        let shares = in_each_process.map(|(&index, own)| Share {
            pid: report.processes[index].process.identity.pid,
            device: own.device,
            bytes: own.bytes,
            bytes_per_second: own.bytes_per_second,
            room_bytes: own
                .seconds_until_full
                .zip(own.bytes_per_second)
                .map(|(seconds, rate)| seconds * rate),
        });
        let frame = finding.site.map(|site| site.frame);
        Self {
            is_leak: finding.severity == Severity::Leak,
            kind: finding.kind.name().into(),
            site: frame.map_or(String::new(), |frame| text::file_and_line(&frame.file, frame.line)),
            holder: finding.holder.clone(),
            may_be_setup: finding.may_be_setup,
            is_on_host: finding.memory == Some(Memory::Pinned),
            text: terminal::findings::one(finding, report.processes.len() > 1),
            shares: shares.collect(),
        }
    }

    /// A later report may know its holder, or find that another of its lines makes more.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let has_same_holder = self.holder.is_some() && self.holder == other.holder;
        let may_have_same_holder = self.holder.is_none() || other.holder.is_none();
        self.is_leak == other.is_leak && (has_same_holder || may_have_same_holder && self.site == other.site)
    }

    pub fn severity(&self) -> Severity {
        if self.is_leak { Severity::Leak } else { Severity::Waste }
    }

    pub fn bytes(&self) -> u64 {
        self.shares.iter().map(|share| share.bytes).sum()
    }
}
