//! A group that rose for several turns of some loop, and its blocks at its highest.

use gpuleak_format::{Device, Position, StackId};
use rustc_hash::FxHashMap;

use super::groups::{Basis, Group};
use super::history::turns_of;
pub use super::history::{History, Shape};
use super::pile_holders::PileHolders;
use crate::Finding;
use crate::loops::{Loop, Unit};
use crate::survey::Lifetime;
use crate::thresholds::{BETWEEN_COPIES, FEWEST_WEAK_RISES, MOST, SAME_PACE};
use crate::what_if::{Blocks, Until};
use crate::{Case, Failure, total};

pub struct Pile<'a> {
    pub history: History,
    /// Its turns are no iterations of the job's, like those of a loop over the weights or of one `generate`.
    pub is_in_minor_loop: bool,
    /// The stack that made most of it.
    pub stack: StackId,
    /// Those that were live at its highest, the oldest first.
    pub members: Vec<&'a Lifetime>,
    /// With those that were gone by then, or not yet born.
    pub lives: Vec<&'a Lifetime>,
    pub bytes: u64,
    /// Where most of it went, or the end of the run.
    pub died: Position,
    pub holders: PileHolders<'a>,
}

impl<'a> Pile<'a> {
    pub fn of(case: &Case<'a>, group: &Group<'a>, fatal: Option<&Failure>) -> Option<Self> {
        let stack = main_stack(&group.lives)?;
        let is_cut_short = fatal
            .is_some_and(|failure| group.lives.last().is_some_and(|life| life.died >= failure.mark.position));
        let (history, is_in_minor_loop) = choose_history(case, stack, &group.lives, is_cut_short)?;
        let is_steady = history.rises >= FEWEST_WEAK_RISES && MOST.is_reached(history.rises, history.turns);
        if group.basis == Basis::Loop && (history.is_enlarged || !is_steady || is_in_minor_loop) {
            return None;
        }
        let mut pile = Self::with_history(case, &group.lives, history);
        pile.is_in_minor_loop = is_in_minor_loop;
        pile.holders = PileHolders::of(case, &pile);
        let is_abridged = case
            .survey
            .lifetimes
            .use_of(group.lives[0].device, stack)
            .is_some_and(|used| used.abridged_until.is_some());
        // What the line made once besides, such as an optimizer's state, is no part of the growth.
        if group.basis != Basis::Holder
            && !((pile.history.is_enlarged || pile.history.is_rebuilt) && is_abridged)
        {
            pile.bytes -= pile.history.initial_bytes.min(pile.bytes);
        }
        Some(pile)
    }

    /// It has no holders yet.
    pub fn with_history(case: &Case, lives: &[&'a Lifetime], history: History) -> Self {
        let is_member =
            |life: &&Lifetime| turns_of(case.survey, history.unit, life).contains(&history.top_turn);
        let members = Vec::from_iter(lives.iter().copied().filter(is_member));
        Self {
            stack: main_stack(&members).unwrap_or_default(),
            bytes: history.top_bytes,
            died: median_death(&members),
            is_in_minor_loop: false,
            history,
            members,
            lives: lives.into(),
            holders: PileHolders::default(),
        }
    }

    /// Once it is fixed, each block goes with its turn, and a tensor that only got longer is not made.
    pub fn add_as_excess(&self, finding: &mut Finding) {
        let stacks = self.lives.iter().map(|life| life.block.stack).collect();
        let is_copied = self.history.is_enlarged || self.history.is_rebuilt;
        let until = if is_copied { Until::NeverMade } else { Until::EndOfTurn(self.history.unit) };
        finding.add_excess(Blocks::MadeBy(stacks), until);
    }

    pub fn within<'b>(&self, case: &Case<'b>) -> &'b Loop {
        &case.survey.loops.all[self.history.unit.within]
    }

    /// From the birth of its oldest block to that of its newest.
    pub fn filled(&self) -> std::ops::RangeInclusive<Position> {
        let born = |life: Option<&&Lifetime>| life.map_or(0, |life| life.block.born);
        born(self.members.first())..=born(self.members.last())
    }

    /// Each member's stack and size, scaled down to the pile's bytes.
    pub fn blocks(&self) -> impl Iterator<Item = (StackId, u64)> {
        let all = total(self.members.iter().map(|life| life.block.size)).max(1);
        let share = move |size: u64| (u128::from(size) * u128::from(self.bytes) / u128::from(all)) as u64;
        self.members.iter().map(move |life| (life.block.stack, share(life.block.size)))
    }

    pub fn device(&self) -> Device {
        self.lives[0].device
    }

    pub fn has_stack(&self, stack: StackId) -> bool {
        self.lives.iter().any(|life| life.block.stack == stack)
    }

    /// Whether it does no more than take the place of what was allocated before the trace began.
    pub fn replaces_earlier_blocks(&self, case: &Case) -> bool {
        let within = self.within(case);
        let blocks = self.members.len() as u64;
        // The turn that was under way at the attach frees its own.
        let start = within.first + (within.last - within.first) / within.turns.max(1);
        let size = (!self.lives[0].is_drivers).then_some(self.history.top_bytes / blocks.max(1));
        let freed = case.survey.earlier_frees.count(self.device(), start..within.last, size);
        // A snapshot also has the stacks of the blocks from before its history.
        let added_bytes = self.history.bytes_per_turn.saturating_mul(self.history.turns);
        let added = size.map_or(blocks, |size| blocks.min(added_bytes / size.max(1)));
        freed > 0 && MOST.is_reached(freed, added)
    }

    pub fn has_pace_of(&self, other: &Self) -> bool {
        let ours = self.history.rises;
        let theirs = other.history.rises;
        ours.abs_diff(theirs) <= 1 || SAME_PACE.is_reached(ours.min(theirs), ours.max(theirs))
    }
}

pub fn main_stack(lives: &[&Lifetime]) -> Option<StackId> {
    let mut bytes: FxHashMap<StackId, u64> = FxHashMap::default();
    for life in lives {
        let sum = bytes.entry(life.block.stack).or_default();
        *sum = sum.saturating_add(life.block.size);
    }
    bytes.into_iter().max_by_key(|&(stack, bytes)| (bytes, stack)).map(|(stack, _)| stack)
}

fn median_death(members: &[&Lifetime]) -> Position {
    let mut deaths = Vec::from_iter(members.iter().map(|life| (life.died, life.block.size)));
    deaths.sort_unstable();
    let mut left = MOST.of(total(deaths.iter().map(|(_, size)| *size)));
    let median = deaths.iter().find(|(_, size)| {
        let is_reached = *size > left;
        left = left.saturating_sub(*size);
        is_reached
    });
    median.map_or(0, |(died, _)| *died)
}

/// The history in the loop whose turns explain the rise best, and whether that is a minor loop.
pub fn choose_history(
    case: &Case,
    stack: StackId,
    lives: &[&Lifetime],
    is_cut_short: bool,
) -> Option<(History, bool)> {
    let loops = &case.survey.loops;
    let history = |unit: Unit| History::of(case.survey, unit, lives, is_cut_short);
    let iteration = loops.unit_of(stack);
    let mut chosen: Option<History> = None;
    for outer in loops.around(stack).skip_while(|unit| Some(*unit) != iteration).filter_map(history) {
        let is_better = chosen.as_ref().is_none_or(|inner| match inner.shape {
            // What is kept once in each turn of the loop around, such as a trial's optimizer, grows with that loop.
            Shape::Growing => SAME_PACE.is_reached(outer.rises, inner.rises),
            // It may be emptied only in part. Otherwise each outer turn merely begins later in a filling.
            Shape::Emptied { .. } => {
                !outer.is_rebuilt || BETWEEN_COPIES.is_reached(outer.top_bytes, inner.top_bytes)
            }
            Shape::LevelledOff { .. } => false,
        });
        if chosen.is_none() || is_better && outer.shape == Shape::Growing {
            chosen = Some(outer);
        }
    }
    if chosen.as_ref().is_some_and(|history| history.shape == Shape::Growing || !is_cut_short) {
        return chosen.map(|history| (history, false));
    }
    let minor = Vec::from_iter(loops.around(stack).take_while(|unit| Some(*unit) != iteration));
    let in_minor_loop = minor.into_iter().rev().find_map(history).map(|history| (history, true));
    in_minor_loop.or(chosen.map(|history| (history, false)))
}
