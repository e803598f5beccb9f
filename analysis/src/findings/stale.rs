//! Blocks that stay although there is evidence that nothing will use them.

use std::cmp::Reverse;
use std::ops::Range;

use gpuleak_format::{Block, Device, Holder, NextUse, Position, Root, Step, Unused};
use rustc_hash::FxHashMap;

use super::{Case, Explained, Finding, Kind, MIB, Severity, advice, total};
use crate::Failure;
use crate::paths::Path;
use crate::sighting::{Hold, Seen, Sighting};
use crate::units::count;

/// A block that a scan found to be of no use, and for how long it stayed so.
struct Idle<'a> {
    block: Block,
    holder: &'a Holder,
    span: Range<Position>,
    is_loaded: bool,
    beside_cuda_graph: bool,
}

fn next_use(holder: &Holder) -> Option<NextUse> {
    match holder.root {
        Root::Local { next_use, .. } | Root::Global { next_use, .. } => next_use,
        _ => None,
    }
}

fn has_attribute(holder: &Holder) -> bool {
    holder.steps.iter().any(|step| matches!(step, Step::Attribute(_)))
}

fn idle_holder<'a>(case: &Case, sighting: &'a Sighting, seen: &Seen) -> Option<&'a Holder> {
    let Hold::Path(holder) = sighting.hold(seen) else { return None };
    let is_loaded = case.process.stacks.is_in_load(seen.block.stack);
    let is_idle = match holder.traits.unused {
        // The batch of the turn before is no fault.
        Some(Unused::DeadVariable) => is_loaded || next_use(holder) == Some(NextUse::Never),
        Some(_) => true,
        None => {
            is_loaded
                && holder.traits.repeats_state
                && (next_use(holder).is_some()
                    || has_attribute(holder)
                        && matches!(holder.root, Root::Local { .. } | Root::Global { .. }))
        }
    };
    is_idle.then_some(holder)
}

/// From the first scan that says so, until it is freed or a scan in mid-run says otherwise.
fn idle_span(case: &Case, from: usize, block: &Block) -> Range<Position> {
    let (sightings, death) = (&case.survey.sightings[from..], case.survey.death_of(block));
    let mut confirmed = sightings[0].position;
    for sighting in sightings.iter().take_while(|sighting| case.is_long(sighting.position..death)) {
        match sighting.find(block.born) {
            Some(seen) if idle_holder(case, sighting, seen).is_some() => confirmed = sighting.position,
            Some(seen) if matches!(sighting.hold(seen), Hold::Unknown) => {}
            _ => return sightings[0].position..confirmed,
        }
    }
    sightings[0].position..death
}

pub fn find(case: &Case, explained: &mut Explained) -> Vec<Finding> {
    let mut causes: FxHashMap<_, Vec<Idle>> = FxHashMap::default();
    let failures = Failure::all(case);
    let is_fatal = |sighting: &Sighting| {
        failures.iter().any(|failure| {
            failure.is_fatal && failure.sighting.is_some_and(|own| std::ptr::eq(own, sighting))
        })
    };
    let mut known = rustc_hash::FxHashSet::default();
    for (index, sighting) in case.survey.sightings.iter().enumerate() {
        for seen in
            sighting.blocks.iter().filter(|seen| !explained.contains(&(seen.device, seen.block.stack)))
        {
            let Some(holder) =
                idle_holder(case, sighting, seen).filter(|_| !known.contains(&seen.block.born))
            else {
                continue;
            };
            let (block, span) = (seen.block, idle_span(case, index, &seen.block));
            let took_room = is_fatal(sighting)
                && holder.traits.unused.is_some_and(|reason| {
                    reason != Unused::DeadVariable || case.process.stacks.is_in_load(block.stack)
                });
            let span = if took_room { span.start..span.end.max(span.start + 1) } else { span };
            if (case.is_long(span.clone()) || took_room) && !case.survey.is_in_private_pool(block.address) {
                known.insert(block.born);
                let is_loaded = case.process.stacks.is_in_load(block.stack);
                let beside_cuda_graph =
                    sighting.scan.met_cuda_graph || case.survey.private_segments().next().is_some();
                let cause =
                    causes.entry((seen.device, Path::of(holder).root, holder.traits.unused)).or_default();
                cause.push(Idle { block, holder, span, is_loaded, beside_cuda_graph });
            }
        }
    }
    let judge = |((device, _, reason), idle): (_, Vec<Idle>)| {
        let finding = judge(case, device, reason, &idle)?;
        explained.extend(idle.iter().map(|idle| (device, idle.block.stack)));
        Some(finding)
    };
    causes.into_iter().filter_map(judge).collect()
}

/// The blocks that were idle together when they came to most.
fn most_at_once<'a, 'b>(idle: &'b [Idle<'a>]) -> Vec<&'b Idle<'a>> {
    let mut starts: Vec<_> = idle.iter().map(|idle| idle.span.start).collect();
    starts.dedup();
    let at = |position: Position| idle.iter().filter(move |idle| idle.span.contains(&position));
    let fullest = starts.into_iter().max_by_key(|&start| total(at(start).map(|idle| idle.block.size)));
    let mut found: Vec<_> = fullest.into_iter().flat_map(at).collect();
    found.sort_by_key(|idle| Reverse(idle.block.size));
    found
}

fn judge(case: &Case, device: Device, reason: Option<Unused>, idle: &[Idle]) -> Option<Finding> {
    let idle = most_at_once(idle);
    let (largest, bytes) = (*idle.first()?, total(idle.iter().map(|idle| idle.block.size)));
    if bytes < MIB.max(case.peak(device) / 100) {
        return None;
    }
    let holders: Vec<_> = idle.iter().map(|idle| idle.holder).collect();
    let path = Path::shared_by(holders.iter().copied())?;
    let doubt = doubt(case, device, reason, largest);
    if doubt.is_some() && !case.is_large(device, bytes) {
        return None;
    }
    let severity = Severity::waste_if(doubt.is_none() && case.is_large(device, bytes));
    let advice = advice::for_stale(reason, &path, largest.is_loaded);
    let mut finding = Finding::new(Kind::Stale, severity, device, bytes, advice).held_by(&holders);
    finding.sites = case.sites(idle.iter().map(|idle| (idle.block.stack, idle.block.size)));
    finding.evidence.push(
        match reason {
            Some(Unused::DeadVariable) => "No line that can still run reads its only holder.",
            Some(Unused::Traceback) => "Only the frames of an exception that was already caught hold it.",
            Some(Unused::Atexit) => "Only an atexit entry holds it.",
            Some(Unused::FinishedTrainer) => "Only a Trainer that has finished holds it, while another runs.",
            None => "It came from a checkpoint, and repeats live state name for name and shape for shape.",
        }
        .into(),
    );
    finding.evidence.push(
        match (case.steps_in(largest.span.clone()) as u64, case.survey.turns_in(largest.span.clone()) as u64)
        {
            (steps @ 2.., _) => format!("It stayed so for at least {}.", count(steps, "optimizer step")),
            (_, turns @ 3..) => format!("It stayed so for at least {}.", count(turns, "iteration")),
            _ => "It was still there when memory ran out.".into(),
        },
    );
    finding.evidence.extend(doubt.map(Into::into));
    Some(finding)
}

/// Why it may be in use after all, or not worth a change.
fn doubt(case: &Case, device: Device, reason: Option<Unused>, largest: &Idle) -> Option<&'static str> {
    let (holder, span) = (largest.holder, &largest.span);
    let is_variable = reason == Some(Unused::DeadVariable);
    let is_leftover =
        case.survey.loops.unit_of(largest.block.stack).is_some() && holder.traits.role.is_none();
    let follows_training = case.steps_in(0..span.start + 1) > 0 && case.steps_in(span.clone()) == 0;
    let sets_peak = case.survey.peaks.get(&device).is_some_and(|peaks| peaks.peak >= span.start);
    if is_variable && largest.beside_cuda_graph && !largest.is_loaded {
        Some("A CUDA graph may still read it, which no line would show.")
    } else if reason.is_none() && !has_attribute(holder) && next_use(holder) != Some(NextUse::AfterLoop) {
        Some("The running code can still read its holder, so it may be in use.")
    } else if follows_training && (!sets_peak || is_variable && !largest.is_loaded) {
        Some("It is left from the training before, which needed it.")
    } else if is_variable && !largest.is_loaded && is_leftover {
        Some("It is what an earlier loop left behind.")
    } else if is_variable && !largest.is_loaded && matches!(holder.root, Root::Global { .. }) {
        Some("It is a global, which code elsewhere may still read.")
    } else {
        None
    }
}
