//! A moment that the view stands at, and the ways to the next.

use anyhow::Result;
use gpuleak_analysis::Axis;
use gpuleak_format::{Device, Mark, Position};
use gpuleak_report::text;
use gpuleak_trace::{Moment, NamedPosition, Trace};

#[derive(Clone)]
pub struct Cursor {
    pub place: NamedPosition,
    pub time_us: u64,
}

/// The stored marks and the `loop` marks, each in order.
fn lists(trace: &Trace) -> [&[Mark]; 2] {
    [&trace.marks, trace.case().map_or(&[], |case| &case.survey.loop_marks)]
}

fn order(mark: &Mark) -> (Position, u64) {
    (mark.position, mark.time_us)
}

impl From<&Mark> for Cursor {
    fn from(mark: &Mark) -> Self {
        Self {
            place: NamedPosition { name: mark.to_string(), position: mark.position },
            time_us: mark.time_us,
        }
    }
}

impl Cursor {
    pub fn at_end(trace: &Trace) -> Self {
        let time_us = trace.last.time_us().max(trace.marks.last().map_or(0, |mark| mark.time_us));
        let name = if trace.process.ending.is_some() {
            "end".into()
        } else {
            format!("{:.1} s", time_us as f64 / 1e6)
        };
        Self { place: NamedPosition { name, position: trace.last.position() }, time_us }
    }

    pub fn at(moment: &Moment, trace: &Trace, device: Device) -> Result<Self> {
        let place = if *moment == Moment::Peak && !trace.process.has_pytorch() {
            Moment::peak_with_others(trace, device)?
        } else {
            moment.find(trace, device)?
        };
        Ok(match Self::mark_at(&place, trace) {
            Some(mark) => mark.into(),
            None => Self { time_us: trace.ledger_at(place.position)?.time_us(), place },
        })
    }

    fn mark_at<'a>(place: &NamedPosition, trace: &'a Trace) -> Option<&'a Mark> {
        let here = |marks: &'a [Mark]| {
            marks[marks.partition_point(|mark| mark.position < place.position)..]
                .iter()
                .take_while(|mark| mark.position == place.position)
        };
        lists(trace).into_iter().flat_map(here).find(|mark| mark.to_string() == place.name)
    }

    /// With the name that the program gave its mark.
    pub fn title(&self, trace: &Trace) -> String {
        Self::mark_at(&self.place, trace).map_or(self.place.name.clone(), text::mark_name)
    }

    pub fn on(&self, axis: Axis) -> u64 {
        axis.of(self.place.position, self.time_us)
    }

    pub fn near(place: u64, axis: Axis, trace: &Trace) -> Option<Self> {
        let marks = lists(trace).into_iter().flatten().filter(|mark| trace.is_whole_at(mark.position));
        marks.min_by_key(|mark| axis.of(mark.position, mark.time_us).abs_diff(place)).map(Into::into)
    }

    /// Without a start, it steps from past the end.
    pub fn step(from: Option<&Self>, forward: bool, long: bool, trace: &Trace) -> Option<Self> {
        let here = from.map_or((Position::MAX, 0), |cursor| (cursor.place.position, cursor.time_us));
        let is_stop = |mark: &&Mark| !(long && mark.kind.is_frequent()) && trace.is_whole_at(mark.position);
        let lists = lists(trace).into_iter();
        let found = if forward {
            lists
                .filter_map(|marks| {
                    marks[marks.partition_point(|mark| order(mark) <= here)..].iter().find(is_stop)
                })
                .min_by_key(|mark| order(mark))
        } else {
            lists
                .filter_map(|marks| {
                    marks[..marks.partition_point(|mark| order(mark) < here)].iter().rfind(is_stop)
                })
                .max_by_key(|mark| order(mark))
        };
        found.map(Into::into)
    }
}
