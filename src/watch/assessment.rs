//! Reads the whole run again now and then, for its findings. The longer that takes, the rarer it gets.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::slice;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use gpuleak_analysis::{Failure, FrameId, Scope};
use gpuleak_format::Device;
use gpuleak_report::findings::FindingReport;
use gpuleak_report::ignore::Patterns;
use gpuleak_report::inventory;
use gpuleak_report::ranks::outliers;
use gpuleak_report::text::inert;
use gpuleak_report::verdict::Verdict;
use gpuleak_trace::{Listing, Trace, TraceSet};
use gpuleak_tui::model::{Finding, Site};
use rustc_hash::FxHashMap;

use crate::run_folder::nodes;

const POLL: Duration = Duration::from_millis(200);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_PER_ASSESSMENT: u32 = 10;

/// A trace is this long until its first records are written.
const HEADER_BYTES: u64 = 12;

/// All that an assessment depends on.
#[derive(PartialEq)]
struct State {
    is_running: bool,
    /// Thinning changes a trace's.
    inodes: Vec<u64>,
    sizes: Vec<u64>,
    untraced: BTreeSet<String>,
}

impl State {
    fn has_only_grown_since(&self, before: &Self) -> bool {
        self.is_running == before.is_running
            && self.inodes == before.inodes
            && self.untraced == before.untraced
    }
}

#[derive(Clone)]
pub struct WatchedRun {
    pub path: PathBuf,
    /// Known if this process does the tracing.
    pub has_ended: Option<Arc<AtomicBool>>,
    pub ignore: Patterns,
}

#[derive(Default)]
pub struct Assessment {
    pub traces: Vec<Trace>,
    /// A trace's index, and one of its devices.
    pub targets: Vec<(usize, Device)>,
    pub verdict: String,
    /// By trace.
    pub doubts: Vec<Vec<String>>,
    pub findings: Vec<Finding>,
    pub notices: Vec<String>,
    /// Bytes per iteration, by target and site.
    pub growth: FxHashMap<(usize, Option<FrameId>), u64>,
    /// The target whose last failed allocation ended its process.
    pub failed: Option<usize>,
    pub is_running: bool,
}

impl WatchedRun {
    pub fn folder(&self) -> &Path {
        if self.path.is_dir() {
            &self.path
        } else {
            self.path.parent().filter(|parent| parent.is_dir()).unwrap_or(".".as_ref())
        }
    }

    fn is_running(&self) -> bool {
        self.has_ended
            .as_ref()
            .map_or_else(|| nodes::is_in_use(self.folder()), |has_ended| !has_ended.load(SeqCst))
    }

    fn listing(&self, is_running: bool) -> Listing {
        let mut listing = Listing::of(slice::from_ref(&self.path)).unwrap_or_default();
        if is_running {
            let has_begun = |path: &Path| path.metadata().is_ok_and(|file| file.len() > HEADER_BYTES);
            listing.candidates.retain(|candidate| has_begun(&candidate.path));
        }
        listing
    }

    fn state(&self) -> State {
        let is_running = self.is_running();
        let listing = self.listing(is_running);
        let files = listing.candidates.iter().filter_map(|candidate| candidate.path.metadata().ok());
        let (inodes, sizes) = files.map(|file| (file.ino(), file.len())).unzip();
        State { is_running, inodes, sizes, untraced: listing.untraced }
    }

    /// Until `wake_ups` is closed. A wake-up asks for an assessment now.
    pub fn keep_assessing(
        &self,
        mut opened: Vec<Trace>,
        wake_ups: &Receiver<()>,
        assessments: &Sender<Assessment>,
    ) {
        let mut seen = None;
        let mut due = Instant::now();
        let mut is_woken = false;
        loop {
            let now = self.state();
            let is_due = is_woken
                || Instant::now() >= due
                || !seen.as_ref().is_some_and(|seen| now.has_only_grown_since(seen));
            if is_due && seen.as_ref() != Some(&now) {
                let began = Instant::now();
                let _ = assessments.send(self.assessment(std::mem::take(&mut opened)));
                seen = Some(now);
                due = Instant::now() + SHORTEST_PAUSE.max(began.elapsed() * PAUSE_PER_ASSESSMENT);
            }
            is_woken = match wake_ups.recv_timeout(POLL) {
                Err(RecvTimeoutError::Disconnected) => return,
                wake_up => wake_up.is_ok(),
            };
        }
    }

    /// Of `opened`, it takes those that have ended, and so cannot have grown since.
    pub fn assessment(&self, opened: Vec<Trace>) -> Assessment {
        let ended = opened.into_iter().filter(|trace| trace.process.ending.is_some());
        let mut ended: FxHashMap<_, _> = ended.map(|trace| (trace.path.clone(), trace)).collect();
        let mut assessment = Assessment { is_running: self.is_running(), ..Assessment::default() };
        let listing = self.listing(assessment.is_running);
        let mut open = |path: &Path| {
            let trace = ended.remove(path).map_or_else(|| Trace::open(path), Ok)?;
            trace.case()?;
            Ok(trace)
        };
        let opened = listing.candidates.iter().map(|candidate| open(&candidate.path)).collect();
        let set = TraceSet::assemble(listing, opened).unwrap_or_else(|error| {
            assessment.notices.push(inert(&format!("{error:#}")));
            TraceSet::default()
        });
        assessment.notices.extend(set.notices());
        assessment.is_running &=
            self.path.is_dir() || set.traces.iter().any(|trace| trace.process.ending.is_none());
        if let Err(error) = assessment.judge(&set, &self.ignore) {
            assessment.notices.push(inert(&format!("{error:#}")));
        }
        Assessment { traces: set.traces, ..assessment }
    }
}

impl Assessment {
    fn judge(&mut self, set: &TraceSet, ignore: &Patterns) -> Result<()> {
        let traces = &set.traces;
        let cases = traces.iter().map(Trace::case).collect::<Result<Vec<_>>>()?;
        self.targets = traces
            .iter()
            .enumerate()
            .flat_map(|(index, trace)| trace.devices().into_iter().map(move |device| (index, device)))
            .collect();
        let target_of = |wanted| self.targets.binary_search(&wanted).unwrap_or(0);
        let verdict = Verdict::of(set, &Scope::Job, ignore)?;
        let index_of = |report: &FindingReport| {
            cases.iter().position(|case| std::ptr::eq(case.process, report.process)).unwrap_or(0)
        };
        for report in &verdict.findings {
            for (index, case) in
                cases.iter().enumerate().filter(|(index, _)| report.process_indexes.contains(index))
            {
                for (site, rate) in report.rates_by_site() {
                    let site = site.and_then(|site| case.process.stacks.id_of(site));
                    let device = if index == index_of(report) {
                        Some(report.device)
                    } else {
                        traces[index].devices().last().copied()
                    };
                    *self.growth.entry((target_of((index, device.unwrap_or(0))), site)).or_default() += rate;
                }
            }
        }
        let failures = cases
            .iter()
            .enumerate()
            .flat_map(|(index, case)| Failure::all(case).into_iter().map(move |failure| (index, failure)));
        self.failed = failures
            .filter(|(_, failure)| failure.is_fatal)
            .map(|(index, failure)| target_of((index, failure.device)))
            .next();

        self.notices.extend(verdict.ignored.iter().map(|row| row.line(traces.len() > 1)));
        let finding = |report: &FindingReport| {
            let index = index_of(report);
            let stack =
                cases[index].survey.typical_stack(report.device, report.site_id, &report.process.stacks);
            let advice = report.advice_lines.iter().map(|line| line.text());
            let advice = advice.chain(report.peak_effect_text.as_deref());
            Finding {
                severity: report.severity,
                headline: report.headline(traces.len() > 1),
                target: target_of((index, report.device)),
                site: Site {
                    holder: (!report.holders.is_empty()).then(|| inert(&report.holders.join(", and by "))),
                    ..inventory::site(report.process, report.site_id, report.stack_id.or(stack))
                },
                why: inert(&report.reasons()),
                advice: Vec::from_iter(advice.map(inert)).join("\n"),
            }
        };
        self.findings = verdict.findings.iter().map(finding).collect();
        self.verdict = verdict.text;
        self.doubts = verdict.doubts;
        self.notices.extend(outliers(traces)?.iter().map(|outlier| outlier.sentence()));
        Ok(())
    }
}
