//! Follows the traces as they grow, and keeps the view's place in them.

mod picture;
mod requests;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender, select};
use gpuleak_analysis::Axis;
use gpuleak_format::{Device, MarkKind};
use gpuleak_trace::{Moment, Trace};
use gpuleak_tui::model::{Request, Update};

use super::assessment::{Assessment, WatchedRun};
use super::cursor::Cursor;
use super::output::Output;
use crate::launch::terminal::Remote;
use crate::system::priority;

const REFRESH: Duration = Duration::from_millis(250);
const PAUSE_PER_REFRESH: u32 = 4;

pub struct Watcher {
    watched: WatchedRun,
    output: Output,
    remote: Option<Arc<Remote>>,
    assessment: Assessment,
    target: usize,
    /// `None` follows the job.
    cursor: Option<Cursor>,
    compared: Option<Cursor>,
    folds: bool,
    axis: Axis,
    /// The chart shows only the iteration that the cursor is in.
    is_zoomed: bool,
    /// Each stops the view once.
    has_shown_failure: bool,
    has_shown_end: bool,
}

impl Watcher {
    pub fn new(watched: WatchedRun, output: Output, remote: Option<Arc<Remote>>) -> Self {
        let assessment = Assessment { is_running: watched.has_ended.is_some(), ..Assessment::default() };
        Self {
            watched,
            output,
            remote,
            assessment,
            target: 0,
            cursor: None,
            compared: None,
            folds: true,
            axis: Axis::default(),
            is_zoomed: false,
            has_shown_failure: false,
            has_shown_end: false,
        }
    }

    /// `opened` has those of the traces that are open already.
    pub fn serve(mut self, opened: Vec<Trace>, requests: &Receiver<Request>, updates: &Sender<Update>) {
        priority::lower();
        let (wake_up, wake_ups) = crossbeam_channel::bounded(1);
        let (publish, assessments) = crossbeam_channel::bounded(0);
        let watched = self.watched.clone();
        thread::spawn(move || watched.keep_assessing(opened, &wake_ups, &publish));
        let mut is_stale = false;
        let mut due = Instant::now();
        let send = |update| _ = updates.send(update);
        loop {
            select! {
                recv(requests) -> request => {
                    let Ok(request) = request else { return };
                    for request in [request].into_iter().chain(requests.try_iter()) {
                        if let Some(answer) = self.answer(request) {
                            send(answer);
                        }
                    }
                    is_stale = true;
                }
                recv(assessments) -> assessment => {
                    let Ok(assessment) = assessment else { return };
                    self.adopt(assessment);
                    is_stale = true;
                }
                default(if is_stale { REFRESH / 10 } else { due.saturating_duration_since(Instant::now()) }) => {}
            }
            let began = Instant::now();
            // A terminal that is suspended takes nothing, and is sent nothing more.
            if updates.len() > 8 {
                due = began + REFRESH;
                continue;
            }
            is_stale |= self
                .assessment
                .traces
                .iter_mut()
                .fold(false, |any, trace| trace.read_on().unwrap_or(false) | any);
            if self.stop_at_failure() {
                let _ = wake_up.try_send(());
                send(Update::Message(
                    "An allocation has failed. Press Space to follow the job again.".into(),
                ));
            }
            if let Some(lines) = self.output.read_on() {
                send(Update::Output(lines));
            }
            if std::mem::take(&mut is_stale) {
                for update in self.updates() {
                    send(update);
                }
            }
            due = Instant::now() + REFRESH.max(began.elapsed() * PAUSE_PER_REFRESH);
        }
    }

    pub fn adopt(&mut self, assessment: Assessment) {
        let key = |assessment: &Assessment, &(index, device): &(usize, Device)| {
            (assessment.traces[index].path.clone(), device)
        };
        let shown = self.assessment.targets.get(self.target).map(|target| key(&self.assessment, target));
        let same = assessment.targets.iter().position(|target| Some(key(&assessment, target)) == shown);
        self.target = same.or(assessment.findings.first().map(|worst| worst.target)).unwrap_or(0);
        self.assessment = assessment;
        let whole = |cursor: &Option<Cursor>| {
            cursor.clone().filter(|cursor| {
                self.shown()
                    .is_ok_and(|(trace, _)| same.is_some() && trace.is_whole_at(cursor.place.position))
            })
        };
        let cursor = whole(&self.cursor);
        self.compared = whole(&self.compared);
        self.cursor = cursor;
        if !self.assessment.is_running
            && !self.assessment.targets.is_empty()
            && !std::mem::replace(&mut self.has_shown_end, true)
            && self.cursor.is_none()
        {
            self.target = self.assessment.failed.unwrap_or(self.target);
            let ending = |trace| {
                if self.assessment.failed.is_some() {
                    Moment::Mark(MarkKind::Oom, None)
                } else {
                    Moment::last_of(trace)
                }
            };
            self.cursor =
                self.shown().and_then(|(trace, device)| Cursor::at(&ending(trace), trace, device)).ok();
        }
    }

    fn stop_at_failure(&mut self) -> bool {
        if self.has_shown_failure || !self.assessment.is_running || self.watched.has_ended.is_none() {
            return false;
        }
        let failed = self.assessment.targets.iter().enumerate().find_map(|(target, &(index, device))| {
            Some((
                target,
                self.assessment.traces[index]
                    .marks_of(MarkKind::Oom)
                    .rfind(|mark| mark.is_failure_on(device))?,
            ))
        });
        self.has_shown_failure = failed.is_some();
        if let Some((target, mark)) = failed.filter(|_| self.cursor.is_none()) {
            self.target = target;
            self.cursor = Some(mark.into());
            self.compared = None;
        }
        self.has_shown_failure
    }

    fn shown(&self) -> Result<(&Trace, Device)> {
        let &(index, device) =
            self.assessment.targets.get(self.target).context("The job has not used the GPU yet")?;
        Ok((&self.assessment.traces[index], device))
    }

    fn here(&self) -> Result<Cursor> {
        let (trace, _) = self.shown()?;
        Ok(self.cursor.clone().unwrap_or_else(|| Cursor::at_end(trace)))
    }
}
