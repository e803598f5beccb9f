//! Tells the loops that do a job's work from those that build what it works with.

use gpuleak_format::{Mark, MarkKind, NO_STACK};
use gpuleak_libraries::Activity;

use super::Survey;
use crate::Stacks;
use crate::loops::Loop;
use crate::thresholds::{BUILDING, BUILDING_IN_LIBRARY, FEWEST_STEPS, NEARLY_ALL};

/// Whether the loop itself calls the optimizer, and does not only run now and then between its steps.
pub fn trains_in(found: &Loop, marks: &[Mark], stacks: &Stacks) -> bool {
    let during = marks[marks.partition_point(|mark| mark.position < found.first)..].iter();
    let steps =
        during.take_while(|mark| mark.position <= found.last).filter(|mark| mark.kind == MarkKind::Step);
    let mut own = steps.filter(|step| step.stack == NO_STACK || stacks.is_below(found.caller, step.stack));
    own.nth(FEWEST_STEPS - 1).is_some()
}

pub(super) fn classify_loops(survey: &mut Survey, marks: &[Mark], stacks: &Stacks) {
    let loops = &survey.loops;
    let mut kept = vec![0; loops.all.len()];
    for life in &survey.lifetimes.all {
        for unit in loops.around(life.block.stack) {
            let found = &loops.all[unit.within];
            let starts = survey.starts_of(unit);
            // A loop that runs several times keeps each block only beyond its own run.
            let runs_again = found.outer.is_some() || loops.whole_part(found.caller).entries > 1;
            let is_kept = life.died > found.last
                || runs_again && starts.turn_at(life.died) > starts.turn_at(life.block.born) + 1;
            kept[unit.within] += u64::from(is_kept);
        }
    }
    let only_builds = |(within, found): (usize, &Loop)| {
        let runs_model = loops.stacks_in(within).any(|stack| stacks.is_in(stack, Activity::Forward));
        let all_but_last_turn = found.allocations - found.allocations / found.turns.max(1);
        let is_one_call = !stacks.is_librarys_from(NO_STACK, found.caller)
            && loops.stacks_in(within).all(|stack| stacks.is_librarys_from(found.caller, stack));
        let share = if is_one_call { BUILDING_IN_LIBRARY } else { BUILDING };
        !runs_model && share.is_reached(kept[within], all_but_last_turn) && !trains_in(found, marks, stacks)
    };
    let mut flags = Vec::from_iter(loops.all.iter().enumerate().map(only_builds));
    let working = loops.all.iter().zip(&flags).filter(|(_, only_builds)| !**only_builds);
    let work_begins = working.map(|(found, _)| found.first).min().unwrap_or(survey.end);
    for (found, only_builds) in loops.all.iter().zip(&mut flags) {
        // A handler that is called for as long as the server works is no setup, even if it only stores uploads.
        let serves = found.calls.is_some()
            && work_begins < found.first.midpoint(found.last)
            && NEARLY_ALL.is_reached(found.last, loops.last_allocation());
        *only_builds &= !serves;
    }
    let mut works = vec![false; loops.clocks.len()];
    for (found, only_builds) in survey.loops.all.iter_mut().zip(flags) {
        found.only_builds = only_builds;
        works[found.clock] |= !only_builds && !found.is_minor;
    }
    let working = survey.turns.iterations.iter().filter(|start| works[start.clock]);
    survey.working_iterations = working.map(|start| start.position).collect();
}
