//! The timelines of one device: the whole run along both axes, and as many single iterations as there is room for.

use std::collections::BTreeMap;

use anyhow::Result;
use gpuleak_analysis::{Axis, Iteration, Timeline};
use gpuleak_format::{Device, MarkKind};
use gpuleak_trace::Trace;
use serde_json::{Value, json};

use crate::timeline::Chart;
use crate::wording;

const MOST_ITERATIONS: usize = 40;
/// Each takes a replay from a keyframe, which in a long trace is far away.
const MOST_ITERATIONS_OF_LONG_RUN: usize = 12;
const LONG_RUN_EVENTS: u64 = 500_000;
const FIRST_ITERATIONS: usize = 3;

pub struct Charts {
    pub svgs: Vec<String>,
    /// The name and the span of each that follows the first two.
    pub iterations: Value,
}

pub fn of(trace: &Trace, device: Device, most_bytes: usize) -> Result<Charts> {
    let case = trace.case()?;
    let draw = |timeline: &Timeline, iteration| {
        Chart { case, device, timeline, iteration, account: None }.svg().replace(r#" id="title""#, "")
    };
    let mut drawn = Vec::new();
    let mut bytes = 0;
    for iteration in by_interest(trace, device)? {
        let name = wording::iteration(&iteration);
        let svg = draw(&trace.timeline_in(iteration.span.clone(), device, Axis::Events)?, Some(name.clone()));
        bytes += svg.len();
        if bytes > most_bytes {
            break;
        }
        drawn.push((iteration.span, name, svg));
    }
    drawn.sort_by_key(|(span, ..)| span.start);
    let iterations = drawn.iter().map(|(span, name, _)| json!([name, span.start, span.end])).collect();
    let whole = [
        draw(&trace.timeline(device, Axis::Events)?, None),
        draw(&trace.timeline(device, Axis::Time)?, None),
    ];
    Ok(Charts { svgs: whole.into_iter().chain(drawn.into_iter().map(|(.., svg)| svg)).collect(), iterations })
}

/// Those with the last failure and the peak, the first and the last ones, and then others, evenly spaced.
fn by_interest(trace: &Trace, device: Device) -> Result<Vec<Iteration>> {
    let end = trace.last.position();
    let case = trace.case()?;
    // A long run has millions, so they are not kept.
    let all = || case.iterations(end).filter(|iteration| trace.is_whole_in(&iteration.span));
    let count = all().count();
    let most = if end > LONG_RUN_EVENTS { MOST_ITERATIONS_OF_LONG_RUN } else { MOST_ITERATIONS };
    let failure =
        trace.marks_of(MarkKind::Oom).rfind(|mark| mark.is_failure_on(device)).map(|mark| mark.position);
    let around = |position| all().position(|found| found.span.start < position && position <= found.span.end);
    let at_failure_and_peak =
        failure.into_iter().chain([trace.last.totals(device).peak_position]).filter_map(around);
    let ends = (0..FIRST_ITERATIONS).chain(count.saturating_sub(2)..count);
    let mut chosen = Vec::new();
    for index in at_failure_and_peak.chain(ends).chain((0..count).step_by(count.div_ceil(most).max(1))) {
        if index < count && !chosen.contains(&index) {
            chosen.push(index);
        }
    }
    let place = |index| chosen.iter().position(|&wanted| wanted == index);
    let found = all().enumerate().filter_map(|(index, iteration)| Some((place(index)?, iteration)));
    Ok(BTreeMap::from_iter(found).into_values().collect())
}
