//! Reads the whole run again now and then, for its findings. The longer that takes, the rarer it gets.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use gpuleak_analysis::{Failure, FrameId, findings_of};
use gpuleak_format::Device;
use gpuleak_tui::model::{Finding, Site};
use rustc_hash::FxHashMap;

use crate::launch::nodes;
use crate::trace::{self, Trace};
use crate::view::findings::{FindingReport, verdict};
use crate::view::inventory;
use crate::view::ranks::outliers;
use crate::view::text::inert;

const POLL: Duration = Duration::from_millis(200);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_PER_SURVEY: u32 = 10;

#[derive(Clone)]
pub struct Subject {
    pub path: PathBuf,
    /// Known if this process does the tracing.
    pub has_ended: Option<Arc<AtomicBool>>,
}

#[derive(Default)]
pub struct Assessment {
    pub traces: Vec<Trace>,
    /// A trace's index, and one of its devices.
    pub targets: Vec<(usize, Device)>,
    pub verdict: String,
    pub findings: Vec<Finding>,
    pub notices: Vec<String>,
    /// Bytes per iteration, by target and site.
    pub growth: FxHashMap<(usize, Option<FrameId>), u64>,
    /// The target whose last failed allocation ended its process.
    pub failed: Option<usize>,
    pub is_running: bool,
}

impl Subject {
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

    /// Each with its inode, which thinning changes, and its size.
    fn files(&self) -> Vec<(PathBuf, u64, u64)> {
        let paths = if self.path.is_dir() {
            trace::files_in(&self.path).unwrap_or_default()
        } else {
            vec![self.path.clone()]
        };
        let mut files: Vec<_> = paths
            .into_iter()
            .filter_map(|path| path.metadata().ok().map(|file| (path, file.ino(), file.len())))
            .collect();
        files.sort();
        files.retain(|(.., size)| *size > 0);
        files
    }

    /// Until `nudges` is closed. A nudge asks for an assessment now.
    pub fn survey(&self, mut opened: Vec<Trace>, nudges: &Receiver<()>, assessments: &Sender<Assessment>) {
        let (mut seen, mut due, mut is_nudged) = (None, Instant::now(), false);
        loop {
            let now = (self.is_running(), self.files());
            let shape = |(is_running, files): &(bool, Vec<(PathBuf, u64, u64)>)| {
                (*is_running, Vec::from_iter(files.iter().map(|file| file.1)))
            };
            let is_due = is_nudged || Instant::now() >= due || seen.as_ref().map(shape) != Some(shape(&now));
            if is_due && seen.as_ref() != Some(&now) {
                let began = Instant::now();
                let _ = assessments.send(self.assessment(std::mem::take(&mut opened)));
                (seen, due) =
                    (Some(now), Instant::now() + SHORTEST_PAUSE.max(began.elapsed() * PAUSE_PER_SURVEY));
            }
            is_nudged = match nudges.recv_timeout(POLL) {
                Err(RecvTimeoutError::Disconnected) => return,
                nudge => nudge.is_ok(),
            };
        }
    }

    /// Of `opened`, it takes those that have ended, and so cannot have grown since.
    pub fn assessment(&self, opened: Vec<Trace>) -> Assessment {
        let ended = opened.into_iter().filter(|trace| trace.process.ending.is_some());
        let mut ended: FxHashMap<_, _> = ended.map(|trace| (trace.path.clone(), trace)).collect();
        let mut assessment = Assessment { is_running: self.is_running(), ..Assessment::default() };
        for (path, ..) in self.files() {
            let trace = ended.remove(&path).map_or_else(|| Trace::open(&path), Ok);
            match trace.and_then(|trace| trace.case().map(drop).map(|()| trace)) {
                Ok(trace) => assessment.traces.push(trace),
                Err(error) => assessment.notices.push(inert(&format!("{error:#}"))),
            }
        }
        let traces = Trace::in_order(std::mem::take(&mut assessment.traces));
        assessment.is_running &=
            self.path.is_dir() || traces.iter().any(|trace| trace.process.ending.is_none());
        if let Err(error) = assessment.judge(&traces) {
            assessment.notices.push(inert(&format!("{error:#}")));
        }
        Assessment { traces, ..assessment }
    }
}

impl Assessment {
    fn judge(&mut self, traces: &[Trace]) -> Result<()> {
        let cases = traces.iter().map(Trace::case).collect::<Result<Vec<_>>>()?;
        self.targets = traces
            .iter()
            .enumerate()
            .flat_map(|(index, trace)| trace.devices().into_iter().map(move |device| (index, device)))
            .collect();
        let target_of = |wanted| self.targets.binary_search(&wanted).unwrap_or(0);
        let found = findings_of(&cases);
        for &(index, ref finding) in &found {
            let all = finding.sites.iter().map(|(_, bytes)| *bytes as f64).sum::<f64>().max(1.0);
            for (rate, (site, bytes)) in finding
                .bytes_per_iteration
                .iter()
                .flat_map(|rate| finding.sites.iter().map(move |site| (rate, site)))
            {
                *self.growth.entry((target_of((index, finding.device)), *site)).or_default() +=
                    (*rate as f64 * *bytes as f64 / all) as u64;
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

        let reports = FindingReport::all(&cases, found);
        self.verdict = verdict(&reports, &cases);
        let finding = |report: &FindingReport| {
            let index = cases.iter().position(|case| std::ptr::eq(case.process, report.process)).unwrap_or(0);
            let stack =
                cases[index].survey.typical_stack(report.device, report.site_id, &report.process.stacks);
            Finding {
                severity: report.severity,
                headline: report.headline(traces.len() > 1),
                target: target_of((index, report.device)),
                site: Site {
                    holder: report.holder.as_deref().map(inert),
                    ..inventory::site(report.process, report.site_id, report.stack_id.or(stack))
                },
                why: inert(&report.reasons()),
                advice: inert(&report.advice),
            }
        };
        self.findings = reports.iter().map(finding).collect();
        self.notices.extend(outliers(traces)?.iter().map(|outlier| outlier.sentence()));
        Ok(())
    }
}
