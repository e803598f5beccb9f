//! Answers the view's requests, and keeps its picture up with the traces.

use std::borrow::Cow;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use crossbeam_channel::{Receiver, Sender, select};
use gpuleak_analysis::{Axis, Ledger, MarkBook, Timeline};
use gpuleak_format::{Device, MarkKind};
use gpuleak_report::flame::{Flame, Flamegraph, MOST_STACKS};
use gpuleak_report::live_set::{LiveSet, MemoryFilter};
use gpuleak_report::model::{BreakdownReport, GroupReport};
use gpuleak_report::notices::{notices, notices_so_far};
use gpuleak_report::text::{self, inert};
use gpuleak_report::{inventory, summary, wording};
use gpuleak_trace::{Moment, Trace};
use gpuleak_tui::model::{Group, Picture, Request, Run, Target, Update};

use super::assessment::{Assessment, WatchedRun};
use super::cursor::Cursor;
use super::output::Output;
use crate::launch::terminal::Remote;
use crate::run_folder;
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
        (self.cursor, self.compared) = (whole(&self.cursor), whole(&self.compared));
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
            (self.target, self.cursor, self.compared) = (target, Some(mark.into()), None);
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

    pub fn answer(&mut self, request: Request) -> Option<Update> {
        self.carry_out(request)
            .unwrap_or_else(|error| Some(format!("{error:#}")))
            .map(|message| Update::Message(inert(&message)))
    }

    fn carry_out(&mut self, request: Request) -> Result<Option<String>> {
        let saved = |path: std::path::PathBuf| Ok(Some(format!("Saved {}", path.display())));
        match request {
            Request::Show(target) if target != self.target && target < self.assessment.targets.len() => {
                self.target = target;
                let (trace, device) = self.shown()?;
                let again = |cursor: &Option<Cursor>| {
                    Cursor::at(&cursor.as_ref()?.place.name.parse().ok()?, trace, device).ok()
                };
                (self.cursor, self.compared) = (again(&self.cursor), again(&self.compared));
            }
            Request::Show(_) => {}
            Request::Step { forward, long } => {
                let next = Cursor::step(self.cursor.as_ref(), forward, long, self.shown()?.0);
                ensure!(
                    next.is_some() || forward && self.assessment.is_running,
                    "There is no {} mark",
                    if forward { "later" } else { "earlier" }
                );
                self.cursor = next;
            }
            Request::GoTo(name) => {
                self.cursor =
                    Some(self.shown().and_then(|(trace, device)| Cursor::at(&name.parse()?, trace, device))?)
            }
            Request::GoToPlace(place) => {
                self.cursor =
                    Some(Cursor::near(place, self.axis, self.shown()?.0).context("There is no mark yet")?)
            }
            Request::ToggleAxis => {
                self.axis = if self.axis == Axis::Time { Axis::Events } else { Axis::Time }
            }
            Request::ToggleZoom => {
                self.is_zoomed ^= true;
                if self.is_zoomed && self.timeline(&self.here()?)?.1.is_none() {
                    self.is_zoomed = false;
                    return Ok(Some("There is no whole iteration here to zoom to".into()));
                }
            }
            Request::TogglePause => self.cursor = self.cursor.is_none().then(|| self.here()).transpose()?,
            Request::ToggleComparison => {
                self.compared = self.compared.is_none().then(|| self.here()).transpose()?;
                return Ok(self.compared.as_ref().map(|from| {
                    format!("Go to another mark, and the sites show the change from {}", from.place.name)
                }));
            }
            Request::Fold(folds) => self.folds = folds,
            Request::Mark => {
                ensure!(self.assessment.is_running, "The job has ended");
                self.shown()?;
                run_folder::request_mark(self.watched.folder())
                    .context("Cannot write to the run's folder")?;
                return Ok(Some("A user mark is being set".into()));
            }
            Request::SaveFlamegraph => {
                let (_, live_set) = self.live_set(&self.here()?)?;
                let graph = match &self.compared {
                    Some(from) => Flamegraph::against(&live_set, &self.live_set(from)?.1, &from.place.name),
                    None => Flamegraph::of(&live_set),
                };
                return saved(run_folder::write_in(
                    self.watched.folder(),
                    &live_set.file_stem(self.assessment.traces.len() > 1).replace(' ', ""),
                    "svg",
                    &graph.svg()?,
                )?);
            }
            Request::SaveScreen(svg) => {
                return saved(run_folder::write_in(self.watched.folder(), "screen", "svg", svg.as_bytes())?);
            }
            Request::Resize(columns, rows) => {
                self.output.resize(columns);
                if let Some(job) = self.running_job() {
                    job.resize((columns, rows));
                }
            }
            Request::Type(bytes) => {
                if let Some(job) = self.running_job() {
                    job.type_in(&bytes);
                }
            }
        }
        Ok(None)
    }

    fn running_job(&self) -> Option<&Remote> {
        self.remote.as_deref().filter(|_| self.assessment.is_running)
    }

    fn live_set(&self, cursor: &Cursor) -> Result<(Cow<'_, Ledger>, LiveSet<'_>)> {
        let (trace, device) = self.shown()?;
        let position = cursor.place.position;
        let ledger = trace.ledger_at(position)?;
        let live_set = LiveSet::in_ledger(
            &trace.process,
            &ledger,
            device,
            cursor.place.clone(),
            None,
            MemoryFilter::All,
        );
        Ok((ledger, live_set))
    }

    pub fn updates(&self) -> Vec<Update> {
        let picture = self.shown().is_ok().then(|| {
            self.picture().map_or_else(
                |error| Update::Message(inert(&format!("{error:#}"))),
                |picture| Update::Picture(picture.into()),
            )
        });
        [Update::Run(self.run())].into_iter().chain(picture).collect()
    }

    fn run(&self) -> Run {
        let Assessment { traces, targets, is_running, .. } = &self.assessment;
        let target = |&(index, device): &(usize, Device)| {
            let Trace { process, last, .. } = &traces[index];
            let figures = MarkBook::figures(process, last, device, last.totals(device).peak_live);
            let status = if *is_running && process.ending.is_none() {
                "running".into()
            } else {
                summary::ending(process)
            };
            let host = if traces.iter().any(|other| other.process.identity.host != process.identity.host) {
                format!(" on {}", inert(&process.identity.host))
            } else {
                String::new()
            };
            Target {
                process: text::process_name(process),
                device: text::device_name(process, device),
                status: status + &host,
                live_bytes: figures.live_bytes,
                peak_bytes: figures.peak_live_bytes,
            }
        };
        let of_shown = self.shown().into_iter().flat_map(|(trace, _)| {
            let lost = (trace.process.lost_events > 0)
                .then(|| format!("{} lost", text::count(trace.process.lost_events, "event")));
            let notices = if *is_running { notices_so_far(trace) } else { notices(trace) };
            let mut doubts = self.assessment.traces.iter().zip(&self.assessment.doubts);
            let doubts =
                doubts.find(|(other, _)| std::ptr::eq(*other, trace)).map(|(_, doubts)| doubts.clone());
            lost.into_iter().chain(notices).chain(doubts.unwrap_or_default())
        });
        Run {
            verdict: self.assessment.verdict.clone(),
            findings: self.assessment.findings.clone(),
            targets: targets.iter().map(target).collect(),
            notices: self
                .assessment
                .notices
                .iter()
                .cloned()
                .chain(of_shown)
                .map(|notice| inert(&notice))
                .collect(),
            is_running: *is_running,
        }
    }

    /// With the name of the iteration, if it shows only one. While the view follows the job, that is the last whole one.
    fn timeline(&self, here: &Cursor) -> Result<(Timeline, Option<String>)> {
        let (trace, device) = self.shown()?;
        if !self.is_zoomed {
            return Ok((trace.timeline(device, self.axis)?, None));
        }
        let mut iterations = trace.case()?.iterations(trace.last.position());
        let chosen = match self.cursor {
            Some(_) => iterations.find(|iteration| here.place.position <= iteration.span.end),
            None => iterations.rfind(|iteration| !iteration.numbers.is_empty()),
        };
        Ok(match chosen.filter(|iteration| trace.is_whole_in(&iteration.span)) {
            Some(iteration) => (
                trace.timeline_in(iteration.span.clone(), device, self.axis)?,
                Some(wording::iteration(&iteration)),
            ),
            None => (trace.timeline(device, self.axis)?, None),
        })
    }

    fn picture(&self) -> Result<Picture> {
        let (trace, device) = self.shown()?;
        let here = self.here()?;
        let case = trace.case()?;
        let process = &trace.process;
        let (ledger, live_set) = self.live_set(&here)?;
        let before = self.compared.as_ref().map(|from| self.live_set(from)).transpose()?;
        let figures = MarkBook::figures(process, &ledger, device, 0);
        let readings =
            &trace.readings[..trace.readings.partition_point(|reading| reading.time_us <= here.time_us)];
        let used =
            readings.iter().rfind(|reading| reading.device == device).map(|reading| reading.used_bytes);
        let (timeline, zoomed_to) = self.timeline(&here)?;
        let breakdown = BreakdownReport::of(&case, case.breakdown(&ledger, device), None);
        let group = |found: &GroupReport| Group {
            bytes: found.bytes,
            role: found.of_role,
            text: format!("{}: {}", found.description, found.tensors()),
        };
        let (segments, segments_note) = inventory::segments(case, &ledger, device);
        let whose = if self.assessment.traces.len() > 1 {
            format!("{}, ", text::process_name(process))
        } else {
            String::new()
        };
        let [live_bytes, reserved_bytes] = if process.has_pytorch() {
            [figures.live_bytes, figures.reserved_bytes]
        } else {
            [figures.driver_bytes; 2]
        };
        Ok(Picture {
            target: self.target,
            title: format!(
                "{whose}{}  {}",
                text::device_name(process, device),
                text::command(&process.identity.command)
            ),
            at: here.title(trace),
            time_us: here.time_us,
            place: here.on(self.axis),
            is_following: self.cursor.is_none(),
            compared_with: self.compared.as_ref().map(|from| (from.place.name.clone(), from.on(self.axis))),
            live_bytes,
            reserved_bytes,
            // A reading below the reserve is of an earlier moment.
            used_bytes: used.filter(|&used| used >= reserved_bytes.unwrap_or(0)),
            capacity_bytes: process.devices.get(&device).map(|info| info.total_bytes),
            timeline,
            zoomed_to,
            roles: breakdown.roles.0,
            are_roles_inferred: breakdown.roles_inferred,
            largest: breakdown.largest.iter().map(group).collect(),
            modules: breakdown.merged_modules,
            sites: inventory::sites(
                case,
                &ledger,
                &live_set,
                before.as_ref().map(|(_, live_set)| live_set),
                |site| self.assessment.growth.get(&(self.target, site)).copied(),
            ),
            flame: Flame::of(&live_set, self.folds, MOST_STACKS),
            segments,
            segments_note,
        })
    }
}
