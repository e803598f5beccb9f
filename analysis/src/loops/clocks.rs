//! Counts the turns of loops while a trace is replayed.

use gpuleak_format::{NO_STACK, StackId};

use crate::Stacks;

pub type ClockId = usize;

/// Which of a branch's allocations start a turn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tick {
    /// Those that follow an allocation from elsewhere.
    Entry,
    AfterFree,
    Every(u64),
    /// None of them: an optimizer step does.
    Step,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Clock {
    pub stack: StackId,
    pub is_subtree: bool,
    pub tick: Tick,
}

#[derive(Clone, Copy)]
struct Hand {
    tick: Tick,
    turn: u64,
    allocations: u64,
    /// The number of the last allocation in its branch, from 1.
    last_seen: u64,
}

pub struct Clocks {
    hands: Vec<Hand>,
    by_stack: Vec<Vec<ClockId>>,
    allocations: u64,
    freed: bool,
}

impl Clocks {
    pub fn new(clocks: &[Clock], stacks: &Stacks) -> Self {
        let mut by_stack = vec![Vec::new(); stacks.count()];
        let of_kind =
            |is_subtree| clocks.iter().enumerate().filter(move |(_, clock)| clock.is_subtree == is_subtree);
        of_kind(true).for_each(|(id, clock)| by_stack[clock.stack as usize].push(id));
        for stack in 1..by_stack.len() {
            let inherited = by_stack[stacks.caller(stack as StackId) as usize].clone();
            by_stack[stack].extend(inherited);
        }
        of_kind(false).for_each(|(id, clock)| by_stack[clock.stack as usize].push(id));
        let hands =
            clocks.iter().map(|clock| Hand { tick: clock.tick, turn: 0, allocations: 0, last_seen: 0 });
        Self { hands: hands.collect(), by_stack, allocations: 0, freed: false }
    }

    /// From 1, or 0 before the loop.
    #[inline]
    pub fn turn(&self, clock: ClockId) -> u64 {
        self.hands[clock].turn
    }

    /// Tells `on_tick` of each clock whose next turn starts with this allocation.
    #[inline]
    pub fn allocation(&mut self, stack: StackId, mut on_tick: impl FnMut(ClockId, u64)) {
        let Some(clocks) = self.by_stack.get(stack as usize).filter(|_| stack != NO_STACK) else { return };
        self.allocations += 1;
        let freed = std::mem::take(&mut self.freed);
        for &id in clocks {
            let hand = &mut self.hands[id];
            let ticks = match hand.tick {
                _ if hand.turn == 0 => true,
                Tick::Entry => hand.last_seen + 1 != self.allocations,
                Tick::AfterFree => freed,
                Tick::Step => false,
                Tick::Every(count) => hand.allocations.is_multiple_of(count),
            };
            (hand.last_seen, hand.allocations) = (self.allocations, hand.allocations + 1);
            if ticks {
                hand.turn += 1;
                on_tick(id, hand.turn);
            }
        }
    }

    /// Says whether a turn starts with this optimizer step.
    pub fn step(&mut self) -> bool {
        let Some(hand) = self.hands.iter_mut().find(|hand| hand.tick == Tick::Step) else { return false };
        hand.turn += 1;
        true
    }

    #[inline]
    pub fn free(&mut self) {
        self.freed = true;
    }
}
