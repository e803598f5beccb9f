//! Finds a job's loops in its allocation stream.
//!
//! A loop is a frame below which the stream visits the same few branches of the stack tree again and
//! again. Its first branch is its clock: each entry starts a turn. That takes stack ids alone. What Python
//! frames add, where there are any, is that a network's layers are no iterations, and which of two nested
//! loops a line is in.

mod clocks;
mod flow;

pub use clocks::{Clock, ClockId, Clocks, Tick};
pub use flow::Flow;
use flow::{Part, Parts};
use gpuleak_format::{Mark, MarkKind, NO_STACK, Position, StackId};

use crate::Stacks;

const FEWEST_TURNS: u64 = 3;
/// A loop inside another is the job's real iteration if it makes this share of the other's allocations.
const MAIN_SHARE: f64 = 0.6;

#[derive(Clone, Copy, Debug)]
pub struct Loop {
    pub clock: ClockId,
    /// The stack of the frame whose call holds it.
    pub caller: StackId,
    pub turns: u64,
    pub first: Position,
    pub last: Position,
    pub allocations: u64,
    pub outer: Option<Unit>,
}

/// The loop that a stack allocates in, and the clock that counts its turns.
#[derive(Clone, Copy, Debug)]
pub struct Unit {
    pub clock: ClockId,
    pub within: usize,
}

pub struct Loops {
    pub all: Vec<Loop>,
    pub clocks: Vec<Clock>,
    parts: Parts,
    /// By stack: for its own allocations, and for those below it.
    own_units: Vec<Option<Unit>>,
    subtree_units: Vec<Option<Unit>>,
}

fn is_more_often(entries: u64, than: u64) -> bool {
    entries >= FEWEST_TURNS && entries * 2 >= than * 3
}

/// Runs of parts whose spans overlap.
fn phases(mut parts: Vec<Part>) -> Vec<Vec<Part>> {
    parts.sort_by_key(|part| part.first);
    let (mut phases, mut end): (Vec<Vec<Part>>, _) = (Vec::new(), 0);
    for part in parts {
        match phases.last_mut().filter(|_| part.first <= end) {
            Some(phase) => phase.push(part),
            None => phases.push(vec![part]),
        }
        end = end.max(part.last);
    }
    phases
}

/// The earliest branch that lasts. A line's own allocations can come both before and after its call.
fn header(phase: &[Part]) -> Option<Part> {
    let longest = phase.iter().map(Part::span).max()?;
    phase.iter().filter(|part| part.span() * 2 >= longest).min_by_key(|part| !part.is_subtree).copied()
}

fn greatest_common_divisor(one: u64, other: u64) -> u64 {
    if other == 0 { one } else { greatest_common_divisor(other, one % other) }
}

impl Loops {
    pub fn find(flow: Flow, stacks: &Stacks, marks: &[Mark]) -> Self {
        let (parts, count) = (flow.parts(stacks), stacks.count());
        let mut callees = vec![Vec::new(); count];
        for part in parts.subtree.iter().skip(1).filter(|part| part.allocations > 0) {
            callees[stacks.caller(part.stack) as usize].push(*part);
        }
        let (own_units, subtree_units) = (vec![None; count], vec![None; count]);
        let mut loops = Self { all: Vec::new(), clocks: Vec::new(), parts, own_units, subtree_units };
        for stack in 0..count {
            let (own, whole, unit) =
                (loops.parts.own[stack], loops.parts.subtree[stack], loops.subtree_units[stack]);
            let mut members = callees[stack].clone();
            members.extend((own.allocations > 0).then_some(own));
            members.iter().for_each(|part| loops.assign(part, unit));
            if !stacks.is_in_network(whole.stack) {
                members.retain(|part| part.entries >= FEWEST_TURNS);
                phases(members).iter().for_each(|phase| loops.find_in_phase(phase, whole, unit, stacks));
                loops.find_in_one_line(own);
            } else if unit.is_none()
                && whole.allocations > 0
                && !stacks.is_in_network(stacks.caller(whole.stack))
            {
                loops.find_in_one_call(whole, &callees, stacks);
            }
        }
        for stack in 0..count {
            // To someone who calls `generate` in a loop, an iteration is a call and not a token.
            while let Some(inner) = loops.own_units[stack].map(|unit| loops.all[unit.within])
                && inner.outer.is_some()
                && stacks.is_librarys_from(inner.caller, stack as StackId)
                && !stacks.is_librarys_from(NO_STACK, inner.caller)
            {
                loops.own_units[stack] = inner.outer;
            }
        }
        if loops.lacks_stacks() {
            loops.find_in_steps(marks);
        }
        loops
    }

    /// As on a Python whose frames cannot be read.
    pub fn lacks_stacks(&self) -> bool {
        self.parts.stackless.allocations > self.allocations()
    }

    #[inline]
    pub fn unit_of(&self, stack: StackId) -> Option<Unit> {
        self.own_units.get(stack as usize).copied().flatten()
    }

    pub fn allocations(&self) -> u64 {
        self.parts.subtree[0].allocations
    }

    /// Whether its loop went on for much longer than the pauses between its `rises`, without it.
    pub fn has_gone_quiet(&self, stack: StackId, rises: u64) -> bool {
        self.unit_of(stack).is_some_and(|unit| {
            let (within, own) = (&self.all[unit.within], &self.parts.own[stack as usize]);
            let pause =
                own.span() / rises.saturating_sub(1).max(1) + (within.last - within.first) / within.turns;
            within.last.saturating_sub(own.last) > 2 * pause
        })
    }

    pub fn last_allocation(&self) -> Position {
        self.parts.subtree[0].last
    }

    fn assign(&mut self, part: &Part, unit: Option<Unit>) {
        let units = if part.is_subtree { &mut self.subtree_units } else { &mut self.own_units };
        units[part.stack as usize] = unit;
    }

    fn clock(&mut self, part: &Part, tick: Tick) -> ClockId {
        let clock = Clock { stack: part.stack, is_subtree: part.is_subtree, tick };
        self.clocks.iter().rposition(|known| *known == clock).unwrap_or_else(|| {
            self.clocks.push(clock);
            self.clocks.len() - 1
        })
    }

    fn add(
        &mut self,
        clock: ClockId,
        turns: u64,
        caller: StackId,
        members: &[Part],
        outer: Option<Unit>,
    ) -> Unit {
        let unit = Unit { clock, within: self.all.len() };
        members.iter().for_each(|part| self.assign(part, Some(unit)));
        self.all.push(Loop {
            clock,
            caller,
            turns,
            first: members.iter().map(|part| part.first).min().unwrap_or(0),
            last: members.iter().map(|part| part.last).max().unwrap_or(0),
            allocations: members.iter().map(|part| part.allocations).sum(),
            outer,
        });
        unit
    }

    fn find_in_phase(&mut self, phase: &[Part], whole: Part, outer: Option<Unit>, stacks: &Stacks) {
        let known = self.all.len();
        self.find_levels(phase, whole.stack, whole.entries, outer);
        let Some(most_turns) = self.all[known..].iter().map(|found| found.turns).max() else { return };
        // A line that runs at every tenth step looks like one that runs once in an epoch of ten.
        let loop_line =
            |part: &Part| stacks.innermost_first(part.stack).next().and_then(|frame| frame.loop_line);
        for part in phase.iter().filter(|part| part.is_subtree && loop_line(part).is_some()) {
            let body =
                || phase.iter().filter(|other| other.is_subtree && loop_line(other) == loop_line(part));
            let support =
                |line: &&Part| body().filter(|other| other.entries.abs_diff(line.entries) <= 1).count();
            let usual = body().rev().max_by_key(|line| (support(line), line.entries));
            if let Some(usual) = usual.filter(|usual| usual.entries <= most_turns + 1)
                && let Some(unit) =
                    self.subtree_units[part.stack as usize].filter(|unit| unit.within >= known)
                && self.all[unit.within].turns.abs_diff(usual.entries) > 1
            {
                let clock = self.clock(usual, Tick::Entry);
                self.assign(part, Some(Unit { clock, ..unit }));
            }
        }
    }

    /// The loops of one frame, from the outermost in. `entries` is how often the level above ran.
    fn find_levels(&mut self, members: &[Part], caller: StackId, entries: u64, mut outer: Option<Unit>) {
        let Some(header) = header(members).filter(|_| members.len() > 1) else { return };
        let allocations: u64 = members.iter().map(|part| part.allocations).sum();
        if is_more_often(header.entries, entries) {
            if outer.is_some_and(|outer| {
                (allocations as f64) < MAIN_SHARE * self.all[outer.within].allocations as f64
            }) {
                return;
            }
            let clock = self.clock(&header, Tick::Entry);
            outer = Some(self.add(clock, header.entries, caller, members, outer));
        }
        let entries = entries.max(header.entries);
        let inner = members.iter().filter(|part| is_more_often(part.entries, entries));
        phases(inner.copied().collect())
            .iter()
            .for_each(|phase| self.find_levels(phase, caller, entries, outer));
    }

    /// Allocations with no stack show no loop, so the optimizer's steps are their turns.
    fn find_in_steps(&mut self, marks: &[Mark]) {
        let steps: Vec<_> = marks.iter().filter(|mark| mark.kind == MarkKind::Step).collect();
        let turns = steps.len() as u64;
        if turns >= FEWEST_TURNS {
            let (first, last) = (steps[0].position, steps[steps.len() - 1].position);
            let part = Part { first, last, ..self.parts.stackless };
            self.parts.own[NO_STACK as usize] = part;
            let clock = self.clock(&part, Tick::Step);
            self.add(clock, turns, NO_STACK, &[part], None);
        }
    }

    /// A loop whose allocations all have one stack. A turn may make several, and then free some.
    fn find_in_one_line(&mut self, own: Part) {
        if self.unit_of(own.stack).is_none() && own.allocations >= FEWEST_TURNS {
            let after_free = self.parts.after_free[own.stack as usize];
            let has_temporaries = after_free >= FEWEST_TURNS && own.allocations * 2 >= after_free * 3;
            let (tick, turns) = if has_temporaries {
                (Tick::AfterFree, after_free)
            } else {
                (Tick::Every(1), own.allocations)
            };
            let clock = self.clock(&own, tick);
            self.add(clock, turns, own.stack, &[own], None);
        }
    }

    /// A loop that does nothing but call a network. Each of its stacks comes a multiple of the turns.
    fn find_in_one_call(&mut self, call: Part, callees: &[Vec<Part>], stacks: &Stacks) {
        let (mut waiting, mut recurring) = (vec![call], Vec::new());
        while let Some(part) = waiting.pop() {
            waiting.extend(&callees[part.stack as usize]);
            recurring.extend(
                Some(self.parts.own[part.stack as usize]).filter(|own| own.allocations >= FEWEST_TURNS),
            );
        }
        // The first turn also makes cuBLAS's workspaces.
        let divisor =
            |parts: &[Part]| parts.iter().map(|part| part.allocations).fold(0, greatest_common_divisor);
        recurring.sort_by_key(|part| part.first);
        let Some(rarest) = recurring.iter().min_by_key(|part| part.allocations).copied() else { return };
        let fits = |turns: &u64| {
            recurring.iter().all(|part| part.allocations % turns <= 2 && part.allocations >= *turns)
        };
        let divisors = (1..=rarest.allocations.min(256)).map(|share| rarest.allocations / share);
        let turns = divisors.filter(|&turns| turns >= 8).find(fits).unwrap_or_else(|| divisor(&recurring));
        if turns >= FEWEST_TURNS && stacks.innermost_first(call.stack).any(|frame| frame.loop_line.is_some())
        {
            let clock = self.clock(&rarest, Tick::Every(rarest.allocations / turns));
            let unit = self.add(clock, turns, stacks.caller(call.stack), &[call], None);
            self.own_units[call.stack as usize] = Some(unit);
            callees[call.stack as usize].iter().for_each(|part| self.assign(part, Some(unit)));
        }
    }
}
