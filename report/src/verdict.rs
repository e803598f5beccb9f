//! The verdict on a run, as every report, the live view and `--fail-on` have it.

use std::collections::BTreeSet;

use anyhow::Result;
use gpuleak_analysis::{
    Dismissal, Judgement, Kind, NOTABLE_BYTES, Outcome, Process, Reason, Scope, Severity, SharedFinding,
};
use gpuleak_format::Device;
use gpuleak_trace::{Trace, TraceSet};
use serde::Serialize;

use crate::findings::FindingReport;
use crate::ignore::{Ignored, Patterns};
use crate::model::Site;
use crate::text::{self, count, inert, size};
use crate::wording;

const MOST_DISMISSALS: usize = 100;
const SHOWN_DISMISSALS: usize = 5;

#[derive(Serialize)]
pub struct Verdict<'a> {
    pub outcome: Outcome,
    /// "1 leak, no waste".
    #[serde(rename = "verdict")]
    pub text: String,
    pub allocations_seen: bool,
    pub findings: Vec<FindingReport<'a>>,
    pub ignored: Vec<Ignored<'a>>,
    pub dismissed: Vec<DismissalReport<'a>>,
    /// By process: why it does not show enough, and what would settle that.
    #[serde(skip)]
    pub doubts: Vec<Vec<String>>,
}

#[derive(Serialize)]
pub struct DismissalReport<'a> {
    pid: Option<u32>,
    device: Device,
    bytes: u64,
    site: Option<Site<'a>>,
    holder: Option<String>,
    reason: String,
    #[serde(skip)]
    kind: Reason,
}

impl<'a> Verdict<'a> {
    pub fn of(set: &'a TraceSet, scope: &Scope, ignore: &Patterns) -> Result<Self> {
        let cases = set.traces.iter().map(Trace::case).collect::<Result<Vec<_>>>()?;
        let mut judgement = Judgement::of(&cases, scope, !set.has_losses());
        assess(set, &mut judgement)?;
        let shared = std::mem::take(&mut judgement.findings).into_iter();
        let mut findings = Vec::from_iter(shared.map(|shared| FindingReport::shared(&cases, shared)));
        let ignored = ignore.take_from(&mut findings);
        let outcome = judgement.outcome(findings.iter().map(|finding| finding.severity));
        let headline = headline(outcome, &findings, judgement.is_seen);
        let dismissed = judgement.dismissed.into_iter().take(MOST_DISMISSALS);
        Ok(Self {
            outcome,
            allocations_seen: judgement.is_seen,
            text: if set.has_losses() { format!("{headline}; the run is incomplete") } else { headline },
            findings,
            ignored,
            dismissed: dismissed
                .map(|(index, found)| DismissalReport::of(cases[index].process, found))
                .collect(),
            doubts: judgement
                .doubts
                .into_iter()
                .map(|doubts| doubts.into_iter().map(wording::doubt).collect())
                .collect(),
        })
    }

    pub fn worst(&self) -> Severity {
        self.findings.iter().map(|finding| finding.severity).min().unwrap_or(Severity::Info)
    }

    /// One for each of the largest, with those first that looked like faults.
    pub fn dismissal_lines(&self) -> Vec<String> {
        let mut rows = Vec::from_iter(&self.dismissed);
        rows.sort_by_key(|row| (row.bytes < NOTABLE_BYTES, row.kind.is_routine()));
        let mut lines = Vec::from_iter(rows.iter().take(SHOWN_DISMISSALS).map(|row| row.line()));
        if rows.len() > SHOWN_DISMISSALS {
            lines.push(format!("and {} more, which --format json lists", rows.len() - SHOWN_DISMISSALS));
        }
        lines
    }
}

/// Adds to each finding what a replay of its process shows. One replay at a time is in memory.
fn assess(set: &TraceSet, judgement: &mut Judgement) -> Result<()> {
    let place = |shared: &SharedFinding| (shared.processes[0], shared.finding.device);
    let places = BTreeSet::from_iter(judgement.findings.iter().map(place));
    for (process, device) in places {
        let all = judgement.findings_of(process);
        let here = judgement.findings.iter_mut().filter(|shared| place(shared) == (process, device));
        set.traces[process].assess(device, here.map(|shared| &mut shared.finding), &all, set.rank_count())?;
    }
    Ok(())
}

fn headline(outcome: Outcome, findings: &[FindingReport], is_seen: bool) -> String {
    let number_of = |severity| findings.iter().filter(|finding| finding.severity == severity).count() as u64;
    let waste = match number_of(Severity::Waste) {
        0 => "no waste".into(),
        places => format!("waste in {}", count(places, "place")),
    };
    let first = findings.first().filter(|first| first.caused_failure || first.kind == Kind::Fragmentation);
    match (outcome, first) {
        (Outcome::OutOfMemory, Some(cause)) if cause.kind == Kind::Fragmentation => {
            "out of memory, caused by fragmentation".into()
        }
        (Outcome::OutOfMemory, Some(cause)) if cause.severity == Severity::Leak => {
            "out of memory, caused by a leak".into()
        }
        (Outcome::OutOfMemory, Some(_)) => {
            "out of memory, caused by memory that could have been freed".into()
        }
        (Outcome::OutOfMemory, None) => "out of memory".into(),
        (Outcome::Leak, _) => format!("{}, {waste}", count(number_of(Severity::Leak), "leak")),
        (Outcome::Waste | Outcome::Clean, _) => format!("no leak, {waste}"),
        (Outcome::Inconclusive, _) if !is_seen => {
            "unknown, as the job's allocations could not be seen".into()
        }
        (Outcome::Inconclusive, _) => {
            "inconclusive: nothing was found, but the run shows too little to be sure; see the notes".into()
        }
    }
}

impl<'a> DismissalReport<'a> {
    fn of(process: &'a Process, dismissal: Dismissal) -> Self {
        Self {
            pid: process.pid(),
            device: dismissal.device,
            bytes: dismissal.bytes,
            site: dismissal.site.map(|site| process.stacks.frame(site).into()),
            holder: dismissal.holder.as_ref().map(wording::held_by),
            reason: wording::reason(dismissal.reason),
            kind: dismissal.reason,
        }
    }

    /// "64.0 MiB at train.py:9 in main, held by queue[*]: it grew 32 times, and then stayed level for 68 iterations".
    fn line(&self) -> String {
        let site = text::site(self.site.map(|site| site.frame));
        let holder = self
            .holder
            .as_ref()
            .map_or(String::new(), |holder| format!(", held by {}", text::shortened(holder, 60)));
        inert(&format!("{} at {site}{holder}: {}", size(self.bytes), self.reason))
    }
}
