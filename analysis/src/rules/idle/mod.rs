//! Blocks that stay although a scan shows that nothing uses them: `stale`, a lingering graph, or a dead cycle.

mod dismissals;
mod finding;

use std::cmp::Reverse;
use std::ops::Range;

use gpuleak_format::{Block, Device, Holder, MarkKind, NextUse, Position, Role, Root, StackId, Step, Unused};
use gpuleak_libraries::Activity;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Accounts;
use super::references::{Reference, attributes, variables};
use crate::paths::{Path, is_in_graph, optimizer_of};
use crate::scans::{Hold, PlacedScan, ScannedBlock};
use crate::thresholds::{FEWEST_ITERATIONS, MOST};
use crate::{Case, Dismissal, Failure, HeldBy, total};

/// The evidence that a block is idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Sign {
    Unused(Unused),
    Garbage,
    /// It is a checkpoint's copy of live state.
    Repeated,
    ForLater,
    /// It is in an optimizer whose weights no model has, and no step follows.
    Orphaned,
    /// A trainer's validation made it.
    FromEvaluation,
    /// It is saved in a graph that has outlived its iteration.
    OldGraph,
}

/// Blocks that one scan found idle for one reason, and that share their holders.
#[derive(Clone)]
struct Idle<'a> {
    scan: &'a PlacedScan,
    sign: Sign,
    blocks: Vec<&'a ScannedBlock>,
    references: Vec<Reference<'a>>,
    bytes: u64,
    /// For how long its largest block stayed so.
    span: Range<Position>,
    is_at_failure: bool,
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

struct Search<'a> {
    case: &'a Case<'a>,
    device: Device,
    fatal: Option<&'a Failure<'a>>,
    /// The optimizers that are the best path to some weights, by the scans after the last step.
    orphans: FxHashSet<Path>,
    last_step: Position,
}

pub fn account(case: &Case, device: Device, fatal: Option<&Failure>, accounts: &mut Accounts) {
    let last_step = case
        .marks
        .iter()
        .rfind(|mark| mark.kind == MarkKind::Step)
        .map_or(Position::MAX, |mark| mark.position);
    let later_holders =
        case.survey.scans.iter().filter(|scan| scan.position > last_step).flat_map(|scan| &scan.scan.holders);
    let orphans = later_holders
        .filter(|holder| holder.traits.role == Some(Role::Weight))
        .filter_map(optimizer_of)
        .collect();
    let search = Search { case, device, fatal, orphans, last_step };
    let recurring = search.recurring_garbage();
    let mut found = Vec::from_iter(
        (0..case.survey.scans.len()).flat_map(|index| search.idle_in(index, &recurring, accounts)),
    );
    found.sort_by_key(|idle| {
        (!idle.is_at_failure, Reverse(idle.bytes), idle.references.len(), idle.span.start)
    });
    // A line that does the same in each epoch is one cause, and so is one that several scans saw.
    let mut at_fault = FxHashSet::default();
    let mut dismissed = FxHashSet::default();
    let mut faults: Vec<Idle> = Vec::new();
    for idle in found.iter().filter(|idle| case.is_large(device, idle.bytes)) {
        let stacks = || {
            idle.blocks
                .iter()
                .map(|scanned| (scanned.block.stack, idle.references[0].container.clone().generalised()))
        };
        let is_known = |known: &FxHashSet<_>| {
            let blocks =
                idle.blocks.iter().zip(stacks()).filter(|(scanned, key)| {
                    known.contains(key) || accounts.is_explained(scanned.block.born)
                });
            MOST.is_reached(total(blocks.map(|(scanned, _)| scanned.block.size)), idle.bytes)
        };
        if is_known(&at_fault) {
            continue;
        }
        let births = || idle.blocks.iter().map(|scanned| scanned.block.born);
        match search.reason_to_dismiss(idle) {
            None => {
                at_fault.extend(stacks());
                accounts.explain(births());
                match faults.iter_mut().find(|fault| search.have_one_cause(fault, idle)) {
                    Some(fault) => fault.absorb(idle),
                    None => faults.push(idle.clone()),
                }
            }
            Some(reason)
                if !is_known(&dismissed) && !births().all(|born| accounts.is_accounted_for(born)) =>
            {
                dismissed.extend(stacks());
                accounts.note_dismissed(births());
                let site = case.sites(idle.stacks()).first().and_then(|site| site.0);
                let holder = Some(HeldBy::Path(idle.references[0].path()));
                accounts.dismissed.push(Dismissal {
                    device,
                    bytes: idle.bytes,
                    site,
                    holder,
                    reason,
                    born: births().next(),
                });
            }
            Some(_) => {}
        }
    }
    accounts.findings.extend(faults.iter().map(|idle| search.finding(idle)));
}

impl<'a> Idle<'a> {
    fn absorb(&mut self, other: &Self) {
        self.blocks.extend(&other.blocks);
        self.references.extend(other.references.iter().cloned());
        self.bytes = self.bytes.saturating_add(other.bytes);
    }

    fn stacks(&self) -> impl Iterator<Item = (StackId, u64)> {
        self.blocks.iter().map(|scanned| (scanned.block.stack, scanned.block.size))
    }

    fn bytes_where(&self, wanted: impl Fn(&Block, &Holder) -> bool) -> u64 {
        let is_wanted = |scanned: &&&ScannedBlock| {
            self.scan.holder(scanned).is_some_and(|holder| wanted(&scanned.block, holder))
        };
        total(self.blocks.iter().filter(is_wanted).map(|scanned| scanned.block.size))
    }

    fn is_mostly(&self, wanted: impl Fn(&Block, &Holder) -> bool) -> bool {
        MOST.is_reached(self.bytes_where(wanted), self.bytes)
    }

    fn has_weights(&self) -> bool {
        self.is_mostly(|_, holder| holder.traits.role == Some(Role::Weight))
    }

    fn has_graph(&self) -> bool {
        self.is_mostly(|_, holder| is_in_graph(holder))
    }
}

impl<'a> Search<'a> {
    fn is_loaded(&self, block: &Block) -> bool {
        self.case.process.stacks.is_in(block.stack, Activity::Load)
    }

    /// Variables that were left behind together, and go with one `del`.
    fn have_one_cause(&self, one: &Idle, other: &Idle) -> bool {
        let is_loaded = |idle: &Idle| idle.is_mostly(|block, _| self.is_loaded(block));
        let traits = |idle: &Idle| (idle.scan.position, idle.sign, idle.has_graph(), is_loaded(idle));
        traits(one) == traits(other)
    }

    fn is_orphaned(&self, scan: &PlacedScan, holder: &Holder) -> bool {
        !self.orphans.is_empty()
            && scan.position > self.last_step
            && optimizer_of(holder).is_some_and(|path| self.orphans.contains(&path))
    }

    fn sign(&self, scan: &PlacedScan, scanned: &ScannedBlock) -> Option<Sign> {
        let holder = scan.holder(scanned)?;
        let is_variable = matches!(holder.root, Root::Local { .. } | Root::Global { .. });
        let is_set_aside =
            is_variable && has_attribute(holder) || next_use(holder) == Some(NextUse::AfterLoop);
        match holder.traits.unused {
            _ if matches!(holder.root, Root::Cycle { .. }) => Some(Sign::Garbage),
            Some(reason) => Some(Sign::Unused(reason)),
            None if self.is_orphaned(scan, holder) => Some(Sign::Orphaned),
            None if holder.traits.repeats_state && is_set_aside && self.is_loaded(&scanned.block) => {
                Some(Sign::Repeated)
            }
            None if is_in_graph(holder) && next_use(holder).is_some() => Some(Sign::OldGraph),
            None if holder.traits.role.is_none()
                && self.case.process.stacks.is_in(scanned.block.stack, Activity::Evaluation) =>
            {
                Some(Sign::FromEvaluation)
            }
            None => holder.traits.is_for_later.then_some(Sign::ForLater),
        }
    }

    /// From a scan that says so, until it is freed or a scan in mid-run says otherwise.
    fn span(&self, from: usize, block: &Block) -> Range<Position> {
        let scans = &self.case.survey.scans[from..];
        let death = self.case.survey.death_of(block);
        let mut confirmed = scans[0].position;
        for scan in scans.iter().take_while(|scan| self.case.is_long(scan.position..death)) {
            match scan.find(block.born) {
                Some(scanned) if self.sign(scan, scanned).is_some() => confirmed = scan.position,
                Some(scanned) if matches!(scan.hold(scanned), Hold::Unknown) => {}
                _ => return scans[0].position..confirmed,
            }
        }
        scans[0].position..death
    }

    /// The stacks that a scan found garbage of, and whose blocks outlived their iteration in earlier ones too.
    fn recurring_garbage(&self) -> FxHashSet<StackId> {
        let survey = self.case.survey;
        let garbage_in = |scan: &'a PlacedScan| {
            scan.on(self.device).filter(|scanned| self.sign(scan, scanned) == Some(Sign::Garbage))
        };
        let mut turns: FxHashMap<_, FxHashSet<u64>> = survey
            .scans
            .iter()
            .flat_map(garbage_in)
            .map(|scanned| (scanned.block.stack, FxHashSet::default()))
            .collect();
        for life in survey.lifetimes.all.iter().filter(|life| life.device == self.device) {
            if let (Some(turns), Some(unit)) =
                (turns.get_mut(&life.block.stack), survey.loops.unit_of(life.block.stack))
            {
                let born = survey.starts_of(unit).turn_at(life.block.born);
                turns.extend(
                    (survey.starts_of(unit).turn_at(life.died) > born && !self.case.only_builds(unit.within))
                        .then_some(born),
                );
            }
        }
        turns
            .into_iter()
            .filter(|(_, turns)| turns.len() as u64 + 1 >= FEWEST_ITERATIONS)
            .map(|(stack, _)| stack)
            .collect()
    }

    fn idle_in(&self, index: usize, recurring: &FxHashSet<StackId>, accounts: &Accounts) -> Vec<Idle<'a>> {
        let scan = &self.case.survey.scans[index];
        let is_at_failure =
            self.fatal.and_then(|failure| failure.scan).is_some_and(|own| std::ptr::eq(own, scan));
        let mut by_sign: FxHashMap<Sign, Vec<&ScannedBlock>> = FxHashMap::default();
        for scanned in scan.on(self.device).filter(|scanned| !accounts.is_explained(scanned.block.born)) {
            let Some(sign) = self.sign(scan, scanned) else { continue };
            let lasts = self.case.is_long(scan.position..self.case.survey.death_of(&scanned.block));
            let recurs = sign == Sign::Garbage && recurring.contains(&scanned.block.stack);
            if lasts
                || recurs
                || is_at_failure && self.is_from_before(scan, scanned, sign)
                || sign == Sign::OldGraph
            {
                by_sign.entry(sign).or_default().push(scanned);
            }
        }
        let mut found = Vec::new();
        for (sign, blocks) in by_sign {
            for blocks in sharing_holders(scan, &blocks) {
                let Some(largest) = blocks.iter().max_by_key(|scanned| scanned.block.size) else { continue };
                let bytes = total(blocks.iter().map(|scanned| scanned.block.size));
                if !self.case.is_large(self.device, bytes) {
                    continue;
                }
                let span = match sign {
                    // The running iteration's graph has new blocks in it.
                    Sign::OldGraph => blocks[blocks.len() - 1].block.born..scan.position,
                    Sign::Garbage if recurring.contains(&largest.block.stack) => {
                        self.case.survey.loops.own_part(largest.block.stack).first
                            ..self.case.survey.death_of(&largest.block)
                    }
                    // It is set aside only while the loop that the scan met goes on.
                    Sign::ForLater => {
                        let span = self.span(index, &largest.block);
                        let running =
                            self.case.survey.loops.all.iter().filter(|found| found.first < scan.position);
                        span.start
                            ..span.end.min(running.map(|found| found.last).max().unwrap_or(0)).max(span.start)
                    }
                    _ => self.span(index, &largest.block),
                };
                let references = match sign {
                    Sign::Unused(Unused::DeadAttribute) | Sign::FromEvaluation => attributes(scan, &blocks),
                    _ => variables(scan, &blocks),
                };
                let is_older = || blocks.iter().all(|scanned| self.is_from_before(scan, scanned, sign));
                let is_at_failure = is_at_failure && is_older();
                if self.case.is_long(span.clone()) || is_at_failure {
                    found.push(Idle { scan, sign, references, blocks, bytes, span, is_at_failure });
                }
            }
        }
        found
    }

    /// At a failure: whether the block is from before the work that failed, and no temporary of that work.
    fn is_from_before(&self, scan: &PlacedScan, scanned: &ScannedBlock, sign: Sign) -> bool {
        let (Some(failure), Some(holder)) = (self.fatal, scan.holder(scanned)) else { return false };
        let block = &scanned.block;
        let since = block.born + 1..scan.position + 1;
        let is_earlier_work = self.case.steps_in(since.clone()) > 0 || self.case.is_long(since.clone());
        let stacks = &self.case.process.stacks;
        // Where the two stacks part, the failed one's branch has run before the block was born.
        let branch = stacks
            .outwards(failure.mark.stack)
            .take_while(|&stack| !stacks.is_below(stack, block.stack))
            .last();
        let part = branch.map(|branch| self.case.survey.loops.whole_part(branch));
        let has_come_around = part.is_some_and(|part| part.allocations > 0 && part.first < block.born);
        let is_in_same_call = stacks
            .outwards(failure.mark.stack)
            .any(|stack| stacks.is_below(stack, block.stack) && stacks.is_in_network(stack));
        match sign {
            Sign::Unused(Unused::DeadVariable) => {
                // A variable that the failed line was about to assign has the result of its last run.
                let is_replaced = next_use(holder) == Some(NextUse::Replaced);
                let is_same_line = stacks.site(block.stack) == stacks.site(failure.mark.stack);
                is_earlier_work
                    || self.is_loaded(block)
                    || holder.traits.role.is_some()
                    || is_replaced && (has_come_around || is_same_line)
                    || !is_in_same_call
                        && stacks.is_in_network(failure.mark.stack)
                        && next_use(holder) == Some(NextUse::Never)
            }
            Sign::FromEvaluation => self.case.steps_in(since) > 0,
            Sign::OldGraph | Sign::ForLater => is_earlier_work || has_come_around && !is_in_same_call,
            _ => true,
        }
    }
}

/// Splits blocks into the sets that are connected by a variable which holds some of each.
fn sharing_holders<'a>(scan: &'a PlacedScan, blocks: &[&'a ScannedBlock]) -> Vec<Vec<&'a ScannedBlock>> {
    let mut sets: Vec<FxHashSet<Position>> = Vec::new();
    for reference in variables(scan, blocks).iter().filter(|reference| !reference.is_second_cycle) {
        let mut joined = FxHashSet::from_iter(reference.blocks.iter().map(|scanned| scanned.block.born));
        for set in Vec::from_iter(sets.extract_if(.., |set| !set.is_disjoint(&joined))) {
            joined.extend(set);
        }
        sets.push(joined);
    }
    let members = |set: FxHashSet<Position>| {
        Vec::from_iter(blocks.iter().copied().filter(|scanned| set.contains(&scanned.block.born)))
    };
    sets.into_iter().map(members).collect()
}
