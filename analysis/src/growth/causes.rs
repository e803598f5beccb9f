//! Joins the piles that have one cause, and records each cause as a finding or a dismissal.

use std::cmp::Reverse;

use gpuleak_format::{Device, Role, Root};
use gpuleak_libraries::Activity;

use super::pile::{Pile, Shape};
use super::ruling::Ruling;
use crate::paths::Tensor;
use crate::rules::references::Reference;
use crate::rules::{Accounts, fixes, prediction};
use crate::thresholds::{
    FEWEST_WEAK_RISES, HARMLESS_SCALARS_BYTES, LARGE, MOST, NOTABLE_BYTES, SCALAR_BYTES, SIGNIFICANT,
};
use crate::{
    Case, Dismissal, Evidence, Finding, Fix, HeldBy, Kind, NativeOwner, Reason, Severity, Uncertainty, total,
};

const MOST_HOLDERS: usize = 8;

/// Piles with one cause. The first is the largest of those that have a holder, and its ruling counts.
struct Cause<'a> {
    piles: Vec<Pile<'a>>,
    ruling: Ruling,
}

pub fn record(case: &Case, device: Device, mut ruled: Vec<(Pile, Ruling)>, accounts: &mut Accounts) {
    let is_dismissed = |ruling: &Ruling| matches!(ruling, Ruling::Dismissed(_));
    ruled.sort_by_key(|(pile, ruling)| {
        (is_dismissed(ruling), pile.holders.is_unknown(), Reverse(pile.bytes), pile.stack)
    });
    let mut causes: Vec<Cause> = Vec::new();
    for (pile, ruling) in ruled {
        match causes.iter_mut().find(|cause| cause.takes(case, &pile, &ruling)) {
            Some(cause) => cause.piles.push(pile),
            None => causes.push(Cause { piles: vec![pile], ruling }),
        }
    }
    for cause in causes {
        cause.record(case, device, accounts);
    }
}

impl<'a> Cause<'a> {
    fn takes(&self, case: &Case, other: &Pile, ruling: &Ruling) -> bool {
        let are_alike = match (&self.ruling, ruling) {
            (Ruling::Fault(..), Ruling::Fault(..)) | (Ruling::Uncertain(_), Ruling::Uncertain(_)) => true,
            (Ruling::Dismissed(Reason::Expected(ours)), Ruling::Dismissed(Reason::Expected(theirs))) => {
                ours == theirs
            }
            (Ruling::Dismissed(ours), Ruling::Dismissed(theirs)) => {
                std::mem::discriminant(ours) == std::mem::discriminant(theirs)
            }
            (Ruling::Fault(..), Ruling::Dismissed(reason)) => {
                let first = &self.piles[0];
                // No scan saw this part of the garbage or of the graphs, so it was judged by its shape alone.
                let goes_with_first = other.holders.is_unknown()
                    && !first.holders.is_unknown()
                    && other.history.unit == first.history.unit
                    && other.died.abs_diff(first.died) <= self.blocks() + other.members.len() as u64
                    && other.history.shape != Shape::Growing;
                let is_in_same_entries = other.history.shape == first.history.shape
                    && share_container(first, other)
                    && *reason != Reason::Setup;
                return other.has_pace_of(first) && (goes_with_first || is_in_same_entries);
            }
            _ => false,
        };
        are_alike && self.piles.iter().any(|pile| have_one_cause(case, pile, other))
    }

    fn blocks(&self) -> u64 {
        self.piles.iter().map(|pile| pile.members.len() as u64).sum()
    }

    /// The piles that were live together with the first.
    fn simultaneous(&self) -> impl Iterator<Item = &Pile<'a>> {
        let first = &self.piles[0];
        self.piles
            .iter()
            .filter(|pile| pile.died >= *first.filled().start() && *pile.filled().start() <= first.died)
    }

    fn sum_of_piles(&self) -> u64 {
        total(self.simultaneous().map(|pile| pile.bytes))
    }

    /// Garbage that is collected now and then costs what it adds to the peak, if most of it was there.
    fn bytes(&self, case: &Case) -> u64 {
        let first = &self.piles[0];
        let bytes = self.sum_of_piles();
        if first.history.shape == Shape::Growing || !first.holders.is_cycle() {
            return bytes;
        }
        let peak = case.survey.peaks[&first.device()].peak;
        let starts = case.survey.starts_of(first.history.unit);
        let lives = self.piles.iter().flat_map(|pile| &pile.lives).filter(|life| life.is_live_at(peak));
        let earlier = lives.filter(|life| starts.turn_at(life.block.born) < starts.turn_at(peak));
        let at_peak = total(earlier.map(|life| life.block.size));
        if MOST.is_reached(at_peak, bytes) { at_peak } else { bytes }
    }

    /// Each container once, with all the paths through it.
    fn references(&self) -> Vec<Reference<'a>> {
        let mut merged: Vec<Reference> = Vec::new();
        let mut all = Vec::from_iter(self.piles.iter().flat_map(|pile| &pile.holders.references));
        all.sort_by_key(|reference| {
            reference.container.steps.len() * usize::from(!self.piles[0].history.is_enlarged)
        });
        for reference in all {
            match merged.iter_mut().find(|known| known.container.contains(&reference.container)) {
                Some(known) => known.absorb(reference),
                None => merged.push(reference.clone()),
            }
        }
        if !self.piles[0].history.is_enlarged {
            merged.sort_by_key(|reference| (reference.is_second_cycle, Reverse(reference.bytes)));
        }
        merged.truncate(MOST_HOLDERS);
        merged
    }

    fn holders(&self, case: &Case, references: &[Reference]) -> Vec<HeldBy> {
        let paths = references
            .iter()
            .filter(|reference| !reference.is_second_cycle)
            .map(|reference| HeldBy::Path(reference.path()));
        let mut holders = Vec::from_iter(paths);
        if holders.is_empty() && self.piles[0].holders.has_no_path {
            holders.push(HeldBy::NoPath(self.native_owner(case)));
        }
        holders
    }

    fn native_owner(&self, case: &Case) -> NativeOwner {
        let any_in = |activity| {
            let mut members = self.piles.iter().flat_map(|pile| &pile.members);
            members.any(|life| case.process.stacks.is_in(life.block.stack, activity))
        };
        match () {
            () if any_in(Activity::CustomFunction) => NativeOwner::CustomFunction,
            () if any_in(Activity::Backward) => NativeOwner::GradientCycle,
            () if self.piles.iter().any(|pile| pile.holders.in_autocast) => NativeOwner::AutocastCache,
            () if any_in(Activity::Collective) => NativeOwner::ProcessGroup,
            () => NativeOwner::GraphOrExtension,
        }
    }

    fn kind(&self) -> Kind {
        let first = &self.piles[0].holders;
        let in_graphs =
            total(self.simultaneous().filter(|pile| pile.holders.is_in_graph).map(|pile| pile.bytes));
        match () {
            () if first.is_cycle() => Kind::Cycle,
            () if first.has_no_path => Kind::HeldNatively,
            () if SIGNIFICANT.is_reached(in_graphs, self.sum_of_piles().max(1)) => Kind::RetainedGraph,
            () => Kind::Growth,
        }
    }

    fn record(&self, case: &Case, device: Device, accounts: &mut Accounts) {
        let bytes = self.bytes(case);
        let history = &self.piles[0].history;
        let is_steady =
            history.rises >= FEWEST_WEAK_RISES && MOST.is_reached(history.rises, history.known_turns);
        let is_weak = bytes < NOTABLE_BYTES && !is_steady;
        let reason = match self.ruling {
            Ruling::Dismissed(reason) => Some(reason),
            Ruling::Fault(Severity::Waste, _) if !case.is_large(device, bytes) => Some(Reason::TooSmall),
            _ => is_weak.then_some(Reason::TooSmall),
        };
        let lives = || self.piles.iter().flat_map(|pile| &pile.lives).map(|life| life.block.born);
        accounts.note_rise(lives());
        let Some(reason) = reason else {
            accounts.explain(lives());
            return accounts.findings.push(self.finding(case, device));
        };
        accounts.note_dismissed(lives());
        let is_worth_a_line = case.is_large(device, bytes)
            || self.piles[0].history.shape == Shape::Growing
                && !self.piles[0].is_in_minor_loop
                && reason != Reason::Setup;
        if is_worth_a_line {
            let site = case.sites(self.simultaneous().flat_map(Pile::blocks)).first().and_then(|site| site.0);
            let holder = self.holders(case, &self.references()).into_iter().next();
            accounts.dismissed.push(Dismissal {
                device,
                bytes,
                site,
                holder,
                reason,
                born: self.piles[0].members.first().map(|life| life.block.born),
            });
        }
    }

    fn finding(&self, case: &Case, device: Device) -> Finding {
        let first = &self.piles[0];
        let bytes = self.bytes(case);
        let references = self.references();
        let mut finding = Finding::new(self.kind(), Severity::Info, device, bytes)
            .made_at(case, self.simultaneous().flat_map(Pile::blocks));
        finding.holders = self.holders(case, &references);
        finding.tensor = Tensor::largest_of(references.iter().take(1).flat_map(Reference::holders));
        for pile in &self.piles {
            pile.add_as_excess(&mut finding);
        }
        let is_leak = !matches!(self.ruling, Ruling::Fault(Severity::Waste, _));
        if is_leak {
            // Piles in another loop count for their share of this one's turns.
            let rate = |pile: &Pile| {
                pile.history.bytes_per_turn as f64 * pile.history.turns as f64 / first.history.turns as f64
            };
            finding.bytes_per_iteration = Some(self.simultaneous().map(rate).sum::<f64>().round() as u64);
            finding.evidence.push(Evidence::Rose {
                rises: first.history.rises.min(first.history.known_turns),
                iterations: first.history.known_turns,
            });
        }
        finding.evidence.extend(first.history.is_enlarged.then_some(Evidence::Enlarged));
        if finding.holders.is_empty() {
            let is_attached = case.process.before_attach.is_some() && case.survey.scans.is_empty();
            finding.evidence.push(if is_attached {
                Evidence::HolderNeedsTrace
            } else {
                Evidence::HolderNotSeen
            });
        }
        let are_scalars = bytes < HARMLESS_SCALARS_BYTES && bytes <= self.blocks() * SCALAR_BYTES;
        match &self.ruling {
            Ruling::Uncertain(uncertainty) => {
                finding.evidence.push(Evidence::Uncertain(*uncertainty));
                finding.fixes.push(fix_for_uncertainty(*uncertainty));
            }
            _ if are_scalars => {
                finding.evidence.push(Evidence::OnlyScalars);
                finding.fixes.push(Fix::StoreNumbers);
            }
            Ruling::Fault(severity, evidence) => {
                finding.severity = *severity;
                finding.evidence.extend(evidence.clone());
                self.add_fixes(case, &references, &mut finding);
                prediction::add(case, first.within(case), first.history.turns, &mut finding);
            }
            Ruling::Dismissed(_) => {}
        }
        finding
    }

    fn add_fixes(&self, case: &Case, references: &[Reference], finding: &mut Finding) {
        let growth = fixes::Growth {
            is_enlarged: self.piles[0].history.is_enlarged,
            has_graphs: finding.kind == Kind::RetainedGraph,
            has_models: self
                .piles
                .iter()
                .any(|pile| matches!(pile.holders.role, Some(Role::Weight | Role::OptimizerState))),
        };
        for reference in references.iter().filter(|reference| !reference.is_second_cycle) {
            finding.add_fixes(fixes::for_growth(reference, growth));
        }
        if references.is_empty() {
            let has_no_path = self.piles[0].holders.has_no_path;
            finding.fixes.push(if has_no_path {
                Fix::Native(self.native_owner(case))
            } else {
                Fix::FindHolder
            });
        }
    }
}

pub fn fix_for_uncertainty(uncertainty: Uncertainty) -> Fix {
    match uncertainty {
        Uncertainty::ReplacesEarlierBlocks => Fix::TraceLonger,
        Uncertainty::EmptiedInThinnedPart => Fix::RaiseMaxSize,
        Uncertainty::FreesMayBeLost => Fix::TraceAgain,
        Uncertainty::MayHaveWaitedForStream => Fix::RecordRequestedFrees,
        Uncertainty::PinnedCache => Fix::ReusePinnedBuffers,
    }
}

/// Whether one's container is, or lies within, the other's.
fn share_container(pile: &Pile, other: &Pile) -> bool {
    let containers = |pile: &Pile| {
        Vec::from_iter(
            pile.holders
                .references
                .iter()
                .filter(|reference| !reference.is_second_cycle)
                .map(|reference| reference.container.clone()),
        )
    };
    let theirs = containers(other);
    containers(pile)
        .iter()
        .any(|ours| theirs.iter().any(|theirs| ours.contains(theirs) || theirs.contains(ours)))
}

/// `other` is no larger than `pile`, or has no known holder.
fn have_one_cause(case: &Case, pile: &Pile, other: &Pile) -> bool {
    let pairs = || {
        pile.holders
            .references
            .iter()
            .flat_map(|ours| other.holders.references.iter().map(move |theirs| (ours, theirs)))
    };
    let loops = &case.survey.loops;
    let share_loop = loops.outermost_of(pile.stack) == loops.outermost_of(other.stack);
    if share_container(pile, other) && (share_loop || !pile.holders.is_cycle()) {
        return true;
    }
    let is_variable = |root: &Root| matches!(root, Root::Local { .. } | Root::Global { .. });
    let share_root = pairs().any(|(ours, theirs)| {
        is_variable(&ours.container.root) && ours.container.root == theirs.container.root
    });
    // The same attribute of several objects, such as a list on each layer.
    if share_loop && pairs().any(|(ours, theirs)| ours.container.is_same_attribute(&theirs.container)) {
        return true;
    }
    let stacks = &case.process.stacks;
    let share_site = stacks.site(pile.stack) == stacks.site(other.stack);
    let has_no_holder = other.holders.references.is_empty();
    // As labels beside predictions.
    let is_slight = !pile.holders.is_unknown() && !LARGE.is_reached(other.bytes, pile.bytes);
    let go_together = share_root || is_slight || has_no_holder && (share_site || !pile.holders.is_unknown());
    let is_garbage_of = pile.holders.is_cycle() != other.holders.is_cycle() && pile.has_stack(other.stack);
    share_loop
        && (pile.has_pace_of(other) && go_together
            || has_no_holder && pile.holders.references.is_empty() && share_site
            || is_garbage_of)
}
