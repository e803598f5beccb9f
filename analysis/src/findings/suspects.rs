//! The stacks that leave more alive turn after turn, gathered by what holds their blocks.

use std::cmp::Reverse;

use gpuleak_format::{Device, Holder, NO_STACK, Role, Root, StackId, Step};
use rustc_hash::FxHashMap;

use super::{Case, total};
use crate::FrameId;
use crate::loops::Unit;
use crate::paths::Path;
use crate::sighting::{Hold, Seen, Sighting};
use crate::trend::Trend;

const FEWEST_SWELLS: u64 = 4;
/// Without stacks all tensors count as one, so each thing that the job sets up late is a rise.
const FEWEST_STACKLESS_RISES: u64 = 8;

pub struct Suspect<'a> {
    pub device: Device,
    pub stack: StackId,
    pub trend: &'a Trend,
    pub unit: Unit,
    /// One tensor is replaced by a longer one.
    pub is_concatenated: bool,
    /// Of its blocks in the scan that explains most of them: the paths into one container, largest first.
    pub holders: Vec<&'a Holder>,
    pub held_by: HeldBy,
    pub role: Option<Role>,
    pub in_autocast: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum HeldBy {
    Container(Path),
    Native,
    Unknown(Option<FrameId>),
}

/// Suspects with one cause, the largest first.
pub type Group<'a> = Vec<Suspect<'a>>;

pub fn groups<'a>(case: &Case<'a>, is_innocent: impl Fn(&Suspect) -> bool) -> Vec<Group<'a>> {
    let mut suspects = Vec::new();
    for (&device, trends) in &case.survey.trends {
        suspects
            .extend((0..).zip(trends).filter_map(|(stack, trend)| Suspect::of(case, device, stack, trend)));
    }
    name_holders(case, &mut suspects);
    suspects.retain(|suspect| !is_innocent(suspect));
    suspects.sort_by_key(|suspect| Reverse(suspect.trend.grown_bytes()));
    let mut groups: Vec<Group> = Vec::new();
    for suspect in suspects {
        match groups.iter_mut().find(|group| has_same_cause(case, group, &suspect)) {
            Some(group) => group.push(suspect),
            None => groups.push(vec![suspect]),
        }
    }
    groups
}

/// A metric's `preds` and `target` grow for one reason.
fn has_same_cause(case: &Case, group: &Group, other: &Suspect) -> bool {
    let (first, site) = (&group[0], |suspect: &Suspect| case.process.stacks.site(suspect.stack));
    let are_siblings = match (&first.held_by, &other.held_by) {
        (HeldBy::Container(one), HeldBy::Container(another)) if one.root == another.root => {
            match (&one.steps[..], &another.steps[..]) {
                ([owner @ .., Step::Key(_), _], [same @ .., Step::Key(_), _]) => owner == same,
                ([owner @ .., Step::Attribute(_), _], [same @ .., Step::Attribute(_), _]) => {
                    owner == same
                        && (site(first) == site(other)
                            || first.holders.iter().any(|holder| holder.traits.in_metric)
                            || other.trend.grown_bytes() < first.trend.grown_bytes() / 10)
                }
                // A list of outputs, and the graphs that hang from them.
                (one, another) => one.starts_with(another) || another.starts_with(one),
            }
        }
        _ => false,
    };
    first.device == other.device
        && (are_siblings || group.iter().any(|member| member.held_by == other.held_by))
}

/// As in `self.seen = torch.cat([self.seen, new])`.
fn concatenates_onto_itself(source: &str) -> bool {
    source.split_once(" = ").is_some_and(|(target, value)| {
        let arguments =
            ["cat(", "concat(", "concatenate(", "stack("].iter().find_map(|call| value.split_once(call));
        let mut words =
            arguments.into_iter().flat_map(|(_, arguments)| arguments.split([',', '(', ')', ' ']));
        words.any(|word| {
            word.strip_prefix('[').unwrap_or(word).starts_with(target) && {
                let rest = &word.strip_prefix('[').unwrap_or(word)[target.len()..];
                !rest.starts_with(|next: char| next.is_alphanumeric() || next == '_')
            }
        })
    })
}

impl<'a> Suspect<'a> {
    fn of(case: &Case<'a>, device: Device, stack: StackId, trend: &'a Trend) -> Option<Self> {
        let (top, earlier, stacks) = (trend.climb.top, trend.earlier_top, &case.process.stacks);
        let accumulates = trend.accumulates();
        // Batches that get longer look the same in the events, so this takes the line's word for it.
        let is_concatenated = !accumulates
            && trend.climb.swells >= FEWEST_SWELLS
            && top.bytes / 2 >= earlier.bytes
            && stacks.innermost_first(stack).next()?.source.as_deref().is_some_and(concatenates_onto_itself);
        let rises_steadily = trend.climb.rises >= FEWEST_STACKLESS_RISES.max(trend.turns() / 2);
        let grows = (accumulates || is_concatenated)
            && (stack != NO_STACK || rises_steadily)
            && trend.is_still_climbing()
            && trend.driver.is_none()
            && !case.survey.loops.has_gone_quiet(stack, trend.climb.swells);
        (grows && !case.survey.is_in_private_pool(trend.last_address)).then_some(Self {
            device,
            stack,
            trend,
            unit: case.survey.loops.unit_of(stack)?,
            is_concatenated,
            holders: Vec::new(),
            held_by: HeldBy::Unknown(stacks.site(stack)),
            role: None,
            in_autocast: false,
        })
    }

    pub fn is_in_graph(&self) -> bool {
        self.holders.first().is_some_and(|holder| holder.steps.contains(&Step::Graph))
    }

    /// What a scan says of `blocks`, if it explains most of them.
    fn testimony(&self, sighting: &'a Sighting, blocks: &[&Seen]) -> Option<Testimony<'a>> {
        let mut candidates: FxHashMap<HeldBy, Vec<(&Seen, Option<&'a Holder>)>> = FxHashMap::default();
        for seen in blocks {
            match sighting.hold(seen) {
                Hold::Path(holder) => candidates
                    .entry(HeldBy::Container(Path::of(holder).container()))
                    .or_default()
                    .push((seen, Some(holder))),
                Hold::Native => candidates.entry(HeldBy::Native).or_default().push((seen, None)),
                Hold::Unknown => {}
            }
        }
        let bytes = |held: &[(&Seen, _)]| total(held.iter().map(|(seen, _)| seen.block.size));
        let explained: usize = candidates.values().map(Vec::len).sum();
        let most = candidates
            .into_iter()
            .max_by_key(|(_, held)| (held.len(), bytes(held), Reverse(held[0].0.block.born)));
        let (held_by, held) = most
            .filter(|(_, held)| (held.len() > 1 || self.is_concatenated) && explained * 2 > blocks.len())?;
        let mut holders: Vec<(&Holder, u64)> = Vec::new();
        for (seen, holder) in held.iter().filter_map(|(seen, holder)| Some((seen, (*holder)?))) {
            match holders.iter_mut().find(|(known, _)| std::ptr::eq(*known, holder)) {
                Some((_, sum)) => *sum = sum.saturating_add(seen.block.size),
                None => holders.push((holder, seen.block.size)),
            }
        }
        holders.sort_by_key(|(_, sum)| Reverse(*sum));
        let least = holders.first().map_or(0, |(_, most)| most / 2);
        let holders =
            holders.into_iter().filter(|(_, sum)| *sum >= least).map(|(holder, _)| holder).collect();
        Some(Testimony { held_by, holders, bytes: bytes(&held), role: sighting.role(held[0].0), sighting })
    }

    /// What most of the scans that saw enough say, or of equals, the shortest path.
    fn believe(&mut self, mut testimonies: Vec<Testimony<'a>>) {
        // At the exit, what held it while the job ran may have become garbage.
        if testimonies.iter().any(|testimony| !testimony.sighting.scan.is_final) {
            let is_late_garbage = |testimony: &Testimony| {
                matches!(testimony.held_by, HeldBy::Container(Path { root: Root::Cycle { .. }, .. }))
                    && testimony.sighting.scan.is_final
            };
            testimonies.retain(|testimony| !is_late_garbage(testimony));
        }
        let most = testimonies.iter().map(|testimony| testimony.bytes).max().unwrap_or(0);
        self.in_autocast = testimonies.iter().any(|testimony| testimony.sighting.scan.in_autocast);
        let length = |testimony: &Testimony| match &testimony.held_by {
            HeldBy::Container(path) if !matches!(path.root, Root::Hidden(_)) => path.steps.len(),
            _ => usize::MAX,
        };
        testimonies.retain(|testimony| testimony.bytes >= most / 2);
        let candidates: Vec<_> =
            testimonies.iter().map(|testimony| (testimony.held_by.clone(), testimony.bytes)).collect();
        let rank = |testimony: &Testimony| {
            let support = total(
                candidates
                    .iter()
                    .filter(|(held_by, _)| *held_by == testimony.held_by)
                    .map(|(_, bytes)| *bytes),
            );
            (length(testimony) == usize::MAX, Reverse(support), length(testimony))
        };
        if let Some(best) = testimonies.into_iter().rev().min_by_key(rank) {
            (self.held_by, self.holders, self.role) = (best.held_by, best.holders, best.role);
        }
    }
}

struct Testimony<'a> {
    held_by: HeldBy,
    holders: Vec<&'a Holder>,
    bytes: u64,
    role: Option<Role>,
    sighting: &'a Sighting,
}

fn name_holders<'a>(case: &Case<'a>, suspects: &mut [Suspect<'a>]) {
    let indexes: FxHashMap<_, _> = suspects
        .iter()
        .enumerate()
        .map(|(index, suspect)| ((suspect.device, suspect.stack), index))
        .collect();
    let mut testimonies: Vec<_> = suspects.iter().map(|_| Vec::new()).collect();
    for sighting in case.survey.sightings.iter().filter(|_| !indexes.is_empty()) {
        let mut blocks = vec![Vec::new(); suspects.len()];
        for seen in &sighting.blocks {
            let Some(&index) = indexes.get(&(seen.device, seen.block.stack)) else { continue };
            // The turn's own temporaries have other holders.
            let lives_on = case.survey.turns_in(seen.block.born + 1..case.survey.death_of(&seen.block)) > 1
                || case.survey.turns_in(sighting.position..case.survey.end) < 2;
            if lives_on || suspects[index].is_concatenated {
                blocks[index].push(seen);
            }
        }
        for ((suspect, blocks), heard) in suspects.iter().zip(blocks).zip(&mut testimonies) {
            if sighting.position >= suspect.trend.climb.began {
                heard.extend(suspect.testimony(sighting, &blocks));
            }
        }
    }
    suspects.iter_mut().zip(testimonies).for_each(|(suspect, heard)| suspect.believe(heard));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_target_among_the_arguments_is_concatenated_onto_itself() {
        for source in
            ["self.a = torch.cat([self.a, b])", "c[i] = torch.cat((b, c[i]), 2)", "a = torch.vstack([b, a])"]
        {
            assert!(concatenates_onto_itself(source), "{source}");
        }
        for source in ["x = torch.cat([x1, x2])", "x = f(x)", "keep(torch.cat([a, b]))"] {
            assert!(!concatenates_onto_itself(source), "{source}");
        }
    }
}
