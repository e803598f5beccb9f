//! The names of the points at which two runs are compared, and the sentences about them.

use std::cmp::Reverse;

use gpuleak_analysis::{ComparedPoint, Comparison, Conclusion, NOTABLE_BYTES, Role, Stage};

use crate::text::{self, size};
use crate::wording;

const MOST_ROLES: usize = 3;

/// A mark's is what `--at` takes.
pub fn stage_name(stage: Stage) -> String {
    match stage {
        Stage::Mark(mark) => mark.to_string(),
        Stage::Forward(0) => "first forward".into(),
        Stage::Forward(step) => format!("forward of step {}", step + 1),
        Stage::PeakOfStep(step) => format!("peak of step {}", step + 1),
        Stage::Peak => "peak".into(),
        Stage::End => "end".into(),
    }
}

/// "user:2 warmed up (good: user:1)".
pub fn point_name(point: &ComparedPoint) -> String {
    let [good, bad] = point.stages.map(stage_name);
    let of_good = if good == bad { String::new() } else { format!(" (good: {good})") };
    match point.stages[1] {
        Stage::Mark(mark) => text::mark_name(mark) + &of_good,
        _ => bad + &of_good,
    }
}

pub fn summary(comparison: &Comparison) -> Vec<String> {
    let sentences = comparison.conclusions.iter().map(|&conclusion| sentence(conclusion, &comparison.points));
    sentences.chain(comparison.point_of_most_excess().and_then(what_grew)).collect()
}

/// The roles and the module that differ most there.
fn what_grew(point: &ComparedPoint) -> Option<String> {
    let [good, bad] = point.roles;
    let mut roles =
        Vec::from_iter(Role::ALL.into_iter().filter(|&role| good[role].abs_diff(bad[role]) >= NOTABLE_BYTES));
    roles.sort_by_key(|&role| Reverse(good[role].abs_diff(bad[role])));
    if roles == [Role::Other] {
        return None;
    }
    let changes = roles
        .iter()
        .take(MOST_ROLES)
        .map(|&role| format!("{} {}", text::change(good[role], bad[role]), wording::role_name(role)));
    let changes = Some(Vec::from_iter(changes).join(", ")).filter(|changes| !changes.is_empty())?;
    let module = point.modules.first().map(|found| (&found.module, found.roles.map(|roles| roles.total())));
    let module = module.filter(|(_, [good, bad])| good.abs_diff(*bad) >= NOTABLE_BYTES).map(
        |(module, [good, bad])| {
            format!(
                " The module that differs most is {}, with {}.",
                wording::module(module),
                text::change(good, bad)
            )
        },
    );
    Some(format!("At {}, the bad run has {changes}.{}", point_name(point), module.unwrap_or_default()))
}

fn sentence(conclusion: Conclusion, points: &[ComparedPoint]) -> String {
    let name = |point: usize| point_name(&points[point]);
    let good = |point: usize| size(points[point].live_bytes[0]);
    let bad = |point: usize| size(points[point].live_bytes[1]);
    match conclusion {
        Conclusion::EarlyState { bytes } => format!(
            "In the bad run the optimizer's state ({}) is allocated before the first forward pass. The good \
             run has none by then.",
            size(bytes)
        ),
        Conclusion::SameStepLater { point } => format!(
            "The good run has {} live at the forward pass of step 2, and the bad run {} at that of step 1: \
             the good run allocates the same memory, only one step later.",
            good(point),
            bad(point)
        ),
        Conclusion::ExtraBesidesState { point, bytes } => {
            format!("Besides that state, the bad run has {} more at {}.", size(bytes), name(point))
        }
        Conclusion::FirstDifference { point } => format!(
            "The runs first differ at {}: {} live in the bad run, and {} in the good one.",
            name(point),
            bad(point),
            good(point)
        ),
        Conclusion::FailedWithoutHigherPeak { point } => format!(
            "The bad run ran out of memory although its peak, {}, is no higher than the good run's {}.",
            bad(point),
            good(point)
        ),
        Conclusion::PeaksDiffer { point } => {
            format!("The peak is {} in the bad run, and {} in the good one.", bad(point), good(point))
        }
        Conclusion::PeaksAlike { point } => format!("The peaks are about the same, at {}.", bad(point)),
        Conclusion::SmallDifference { point } => {
            let [good_bytes, bad_bytes] = points[point].live_bytes;
            let change = text::change(good_bytes, bad_bytes);
            format!(
                "The runs differ most at {}: {change} in the bad run, which has {} live.",
                name(point),
                bad(point)
            )
        }
        Conclusion::SitesDiffer { point } => {
            format!(
                "Both runs have the same amount live, but at {} it was allocated by different lines.",
                name(point)
            )
        }
        Conclusion::NoDifference => "The runs do not differ at any point that they share.".into(),
    }
}
