//! A trace's timelines. They take a replay of their own, which only pictures pay for.

use std::ops::Range;

use anyhow::Result;
use gpuleak_analysis::{Axis, Ledger, Timeline, TimelineRecorder};
use gpuleak_format::{Device, Position, Stretch};

use crate::trace::Trace;

const POINTS_OF_RUN: u64 = 1024;
const POINTS_OF_SPAN: u64 = 512;

impl Trace {
    /// A later call replays only what has been read since.
    pub fn timeline(&self, device: Device, axis: Axis) -> Result<Timeline> {
        let case = self.case()?;
        let mut kept = self.whole_timeline.borrow_mut();
        let new = || TimelineRecorder::new(Ledger::default(), POINTS_OF_RUN, &case, &[]);
        let recorder = kept.get_or_insert_with(new);
        self.reader.borrow_mut().replay(recorder.position(), self.last.position(), &mut |stretch| {
            recorder.follow(stretch, &case, &self.readings)
        })?;
        recorder.read_until(u64::MAX, &case, &self.readings);
        Ok(recorder.timeline(device, axis, &case))
    }

    /// For a span of which nothing was thinned out.
    pub fn timeline_in(&self, span: Range<Position>, device: Device, axis: Axis) -> Result<Timeline> {
        let case = self.case()?;
        let start = self.ledger_at(span.start)?.into_owned();
        let mut recorder = TimelineRecorder::new(start, POINTS_OF_SPAN, &case, &self.readings);
        self.follow(span.start, span.end, |ledger, change| match change {
            Some((event, _)) => recorder.follow(Stretch::Events(&[*event]), &case, &self.readings),
            None => recorder.follow(Stretch::Leap(ledger.keyframe()), &case, &self.readings),
        })?;
        Ok(recorder.timeline(device, axis, &case))
    }

    /// A snapshot's gap stands for the time before its history, of which only the end is known.
    pub fn is_whole_in(&self, span: &Range<Position>) -> bool {
        let is_thinned = |gap: &Range<Position>| gap.start < span.end && span.start < gap.end;
        self.process.is_imported || !self.reader.borrow().gaps().iter().any(is_thinned)
    }
}
