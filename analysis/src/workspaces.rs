//! Tells cuBLAS's workspaces from tensors. One has no Python path and one of a few sizes, and stays.

use gpuleak_format::Position;
use gpuleak_libraries::WORKSPACE_SIZES;
use rustc_hash::FxHashSet;

use crate::Survey;
use crate::scans::Hold;
use crate::survey::Lifetime;
use crate::thresholds::MOST_USUAL_WORKSPACES;

/// The allocator does not split off less than this, so a block can be that much larger than its request.
const UNSPLIT_BYTES: u64 = 1 << 20;
/// Between two allocations there can be the events of a new segment.
const NEXT_ALLOCATION: Position = 4;

/// By position of birth.
pub fn find(survey: &Survey) -> FxHashSet<Position> {
    let mut found: FxHashSet<Position> = FxHashSet::default();
    for &device in survey.peaks.keys() {
        let survivors = survey
            .lifetimes
            .all
            .iter()
            .filter(|life| life.device == device && !life.is_drivers && lasts(survey, life));
        let survivors = Vec::from_iter(survivors);
        for size in WORKSPACE_SIZES {
            let of_size = survivors.iter().filter(|life| may_have_size(life, size));
            let pathless = Vec::from_iter(of_size.filter(|life| !has_path(survey, life)));
            // Tensors are seldom of any size but a round one.
            let has_unusual_size = |life: &Lifetime| !size.is_power_of_two() && life.block.size == size;
            // A stream's first multiplication makes cuBLAS's and then cuBLASLt's.
            let follows_another = |life: &Lifetime| {
                size == WORKSPACE_SIZES[2]
                    && (1..=NEXT_ALLOCATION).any(|back| found.contains(&life.block.born.wrapping_sub(back)))
            };
            let is_workspace = |life: &Lifetime| {
                let is_usual = pathless.len() <= MOST_USUAL_WORKSPACES;
                has_unusual_size(life)
                    || follows_another(life)
                    || was_looked_for(survey, life) && (is_usual || came_with_other_size(survey, life))
            };
            let births =
                Vec::from_iter(pathless.iter().filter(|life| is_workspace(life)).map(|life| life.block.born));
            found.extend(births);
        }
    }
    found
}

/// Lightning clears the workspaces when a Trainer is done.
fn lasts(survey: &Survey, life: &Lifetime) -> bool {
    life.died >= survey.end.min(survey.loops.last_allocation()) || life.block.size == WORKSPACE_SIZES[0]
}

fn may_have_size(life: &Lifetime, size: u64) -> bool {
    let spare = if size > UNSPLIT_BYTES { UNSPLIT_BYTES } else { 0 };
    (size..=size + spare).contains(&life.block.size)
}

fn has_path(survey: &Survey, life: &Lifetime) -> bool {
    let later = survey.scans.iter().rev().take_while(|scan| scan.position > life.block.born);
    later.into_iter().any(|scan| scan.find(life.block.born).is_some_and(|found| found.is_listed()))
}

fn was_looked_for(survey: &Survey, life: &Lifetime) -> bool {
    let mut later = survey.scans.iter().rev().take_while(|scan| scan.position > life.block.born);
    later.any(|scan| {
        scan.scan.covers_variables()
            && scan.find(life.block.born).is_some_and(|found| !matches!(scan.hold(found), Hold::Path(_)))
    })
}

/// A multiplication allocates its result first, and the workspace with the same stack.
fn came_with_other_size(survey: &Survey, life: &Lifetime) -> bool {
    let used = survey.lifetimes.use_of(life.device, life.block.stack);
    let lists_all =
        survey.scans.iter().any(|scan| scan.position > life.block.born && scan.scan.lists_every_block());
    lists_all && used.is_some_and(|used| used.first_size != life.block.size)
}
