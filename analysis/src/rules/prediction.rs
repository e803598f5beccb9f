//! How fast growth goes, and when it will have filled the card.

use gpuleak_format::Memory;

use crate::loops::{Calls, Loop};
use crate::{Case, Evidence, Finding};

/// `turns` are those that the finding's rate is for.
pub fn add(case: &Case, within: &Loop, turns: u64, finding: &mut Finding) {
    let Some(rate @ 1..) = finding.bytes_per_iteration else { return };
    // A dry run's kernels take no time.
    let seconds = seconds_of(case, within).filter(|_| case.process.dry_run.setup.is_none());
    let seconds_per_turn = seconds.map(|seconds| seconds / turns as f64);
    finding.evidence.extend(within.calls.and_then(|calls| counted_calls(case, calls)));
    finding.bytes_per_second =
        seconds_per_turn.filter(|&seconds| seconds > 0.0).map(|seconds| rate as f64 / seconds);
    finding.may_be_setup = within.only_builds;

    let has_failed = case.marks.iter().any(|mark| mark.is_failure_on(finding.device));
    let Some(card) = case.process.devices.get(&finding.device) else { return };
    if has_failed || finding.memory == Some(Memory::Pinned) {
        return;
    }
    let iterations =
        card.total_bytes.saturating_sub(case.survey.peaks[&finding.device].peak_with_others) / rate;
    finding.seconds_until_full = seconds_per_turn.map(|seconds| seconds * iterations as f64);
    finding.iterations_until_full = Some(iterations);
    finding.evidence.push(Evidence::FillsCard { capacity_bytes: card.total_bytes, iterations });
}

/// For the whole loop, at the pace that it had after its first turn, which is slow.
fn seconds_of(case: &Case, within: &Loop) -> Option<f64> {
    let starts = &case.survey.turns.iterations;
    let from = starts.partition_point(|start| start.position <= within.first);
    let to = starts.partition_point(|start| start.position <= within.last).max(from);
    let [first, .., last] = starts[from..to] else { return None };
    let share = (last.position - first.position) as f64 / (within.last - within.first) as f64;
    Some(last.time_us.saturating_sub(first.time_us) as f64 / 1e6 / share)
}

fn counted_calls(case: &Case, calls: Calls) -> Option<Evidence> {
    let frame = case.process.stacks.innermost_frame(calls.line)?;
    let function = frame.method().unwrap_or_else(|| frame.function.clone());
    Some(Evidence::CountsCalls { function, line: frame.line.filter(|_| !calls.are_all) })
}
