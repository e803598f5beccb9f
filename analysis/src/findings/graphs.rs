//! Graphs that pile up through a loop and go when it ends, with no backward: evaluation with autograd on.

use gpuleak_format::{Block, Device, Holder, Step};
use rustc_hash::FxHashMap;

use super::{Case, Explained, Finding, Kind, Severity, advice, total};
use crate::paths::Path;
use crate::sighting::Hold;
use crate::trend::Trend;

pub fn find(case: &Case, explained: &mut Explained) -> Vec<Finding> {
    let (survey, mut piles) = (case.survey, Vec::new());
    for sighting in &survey.sightings {
        let mut found: FxHashMap<_, Vec<(Block, &Holder)>> = FxHashMap::default();
        for seen in &sighting.blocks {
            if let Hold::Path(holder) = sighting.hold(seen)
                && holder.steps.contains(&Step::Graph)
                && survey.loops.unit_of(seen.block.stack).is_some()
                && !survey.has_backward(seen.block.born..survey.death_of(&seen.block) + 1)
            {
                found
                    .entry((seen.device, Path::of(holder).container()))
                    .or_default()
                    .push((seen.block, holder));
            }
        }
        let spans_turns = |blocks: &[(Block, &Holder)]| {
            // A short loop within a long one has no turns of its own, but each of its inputs is saved.
            let stacks = blocks.iter().map(|(block, _)| block.stack);
            let mut inputs =
                Vec::from_iter(stacks.filter(|&stack| !case.process.stacks.is_in_forward(stack)));
            inputs.sort_unstable();
            (has_gone(case, blocks) && inputs.chunk_by(PartialEq::eq).any(|same| same.len() > 3))
                || survey.turns_in(blocks[0].0.born + 1..blocks[blocks.len() - 1].0.born + 1) >= 3
        };
        piles.extend(found.into_iter().filter(|(_, blocks)| spans_turns(blocks)));
    }
    piles.sort_by_key(|(_, blocks)| std::cmp::Reverse(total(blocks.iter().map(|(block, _)| block.size))));
    piles
        .iter()
        .filter_map(|((device, path), blocks)| judge(case, *device, path, blocks, explained))
        .collect()
}

/// Graphs that the job's end cut short may have been waiting for their backward.
fn has_gone(case: &Case, blocks: &[(Block, &Holder)]) -> bool {
    case.survey.death_of(&blocks[0].0) < case.survey.end
}

fn judge(
    case: &Case,
    device: Device,
    path: &Path,
    blocks: &[(Block, &Holder)],
    explained: &mut Explained,
) -> Option<Finding> {
    let trends = case.survey.trends.get(&device)?;
    let by_stack = |bytes: fn(&Trend) -> u64| -> FxHashMap<_, _> {
        blocks
            .iter()
            .filter_map(|(block, _)| Some((block.stack, bytes(trends.get(block.stack as usize)?))))
            .collect()
    };
    // A pile that comes and goes within one turn is in no trend.
    let stacks = Some(by_stack(Trend::grown_bytes))
        .filter(|grown| grown.values().any(|bytes| *bytes > 0) || !has_gone(case, blocks));
    let stacks = stacks.unwrap_or_else(|| by_stack(Trend::most_within_turns));
    let bytes = total(stacks.values().copied());
    if stacks.keys().any(|stack| explained.contains(&(device, *stack))) || !case.is_large(device, bytes) {
        return None;
    }
    explained.extend(stacks.keys().map(|stack| (device, *stack)));
    let holders: Vec<_> = blocks.iter().map(|(_, holder)| *holder).collect();
    let mut finding =
        Finding::new(Kind::RetainedGraph, Severity::Waste, device, bytes, advice::for_graph(path))
            .held_by(&holders);
    finding.sites = case.sites(stacks.into_iter());
    finding
        .evidence
        .push("The graphs of several iterations stayed together, and no backward used them.".into());
    Some(finding)
}
