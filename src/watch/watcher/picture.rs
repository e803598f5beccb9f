//! Makes what the view draws: the run's summary, and the picture of one device at the cursor.

use std::borrow::Cow;

use anyhow::Result;
use gpuleak_analysis::{Ledger, MarkBook, Timeline};
use gpuleak_format::Device;
use gpuleak_report::flame::{Flame, MOST_STACKS};
use gpuleak_report::live_set::{LiveSet, MemoryFilter};
use gpuleak_report::model::{BreakdownReport, GroupReport};
use gpuleak_report::notices::{notices, notices_so_far};
use gpuleak_report::text::{self, inert};
use gpuleak_report::{inventory, summary, wording};
use gpuleak_trace::Trace;
use gpuleak_tui::model::{Group, Picture, Run, Target, Update};

use super::Watcher;
use crate::watch::assessment::Assessment;
use crate::watch::cursor::Cursor;

impl Watcher {
    pub(super) fn live_set(&self, cursor: &Cursor) -> Result<(Cow<'_, Ledger>, LiveSet<'_>)> {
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
    pub(super) fn timeline(&self, here: &Cursor) -> Result<(Timeline, Option<String>)> {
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
