//! Driver allocations outside PyTorch's segments that grow with a loop.

use gpuleak_format::{Device, Frame, Layer, Memory, Origin, StackId};
use rustc_hash::FxHashMap;

use super::{Case, Finding, Kind, Severity, growth, total};
use crate::trend::Trend;
use crate::units::count;

/// A loop that does nothing but allocate, and no more often than this, may be setting up.
const MOST_SETUP_TURNS: u64 = 4;
/// With this long after its last allocation, and three times its own length, a loop was setting up.
const QUIET_US: u64 = 2_000_000;

type Member<'a> = (StackId, &'a Trend);

pub fn find(case: &Case) -> Vec<Finding> {
    let mut groups: FxHashMap<_, Vec<Member>> = FxHashMap::default();
    for (&device, trends) in &case.survey.trends {
        for (stack, trend) in (0..).zip(trends) {
            if let Some(memory) = trend.driver.filter(|_| {
                trend.accumulates()
                    && trend.is_still_climbing()
                    && !case.survey.loops.has_gone_quiet(stack, trend.climb.swells)
            }) {
                groups
                    .entry((
                        device,
                        memory,
                        case.process.stacks.site(stack),
                        case.survey.loops.unit_of(stack).map(|unit| unit.within),
                    ))
                    .or_default()
                    .push((stack, trend));
            }
        }
    }
    groups
        .into_iter()
        .filter_map(|((device, memory, ..), group)| judge(case, device, memory, group))
        .collect()
}

fn judge(case: &Case, device: Device, memory: Memory, mut group: Vec<Member>) -> Option<Finding> {
    group.sort_by_key(|(_, trend)| std::cmp::Reverse(trend.grown_bytes()));
    let ((stack, trend), loops) = (group[0], &case.survey.loops);
    let unit = loops.unit_of(stack)?;
    let (within, turns) = (&loops.all[unit.within], trend.turns());
    let bytes = total(group.iter().map(|(_, trend)| trend.grown_bytes()));
    let is_freed = trend.at_exit.blocks * 2 < trend.climb.top.blocks;
    let time_at = |position| {
        case.survey
            .turns
            .get(case.survey.turns.partition_point(|turn| turn.0 <= position).wrapping_sub(1))
            .map_or(0, |turn| turn.1)
    };
    let (began, ended) = (time_at(within.first), time_at(within.last));
    let is_followed = case.is_long(within.last + 1..case.survey.end + 1)
        || case.survey.end_us.saturating_sub(ended) > QUIET_US.max(3 * (ended - began));
    let only_builds =
        growth::only_builds(case, device, unit) && case.steps_in(within.first..within.last + 1) < 2;
    if bytes == 0 || only_builds && (is_freed || turns <= MOST_SETUP_TURNS) {
        return None;
    }
    let doubt = match () {
        () if !case.process.sees(Layer::Driver) || case.process.lost_events > 0 => {
            Some("Its frees may lie in a gap of the trace.")
        }
        () if growth::replaces_elders(case, device, trend, within) => Some(growth::REPLACES_ELDERS),
        () if trend.was_emptied_unseen => Some(growth::EMPTIED_UNSEEN.0),
        () if only_builds && is_followed => {
            Some("The loop came to its end long before the job, and the growth with it.")
        }
        () if case.process.stacks.is_in_pinned_cache(stack) => {
            Some("It is PyTorch's cache of pinned memory, which pinned tensors fill.")
        }
        () => None,
    };
    let frames: Vec<_> = case.process.stacks.innermost_first(stack).collect();
    let (call, library) = (frames.first().map_or("the driver", |frame| &frame.function), caller(&frames));
    let advice = match case.process.stacks.site(stack).map(|site| case.process.stacks.frame(site)) {
        Some(Frame { origin: Origin::User, native: Some(_), .. }) => {
            "Free it before the turn ends, on every path, or allocate it once outside the loop.".into()
        }
        _ => format!(
            "Release or destroy what this line gets from {}, or make it once outside the loop.",
            library.unwrap_or("its library")
        ),
    };
    let mut finding = Finding::new(
        Kind::NativeLeak,
        if doubt.is_some() { Severity::Info } else { Severity::Leak },
        device,
        bytes,
        advice,
    );
    let rate = |(_, member): &Member| member.slope().unwrap_or(0.0) * member.turns() as f64 / turns as f64;
    finding.bytes_per_iteration = Some(group.iter().map(rate).sum::<f64>().round() as u64);
    finding.sites = case.sites(group.iter().map(|(stack, trend)| (*stack, trend.grown_bytes())));
    (finding.stack, finding.library, finding.memory) = (Some(stack), library.map(Into::into), Some(memory));
    let by = library.map_or(String::new(), |library| format!(", called by {library},"));
    let kind = if memory == Memory::Pinned { "pinned host memory" } else { "memory" };
    finding.evidence.push(format!(
        "{call}{by} left more {kind} in {} of {}.",
        trend.rises().min(turns),
        count(turns, "iteration")
    ));
    match doubt {
        Some(doubt) => finding.evidence.push(doubt.into()),
        None if memory != Memory::Pinned => growth::predict(case, within, turns, &mut finding),
        None => {}
    }
    Some(finding)
}

/// The library that made the call, past the driver and its runtime.
fn caller<'a>(frames: &[&'a Frame]) -> Option<&'a str> {
    let mut libraries =
        frames.iter().map_while(|frame| frame.native.as_ref()).map(|native| native.library.as_str());
    libraries.find(|library| !library.starts_with("libcuda"))
}
