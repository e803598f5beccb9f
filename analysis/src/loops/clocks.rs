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
struct Counter {
    tick: Tick,
    turn: u64,
    allocations: u64,
    /// The number of the last allocation in its branch, from 1.
    last_seen: u64,
}

pub struct Clocks {
    counters: Vec<Counter>,
    by_stack: Vec<Vec<ClockId>>,
    /// By stack.
    lanes: Vec<usize>,
    /// By lane.
    allocations: Vec<u64>,
    freed: bool,
}

impl Clocks {
    pub fn new(clocks: &[Clock], stacks: &Stacks) -> Self {
        let mut by_stack = vec![Vec::new(); stacks.count()];
        let of_kind =
            |is_subtree| clocks.iter().enumerate().filter(move |(_, clock)| clock.is_subtree == is_subtree);
        for (id, clock) in of_kind(true) {
            by_stack[clock.stack as usize].push(id);
        }
        for stack in 1..by_stack.len() {
            let inherited = by_stack[stacks.caller(stack as StackId) as usize].clone();
            by_stack[stack].extend(inherited);
        }
        for (id, clock) in of_kind(false) {
            by_stack[clock.stack as usize].push(id);
        }
        let counters =
            clocks.iter().map(|clock| Counter { tick: clock.tick, turn: 0, allocations: 0, last_seen: 0 });
        let lanes = (0..stacks.count() as StackId).map(|stack| stacks.lane(stack)).collect();
        Self {
            counters: counters.collect(),
            by_stack,
            lanes,
            allocations: vec![0; stacks.lane_count()],
            freed: false,
        }
    }

    /// Tells `on_tick` of each clock whose next turn starts with this allocation.
    #[inline]
    pub fn allocation(&mut self, stack: StackId, mut on_tick: impl FnMut(ClockId, u64)) {
        let Some(clocks) = self.by_stack.get(stack as usize).filter(|_| stack != NO_STACK) else { return };
        let in_lane = &mut self.allocations[self.lanes[stack as usize]];
        *in_lane += 1;
        let freed = std::mem::take(&mut self.freed);
        for &id in clocks {
            let counter = &mut self.counters[id];
            let ticks = match counter.tick {
                _ if counter.turn == 0 => true,
                Tick::Entry => counter.last_seen + 1 != *in_lane,
                Tick::AfterFree => freed,
                Tick::Step => false,
                Tick::Every(count) => counter.allocations.is_multiple_of(count),
            };
            counter.last_seen = *in_lane;
            counter.allocations += 1;
            if ticks {
                counter.turn += 1;
                on_tick(id, counter.turn);
            }
        }
    }

    /// The clock that optimizer steps drive, if there is one.
    pub fn of_steps(&self) -> Option<ClockId> {
        self.counters.iter().position(|counter| counter.tick == Tick::Step)
    }

    #[inline]
    pub fn free(&mut self) {
        self.freed = true;
    }
}
