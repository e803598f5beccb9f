//! Decides whether a pile is a fault, from its shape, its loop and its holder.

use gpuleak_format::{Role, Root};
use gpuleak_libraries::{Activity, Purpose};

use super::pile::{Pile, Shape};
use crate::loops::Loop;
use crate::paths::serves_as;
use crate::thresholds::{BEYOND_EARLIER_PEAK, FEWEST_WEAK_RISES, MAIN_LOOP, MOST, SIGNIFICANT};
use crate::{Case, Evidence, Failure, Reason, Severity, Uncertainty, total};

#[derive(Clone, Debug, PartialEq)]
pub enum Ruling {
    Fault(Severity, Option<Evidence>),
    Uncertain(Uncertainty),
    Dismissed(Reason),
}

const LEAK: Ruling = Ruling::Fault(Severity::Leak, None);

fn waste(evidence: Evidence) -> Ruling {
    Ruling::Fault(Severity::Waste, Some(evidence))
}

pub fn rule_on_all(case: &Case, piles: &[Pile], fatal: Option<&Failure>) -> Vec<Ruling> {
    let private = case.survey.private_segments();
    let rule = |pile: &Pile| {
        let is_private = |address| private.iter().any(|segment| segment.contains(&address));
        match pile.members.last().is_some_and(|life| is_private(life.block.address))
            && pile.holders.references.is_empty()
        {
            true => Ruling::Dismissed(Reason::PrivatePool),
            false => PileContext { case, pile, fatal }.rule(),
        }
    };
    let mut rulings = Vec::from_iter(piles.iter().map(rule));
    // One optimizer's state is bounded by its weights, unless they pile up themselves.
    let weights_leak = |root: &Root| {
        let leaks = piles.iter().zip(&rulings).filter(|(_, ruling)| matches!(ruling, Ruling::Fault(..)));
        let mut references = leaks
            .filter(|(pile, _)| pile.holders.role == Some(Role::Weight))
            .flat_map(|(pile, _)| &pile.holders.references);
        references.any(|reference| reference.container.root == *root)
    };
    let follows_weights = |pile: &Pile| {
        pile.history.shape == Shape::Growing
            && pile.holders.references.first().is_some_and(|first| weights_leak(&first.container.root))
    };
    let following = Vec::from_iter(piles.iter().map(follows_weights));
    for (ruling, follows) in rulings.iter_mut().zip(following) {
        if follows && matches!(ruling, Ruling::Dismissed(Reason::Expected(_))) {
            *ruling = LEAK;
        }
    }
    rulings
}

/// A pile, with the rest of the run that its ruling depends on.
pub(super) struct PileContext<'a> {
    pub case: &'a Case<'a>,
    pub pile: &'a Pile<'a>,
    pub fatal: Option<&'a Failure<'a>>,
}

impl PileContext<'_> {
    fn rule(&self) -> Ruling {
        let pile = self.pile;
        if let Some(reason) = self.expected() {
            return Ruling::Dismissed(reason);
        }
        if pile.holders.is_cycle() {
            return self.rule_on_garbage();
        }
        if pile.holders.is_in_graph
            && let Some(ruling) = self.rule_on_graphs()
        {
            return ruling;
        }
        match pile.history.shape {
            Shape::Emptied { times } if !self.is_result_buffer() => {
                Ruling::Dismissed(Reason::Emptied { times })
            }
            Shape::Emptied { .. } => self.rule_on_call_buffer(),
            Shape::LevelledOff { quiet_turns } => Ruling::Dismissed(Reason::LevelledOff {
                rises: pile.history.rises,
                quiet_iterations: quiet_turns,
            }),
            Shape::Growing if self.took_the_room() => self.rule_on_limit().unwrap_or(LEAK),
            Shape::Growing => self.rule_on_growth(),
        }
    }

    fn rule_on_garbage(&self) -> Ruling {
        match self.pile.history.shape {
            _ if self.pile.is_in_minor_loop && !self.took_the_room() => Ruling::Dismissed(Reason::Garbage),
            Shape::Growing => LEAK,
            _ => waste(Evidence::WaitedForCollector),
        }
    }

    /// `None` if it is to be judged as any other pile.
    fn rule_on_graphs(&self) -> Option<Ruling> {
        let Self { case, pile, .. } = *self;
        let filled = pile.filled();
        let lingers = self.outlasts_its_filling();
        // Graphs that were still piling up have come through every backward within their loop.
        let usable_from =
            if pile.history.shape == Shape::Growing { pile.within(case).last + 1 } else { *filled.start() };
        let is_used = case.survey.has_backward(usable_from..pile.died + 1) && !lingers;
        let is_training = case.trains_in(pile.within(case)) && !pile.is_in_minor_loop;
        let may_await_backward =
            !self.is_freed() && case.survey.has_backward(pile.within(case).first..case.survey.end);
        match pile.history.shape {
            Shape::Growing if self.took_the_room() || is_training => None,
            Shape::Growing if is_used && self.is_freed() => Some(Ruling::Dismissed(Reason::UsedByBackward)),
            Shape::Growing if !pile.is_in_minor_loop && (!lingers || self.is_the_job()) => Some(LEAK),
            Shape::Emptied { .. } if is_used || may_await_backward => None,
            Shape::LevelledOff { .. } if is_used => None,
            _ if case.was_freed_by_backward(pile) => Some(Ruling::Dismissed(Reason::UsedByBackward)),
            _ => Some(waste(Evidence::GraphsWithoutBackward)),
        }
    }

    fn rule_on_growth(&self) -> Ruling {
        let Self { case, pile, .. } = *self;
        let within = pile.within(case);
        let is_training = case.trains_in(within) && !pile.is_in_minor_loop;
        let work_follows =
            case.is_long(case.after(within.last)) || case.steps_in(within.last..case.survey.end + 1) > 0;
        if let Some(ruling) = self.rule_on_limit() {
            ruling
        } else if let Some(uncertainty) = self.uncertainty() {
            Ruling::Uncertain(uncertainty)
        } else if is_training {
            LEAK
        } else if (work_follows || !self.is_main_loop())
            && !self.is_freed_at_once()
            && case.only_builds(pile.history.unit.within)
        {
            Ruling::Dismissed(Reason::Setup)
        } else if self.is_freed_at_once() {
            self.rule_on_call_buffer()
        } else if pile.is_in_minor_loop || self.longer_work_follows() || self.is_beside_failure() {
            Ruling::Dismissed(Reason::Preparation)
        } else {
            LEAK
        }
    }

    /// For a pile that goes when its loop has ended.
    fn rule_on_call_buffer(&self) -> Ruling {
        let Self { case, pile, .. } = *self;
        let within = pile.within(case);
        let device = pile.device();
        let is_the_job = !pile.is_in_minor_loop && pile.history.shape == Shape::Growing && self.is_the_job();
        let earlier_peak = case.peak_in(device, 0..within.first);
        let sets_peak = pile.bytes >= earlier_peak.saturating_mul(BEYOND_EARLIER_PEAK)
            && case.is_dominant(device, pile.bytes);
        // A tensor that the loop both lengthens and computes with is a generation's own state.
        let is_loop_state = pile.history.is_enlarged
            && (case.process.stacks.is_in(pile.stack, Activity::Forward) || self.others_get_longer());
        match () {
            () if self.is_result_buffer() && sets_peak => waste(Evidence::EndsWithCall),
            () if is_loop_state || self.is_result_buffer() || !case.is_large(device, pile.bytes) => {
                Ruling::Dismissed(Reason::EndsWithCall)
            }
            () if is_the_job => LEAK,
            () if sets_peak && case.steps_in(0..within.first) > 0 => waste(Evidence::EndsWithCall),
            () => Ruling::Dismissed(Reason::EndsWithCall),
        }
    }

    fn others_get_longer(&self) -> bool {
        let mut stacks = self.case.survey.loops.stacks_in(self.pile.history.unit.within);
        stacks.any(|stack| !self.pile.has_stack(stack) && self.gets_longer(stack))
    }

    /// For a container with a limit that it has not reached yet.
    fn rule_on_limit(&self) -> Option<Ruling> {
        let reference = self.pile.holders.references.first()?;
        let holder = reference.holder();
        if !holder.traits.bounded {
            return None;
        }
        let entries = holder.capacity.unwrap_or(0);
        let bytes = (reference.bytes / reference.entries().max(1)).saturating_mul(entries);
        let card = self.case.process.devices.get(&self.pile.device());
        // At a failure, the rest of the job has to fit beside it.
        let beside = self.fatal.map_or(0, |failure| {
            failure
                .live_bytes
                .unwrap_or(0)
                .saturating_sub(self.pile.bytes)
                .saturating_add(failure.requested_bytes)
        });
        let room = self.fatal.and_then(|failure| failure.limit_bytes).or(card.map(|card| card.total_bytes));
        Some(match room.is_some_and(|room| bytes.saturating_add(beside) > room) {
            true => Ruling::Fault(Severity::Leak, Some(Evidence::LimitExceedsCard { entries, bytes })),
            false => Ruling::Dismissed(Reason::Bounded { entries }),
        })
    }

    fn uncertainty(&self) -> Option<Uncertainty> {
        let Self { case, pile, .. } = *self;
        if pile.replaces_earlier_blocks(case) {
            Some(Uncertainty::ReplacesEarlierBlocks)
        } else if pile.history.was_emptied_unseen {
            Some(Uncertainty::EmptiedInThinnedPart)
        } else if case.process.lost_events > 0 && pile.holders.is_unknown() {
            Some(Uncertainty::FreesMayBeLost)
        } else {
            (self.is_freed() && case.process.has_late_frees).then_some(Uncertainty::MayHaveWaitedForStream)
        }
    }

    /// Whether it was still rising, and a significant part of what was live, when the job ran out of memory.
    fn took_the_room(&self) -> bool {
        self.fatal.is_some_and(|failure| {
            let position = failure.mark.position;
            let was_rising = !self.case.is_long(self.pile.within(self.case).last + 1..position);
            let is_live = self.pile.died >= position;
            is_live
                && was_rising
                && !self.is_beside_failure()
                && SIGNIFICANT.is_reached(self.pile.bytes, failure.live_bytes.unwrap_or(0))
        })
    }

    /// Whether a few rises had ended before a failed request that is far larger than they are.
    fn is_beside_failure(&self) -> bool {
        let Self { case, pile, fatal } = *self;
        fatal.is_some_and(|failure| {
            let mut failed_in = case.survey.loops.around(failure.mark.stack);
            pile.history.rises < FEWEST_WEAK_RISES
                && !MOST.is_reached(pile.bytes, failure.requested_bytes)
                && !failed_in.any(|unit| unit.within == pile.history.unit.within)
        })
    }

    /// Whether its loop is the job's main work, and prepares nothing.
    fn is_the_job(&self) -> bool {
        self.is_main_loop() && !self.longer_work_follows()
    }

    fn is_main_loop(&self) -> bool {
        MAIN_LOOP.is_reached(self.pile.within(self.case).allocations, self.case.survey.loops.allocations())
    }

    fn is_result_buffer(&self) -> bool {
        self.pile.holders.first().is_some_and(|holder| serves_as(holder, Purpose::ResultBuffer))
    }

    pub(super) fn is_freed(&self) -> bool {
        self.pile.died < self.case.survey.end
    }

    /// Before the job has done any further work.
    fn is_freed_at_once(&self) -> bool {
        self.is_freed() && !self.outlasts_its_filling()
    }

    /// Whether it stayed through several iterations after its last rise, or after its loop if it rose until then.
    fn outlasts_its_filling(&self) -> bool {
        let full_from = match self.pile.history.shape {
            Shape::Growing => self.pile.within(self.case).last.max(*self.pile.filled().end()),
            _ => *self.pile.filled().end(),
        };
        self.case.is_long(full_from + 1..self.pile.died)
    }

    fn longer_work_follows(&self) -> bool {
        let within = self.pile.within(self.case);
        let stacks = &self.case.process.stacks;
        let allocations_after = |other: &Loop| match () {
            () if other.first > within.last => other.allocations,
            // It ran once, in the middle of the other loop.
            () if within.outer.is_none()
                && other.first < within.first
                && stacks.lane(other.caller) == stacks.lane(within.caller) =>
            {
                let share =
                    other.last.saturating_sub(within.last) as f64 / (other.last - other.first).max(1) as f64;
                (other.allocations as f64 * share) as u64
            }
            () => 0,
        };
        let loops = self.case.survey.loops.all.iter().enumerate();
        let later = loops.filter(|(_, other)| other.outer.is_none() && allocations_after(other) > 0);
        let working = later.filter(|(index, _)| self.does_more_than_reduce(*index));
        total(working.map(|(_, other)| allocations_after(other))) >= within.allocations
    }

    /// A loop that only takes a mean of each result is no reason to have kept them all.
    fn does_more_than_reduce(&self, other: usize) -> bool {
        let Self { case, pile, .. } = *self;
        let stacks = || case.survey.loops.stacks_in(other);
        let bytes = total(
            stacks().filter_map(|stack| Some(case.survey.lifetimes.use_of(pile.device(), stack)?.bytes)),
        );
        SIGNIFICANT.is_reached(bytes, pile.bytes)
            || stacks().any(|stack| case.process.stacks.is_in(stack, Activity::Forward))
            || case.trains_in(&case.survey.loops.all[other])
    }
}
