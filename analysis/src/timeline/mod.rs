//! Memory by role over a run or over one iteration, by event or by time.

mod recorder;
mod series;

use std::ops::Range;

use gpuleak_format::{Mark, MarkKind, Position};
pub use recorder::TimelineRecorder;

use crate::{Case, RoleBytes};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Axis {
    /// Positions in the trace. A short job spends most of its time starting, so this shows its steps best.
    #[default]
    Events,
    /// Microseconds.
    Time,
}

/// In bytes. What is unknown is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Levels {
    pub live: u64,
    pub reserved: u64,
    pub used: u64,
    /// They add up to `live`, except where events were thinned out and in a process without PyTorch.
    pub roles: RoleBytes,
}

/// The stretch from `start` to the next point.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    pub start: u64,
    /// Its roles are those of the moment when most was live.
    pub highest: Levels,
    pub last: Levels,
}

/// A mark. Of one kind, a point has only its last.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tick {
    pub at: u64,
    pub kind: MarkKind,
    pub index: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Timeline {
    pub axis: Axis,
    /// It is not empty.
    pub span: Range<u64>,
    pub points: Vec<Point>,
    pub ticks: Vec<Tick>,
    /// The kind of mark that counts its iterations.
    pub counted: Option<MarkKind>,
}

/// The work between two steps or turns of a loop.
#[derive(Clone, Debug, PartialEq)]
pub struct Iteration {
    /// `Step` or `Loop`.
    pub kind: MarkKind,
    /// The numbers of those that it covers: one, unless marks were left out. What follows the last step has none.
    pub numbers: Range<u64>,
    pub span: Range<Position>,
}

impl Axis {
    pub fn of(self, position: Position, time_us: u64) -> u64 {
        match self {
            Self::Events => position,
            Self::Time => time_us,
        }
    }
}

impl Levels {
    #[inline]
    pub fn raise_to(&mut self, other: &Self) {
        if other.live > self.live {
            self.live = other.live;
            self.roles = other.roles;
        }
        self.reserved = self.reserved.max(other.reserved);
        self.used = self.used.max(other.used);
    }
}

impl Timeline {
    /// From 0 at its start to 1 at its end.
    pub fn share_at(&self, at: u64) -> f64 {
        (at.saturating_sub(self.span.start) as f64 / (self.span.end - self.span.start) as f64).min(1.0)
    }

    pub fn highest(&self) -> Levels {
        let mut highest = Levels::default();
        for point in &self.points {
            highest.raise_to(&point.highest);
        }
        highest
    }
}

impl<'a> Case<'a> {
    /// Moving a model's weights one by one is a loop too, but nobody counts its turns.
    fn working_loop_marks(&self) -> impl Iterator<Item = &'a Mark> + use<'a> {
        let case = *self;
        let only_builds = move |mark: &Mark| {
            case.survey.loops.outermost_of(mark.stack).is_some_and(|within| case.only_builds(within))
        };
        self.survey.loop_marks.iter().filter(move |mark| !only_builds(mark))
    }

    /// The optimizer's steps, or in a job that makes none, the turns of its loop.
    fn iteration_marks(&self) -> Vec<&'a Mark> {
        let steps = Vec::from_iter(self.marks.iter().filter(|mark| mark.kind == MarkKind::Step));
        if steps.is_empty() { self.working_loop_marks().collect() } else { steps }
    }

    /// In order, up to `end`. Each mark ends the iteration of its number.
    pub fn iterations(&self, end: Position) -> impl DoubleEndedIterator<Item = Iteration> + use<'a> {
        let marks = self.iteration_marks();
        let count = if marks.is_empty() { 0 } else { marks.len() + 1 };
        let iteration = move |index: usize| {
            let before = index.checked_sub(1).map(|before| marks[before]);
            let first = before.map_or(marks[0].index, |mark| mark.index.saturating_add(1));
            let after = marks.get(index).map_or(first, |mark| mark.index.saturating_add(1));
            let span =
                before.map_or(0, |mark| mark.position)..marks.get(index).map_or(end, |mark| mark.position);
            Iteration { kind: marks[0].kind, numbers: first..after, span }
        };
        (0..count).map(iteration).filter(|iteration| !iteration.span.is_empty())
    }
}
