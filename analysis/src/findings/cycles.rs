//! Dead cycles that the collector frees, but late.

use gpuleak_format::{Device, Holder, Root, StackId};
use rustc_hash::FxHashMap;

use super::{Case, Explained, Finding, Kind, MIB, Severity, advice, total};
use crate::paths::Path;
use crate::sighting::Hold;

#[derive(Default)]
struct Garbage<'a> {
    /// The most that each stack had in it at one scan.
    stacks: FxHashMap<StackId, u64>,
    holders: Vec<&'a Holder>,
    /// Each turn adds to it.
    recurs: bool,
}

pub fn find(case: &Case, explained: &mut Explained) -> Vec<Finding> {
    let (survey, mut cycles) = (case.survey, FxHashMap::<(Device, &Root), Garbage>::default());
    for sighting in &survey.sightings {
        let mut found: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for seen in
            sighting.blocks.iter().filter(|seen| !explained.contains(&(seen.device, seen.block.stack)))
        {
            if let Hold::Path(holder @ Holder { root: Root::Cycle { .. }, .. }) = sighting.hold(seen) {
                found
                    .entry((seen.device, &holder.root, seen.block.stack))
                    .or_default()
                    .push((seen.block, holder));
            }
        }
        for ((device, root, stack), blocks) in found {
            let (oldest, newest) = (&blocks[0].0, &blocks[blocks.len() - 1].0);
            let recurs =
                sighting.position < survey.end && survey.turns_in(oldest.born + 1..newest.born + 1) >= 2;
            if recurs || case.is_long(sighting.position..survey.death_of(oldest)) {
                let garbage = cycles.entry((device, root)).or_default();
                let seen = total(blocks.iter().map(|(block, _)| block.size));
                let trend = survey.trends.get(&device).and_then(|trends| trends.get(stack as usize));
                let piles_up = trend.filter(|trend| {
                    trend.earlier_top.blocks.max(trend.climb.top.blocks) > 2
                        && (recurs || trend.earlier_top.blocks > 2)
                });
                let most = garbage.stacks.entry(stack).or_default();
                *most = seen.max(*most).max(piles_up.map_or(0, |trend| trend.grown_bytes()));
                garbage.holders.extend(blocks.iter().map(|(_, holder)| *holder));
                garbage.recurs |= piles_up.is_some();
            }
        }
    }
    let judge = |((device, root), garbage): ((Device, &Root), Garbage)| {
        let bytes = total(garbage.stacks.values().copied());
        let path = Path::shared_by(garbage.holders.iter().copied()).filter(|_| bytes >= MIB)?;
        // An import that fails inside a library leaves one cycle of frames, which the job cannot help.
        let is_stray = !garbage.recurs && matches!(root, Root::Cycle { head, .. } if head == "frame");
        let severity = Severity::waste_if(case.is_large(device, bytes) && !is_stray);
        let mut finding = Finding::new(Kind::Cycle, severity, device, bytes, advice::for_cycle(&path))
            .held_by(&garbage.holders);
        finding.sites = case.sites(garbage.stacks.iter().map(|(stack, bytes)| (*stack, *bytes)));
        finding.evidence.push(
            "Nothing can reach it, and it waited several iterations for Python's cyclic collector.".into(),
        );
        explained.extend(garbage.stacks.keys().map(|stack| (device, *stack)));
        Some(finding)
    };
    cycles.into_iter().filter_map(judge).collect()
}
