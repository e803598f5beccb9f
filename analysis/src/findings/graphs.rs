//! Graphs that pile up through a loop and go when it ends, with no backward: evaluation with autograd on.

use gpuleak_format::{Block, Device, Holder, Step};
use rustc_hash::FxHashMap;

use super::{Case, Explained, Finding, Kind, Severity, advice, total};
use crate::paths::Path;
use crate::sighting::Hold;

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
            survey.turns_in(blocks[0].0.born + 1..blocks[blocks.len() - 1].0.born + 1) >= 3
        };
        piles.extend(found.into_iter().filter(|(_, blocks)| spans_turns(blocks)));
    }
    piles.sort_by_key(|(_, blocks)| std::cmp::Reverse(total(blocks.iter().map(|(block, _)| block.size))));
    piles
        .iter()
        .filter_map(|((device, path), blocks)| judge(case, *device, path, blocks, explained))
        .collect()
}

fn judge(
    case: &Case,
    device: Device,
    path: &Path,
    blocks: &[(Block, &Holder)],
    explained: &mut Explained,
) -> Option<Finding> {
    let trends = case.survey.trends.get(&device)?;
    let most = |(block, _): &(Block, _)| Some((block.stack, trends.get(block.stack as usize)?.grown_bytes()));
    let stacks: FxHashMap<_, _> = blocks.iter().filter_map(most).collect();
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
