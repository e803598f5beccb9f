//! Finds a job's loops in its allocation stream.
//!
//! A loop is a frame below which the stream visits the same few branches of the stack tree again and
//! again. Its first branch is its clock: each entry starts a turn. That takes stack ids alone. What Python
//! frames add, where there are any, is that a network's layers are no iterations, and which of two nested
//! loops a line is in.

mod clocks;
mod flow;
mod handlers;
mod statements;
mod turn_starts;

pub use clocks::{Clock, ClockId, Clocks, Tick};
pub use flow::Flow;
pub use flow::Part;
use flow::Parts;
use gpuleak_format::{Mark, MarkKind, NO_STACK, Origin, Position, StackId};
pub use handlers::Calls;
use handlers::Tree;
pub use turn_starts::TurnStarts;

use crate::Stacks;
use crate::thresholds::{FEWEST_ITERATIONS, INNER_LOOP, MOST_MERGED_ITERATIONS};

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
    /// It is a small part of the loop around it, like a loop over the weights, and its turns are no iterations.
    pub is_minor: bool,
    /// Its turns may be the like layers of one call.
    pub may_be_layers: bool,
    /// It runs no model, and most of what it allocates outlives it, as when a model or a dataset is made.
    pub only_builds: bool,
    /// If it is no loop in the source, but a function that a server calls.
    pub calls: Option<Calls>,
}

/// The loop that a stack allocates in, and the clock that counts its turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Unit {
    pub clock: ClockId,
    pub within: usize,
}

pub struct Loops {
    pub all: Vec<Loop>,
    pub clocks: Vec<Clock>,
    parts: Parts,
    /// By loop.
    members: Vec<Vec<StackId>>,
    /// By stack: the loop whose turns are its iterations.
    iteration_units: Vec<Option<Unit>>,
    /// By stack, the innermost loop: for its own allocations, and for those below it.
    own_units: Vec<Option<Unit>>,
    subtree_units: Vec<Option<Unit>>,
}

fn is_more_often(entries: u64, than: u64) -> bool {
    entries >= FEWEST_ITERATIONS && entries * 2 >= than * 3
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
    phase
        .iter()
        .filter(|part| part.span() * 2 >= longest)
        .min_by_key(|part| (part.is_reentered, !part.is_subtree))
        .copied()
}

/// Whether a line's own allocations went on for several turns after all else, as when a cache has filled.
fn goes_on_alone(line: Part, members: &[Part]) -> bool {
    let others_end = members.iter().filter(|part| **part != line).map(|part| part.last).max().unwrap_or(0);
    let turn_length = others_end.saturating_sub(line.first) / line.entries.max(1);
    line.last > others_end + FEWEST_ITERATIONS * turn_length
}

fn greatest_common_divisor(one: u64, other: u64) -> u64 {
    if other == 0 { one } else { greatest_common_divisor(other, one % other) }
}

impl Loops {
    pub fn find(flow: Flow, stacks: &Stacks, marks: &[Mark]) -> Self {
        let parts = flow.parts(stacks);
        let count = stacks.count();
        let mut callees = vec![Vec::new(); count];
        for part in parts.subtree.iter().skip(1).filter(|part| part.allocations > 0) {
            callees[stacks.caller(part.stack) as usize].push(*part);
        }
        let mut loops = Self {
            all: Vec::new(),
            clocks: Vec::new(),
            parts,
            members: Vec::new(),
            iteration_units: Vec::new(),
            own_units: vec![None; count],
            subtree_units: vec![None; count],
        };
        let tree = Tree::new(stacks, &callees);
        for stack in 0..count {
            loops.find_below(stack, &tree);
        }
        if loops.lacks_stacks() {
            loops.find_in_steps(marks);
        }
        loops.iteration_units =
            (0..count as StackId).map(|stack| loops.find_iteration_unit(stack, stacks)).collect();
        loops.members = loops.list_members();
        loops
    }

    /// Among the lines that one stack has called. Its callers have been looked at.
    fn find_below(&mut self, stack: usize, tree: &Tree) {
        let stacks = tree.stacks;
        let own = self.parts.own[stack];
        let whole = self.parts.subtree[stack];
        let unit = self.subtree_units[stack];
        let lines = tree.callees[stack].clone();
        for part in lines.iter().chain([&own]).filter(|part| part.allocations > 0) {
            self.assign(part, unit);
        }
        if stacks.is_in_network(whole.stack) {
            if unit.is_none() && whole.entries == 1 && !stacks.is_in_network(stacks.caller(whole.stack)) {
                self.find_in_one_call(whole, tree.callees, stacks);
            }
            return;
        }
        let mut members = self.find_handlers(lines, whole.stack, tree);
        members.retain(|line| !tree.only_dispatches(line));
        if let Some(outer) = unit.filter(|&unit| self.is_in_handler(unit)) {
            let is_users = |line: &mut Part| tree.frame(line).origin == Origin::User;
            let users = members.extract_if(.., is_users).collect();
            self.find_loops_in_handler(users, whole.stack, outer, tree);
        }
        statements::count_runs(&mut members, stacks);
        members.extend((own.allocations > 0).then_some(own));
        let (recurring, rare): (Vec<_>, Vec<_>) =
            members.into_iter().partition(|part| part.entries >= FEWEST_ITERATIONS);
        for phase in phases(recurring) {
            self.find_in_phase(&phase, whole, unit, stacks);
            self.adopt_rare_branches(&phase, &rare, stacks);
        }
        self.find_in_one_line(own);
    }

    fn list_members(&self) -> Vec<Vec<StackId>> {
        let mut members = vec![Vec::new(); self.all.len()];
        for part in self.parts.own.iter().filter(|part| part.allocations > 0) {
            for unit in self.around(part.stack) {
                members[unit.within].push(part.stack);
            }
        }
        members
    }

    /// To someone who calls `generate` in a loop, an iteration is a call and not a token.
    fn find_iteration_unit(&self, stack: StackId, stacks: &Stacks) -> Option<Unit> {
        self.around(stack).find(|unit| {
            let inner = &self.all[unit.within];
            let is_one_call = inner.outer.is_some()
                && stacks.is_librarys_from(inner.caller, stack)
                && !stacks.is_librarys_from(NO_STACK, inner.caller);
            !inner.is_minor && !is_one_call
        })
    }

    /// As on a Python whose frames cannot be read.
    pub fn lacks_stacks(&self) -> bool {
        self.parts.stackless.allocations > self.allocations()
    }

    #[inline]
    pub fn unit_of(&self, stack: StackId) -> Option<Unit> {
        self.iteration_units.get(stack as usize).copied().flatten()
    }

    #[inline]
    pub fn innermost_unit_of(&self, stack: StackId) -> Option<Unit> {
        self.own_units.get(stack as usize).copied().flatten()
    }

    /// The loops around a stack, from the innermost out.
    pub fn around(&self, stack: StackId) -> impl Iterator<Item = Unit> {
        std::iter::successors(self.innermost_unit_of(stack), |unit| self.all[unit.within].outer)
    }

    pub fn outermost_of(&self, stack: StackId) -> Option<usize> {
        self.around(stack).last().map(|unit| unit.within)
    }

    /// The stacks that allocate in a loop, or in one inside it, in order.
    pub fn stacks_in(&self, within: usize) -> impl Iterator<Item = StackId> {
        self.members[within].iter().copied()
    }

    /// The allocations made at a stack itself.
    pub fn own_part(&self, stack: StackId) -> Part {
        self.parts.own.get(stack as usize).copied().unwrap_or_default()
    }

    /// Those made at it and below it.
    pub fn whole_part(&self, stack: StackId) -> Part {
        self.parts.subtree.get(stack as usize).copied().unwrap_or_default()
    }

    pub fn allocations(&self) -> u64 {
        self.parts.subtree[0].allocations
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
        let allocations = members.iter().map(|part| part.allocations).sum();
        let is_minor = outer
            .map(|outer| self.all[outer.within])
            .is_some_and(|outer| outer.is_minor || !INNER_LOOP.is_reached(allocations, outer.allocations));
        for part in members {
            self.assign(part, Some(unit));
        }
        self.all.push(Loop {
            clock,
            caller,
            turns,
            first: members.iter().map(|part| part.first).min().unwrap_or(0),
            last: members.iter().map(|part| part.last).max().unwrap_or(0),
            allocations,
            outer,
            is_minor,
            may_be_layers: false,
            only_builds: false,
            calls: None,
        });
        unit
    }

    fn find_in_phase(&mut self, phase: &[Part], whole: Part, outer: Option<Unit>, stacks: &Stacks) {
        let known = self.all.len();
        self.find_levels(phase, whole.stack, whole.entries, outer, stacks);
        let major = self.all[known..].iter().filter(|found| !found.is_minor);
        let Some(most_turns) = major.map(|found| found.turns).max() else { return };
        // A line that runs at every tenth step looks like one that runs once in an epoch of ten.
        let loop_line = |part: &Part| stacks.innermost_frame(part.stack).and_then(|frame| frame.loop_line);
        for part in phase.iter().filter(|part| part.is_subtree && loop_line(part).is_some()) {
            let body =
                || phase.iter().filter(|other| other.is_subtree && loop_line(other) == loop_line(part));
            let support =
                |line: &&Part| body().filter(|other| other.entries.abs_diff(line.entries) <= 1).count();
            let possible = body().filter(|line| line.entries <= most_turns + 1 && !line.is_reentered);
            if let Some(usual) =
                possible.rev().max_by_key(|line| (support(line) as u64 * line.entries, line.entries))
                && let Some(unit) = self.subtree_units[part.stack as usize]
                    .filter(|unit| unit.within >= known && !self.all[unit.within].is_minor)
                && !stacks.is_concurrent(whole.stack)
                && self.clocks[unit.clock].tick == Tick::Entry
                && self.all[unit.within].turns.abs_diff(usual.entries) > 1
            {
                let clock = self.clock(usual, Tick::Entry);
                self.assign(part, Some(Unit { clock, ..unit }));
            }
        }
    }

    /// A loop that takes another branch in each turn enters none of them often. They count with a line beside them.
    fn adopt_rare_branches(&mut self, phase: &[Part], rare: &[Part], stacks: &Stacks) {
        let loop_line = |part: &Part| stacks.innermost_frame(part.stack).and_then(|frame| frame.loop_line);
        let beside = |part: &Part| {
            let alike = phase.iter().filter(|other| other.is_subtree && loop_line(other) == loop_line(part));
            let unit = self.subtree_units[alike.max_by_key(|other| other.entries)?.stack as usize]?;
            let within = &self.all[unit.within];
            let is_during = within.first <= part.last && part.first <= within.last;
            (is_during || loop_line(part).is_some()).then_some((*part, unit))
        };
        let small = rare.iter().filter(|part| part.is_subtree && part.allocations < FEWEST_ITERATIONS);
        let adopted = Vec::from_iter(small.filter_map(beside));
        let are_many = adopted.len() as u64 >= FEWEST_ITERATIONS;
        for (part, unit) in adopted.iter().filter(|(part, _)| are_many || loop_line(part).is_some()) {
            self.assign(part, Some(*unit));
            let within = &mut self.all[unit.within];
            within.last = within.last.max(part.last);
        }
    }

    /// The loops of one frame, from the outermost in. `entries` is how often the level above ran.
    fn find_levels(
        &mut self,
        members: &[Part],
        caller: StackId,
        entries: u64,
        mut outer: Option<Unit>,
        stacks: &Stacks,
    ) {
        let Some(header) = header(members).filter(|_| members.len() > 1) else { return };
        let lone = members.iter().copied().find(|&part| {
            self.own_part(part.stack).allocations == part.allocations && goes_on_alone(part, members)
        });
        let lone = lone.map(|part| self.own_part(part.stack));
        if is_more_often(header.entries, entries) {
            let in_thread = stacks.is_concurrent(caller) && outer.is_none();
            let counter = in_thread.then(|| self.counter_among_threads(header, members, stacks)).flatten();
            let (clock, turns) = match counter.filter(|counter| counter.allocations > header.entries) {
                Some(counter) => (self.clock(&counter, Tick::Every(1)), counter.allocations),
                None => match lone {
                    Some(own) => self.clock_of_one_line(own),
                    None => (self.clock(&header, Tick::Entry), header.entries),
                },
            };
            outer = Some(self.add(clock, turns, caller, members, outer));
        }
        let entries = entries.max(header.entries);
        let inner = members.iter().filter(|part| is_more_often(part.entries, entries));
        for phase in phases(inner.copied().collect()) {
            self.find_levels(&phase, caller, entries, outer, stacks);
        }
    }

    /// Where threads share a loop, one's entry into the header can hide another's. Its rarest stack counts exactly.
    fn counter_among_threads(&self, header: Part, members: &[Part], stacks: &Stacks) -> Option<Part> {
        let is_member = |own: &&Part| {
            let has = |member: &Part| {
                member.stack == own.stack || member.is_subtree && stacks.is_below(member.stack, own.stack)
            };
            members.iter().any(has)
        };
        let likely = header.entries..=header.entries * MOST_MERGED_ITERATIONS;
        let candidates = self.parts.own.iter().filter(|own| likely.contains(&own.allocations));
        candidates.filter(is_member).min_by_key(|own| (own.allocations, own.first)).copied()
    }

    /// Allocations with no stack show no loop, so the optimizer's steps are their turns.
    fn find_in_steps(&mut self, marks: &[Mark]) {
        let steps: Vec<_> = marks.iter().filter(|mark| mark.kind == MarkKind::Step).collect();
        let turns = steps.len() as u64;
        if turns >= FEWEST_ITERATIONS {
            let part =
                Part { first: steps[0].position.min(self.parts.stackless.last), ..self.parts.stackless };
            self.parts.own[NO_STACK as usize] = part;
            let clock = self.clock(&part, Tick::Step);
            self.add(clock, turns, NO_STACK, &[part], None);
        }
    }

    /// A loop whose allocations all have one stack. A turn may make several, and then free some.
    fn find_in_one_line(&mut self, own: Part) {
        if self.innermost_unit_of(own.stack).is_none() && own.allocations >= FEWEST_ITERATIONS {
            let (clock, turns) = self.clock_of_one_line(own);
            self.add(clock, turns, own.stack, &[own], None);
        }
    }

    /// With its number of turns.
    fn clock_of_one_line(&mut self, own: Part) -> (ClockId, u64) {
        let after_free = self.parts.after_free[own.stack as usize];
        let has_temporaries = after_free >= FEWEST_ITERATIONS && own.allocations * 2 >= after_free * 3;
        let (tick, turns) =
            if has_temporaries { (Tick::AfterFree, after_free) } else { (Tick::Every(1), own.allocations) };
        (self.clock(&own, tick), turns)
    }

    /// A loop that does nothing but call a network. Each of its stacks comes a multiple of the turns.
    fn find_in_one_call(&mut self, call: Part, callees: &[Vec<Part>], stacks: &Stacks) {
        let mut waiting = vec![call];
        let mut recurring = Vec::new();
        while let Some(part) = waiting.pop() {
            waiting.extend(&callees[part.stack as usize]);
            recurring.extend(
                Some(self.parts.own[part.stack as usize]).filter(|own| own.allocations >= FEWEST_ITERATIONS),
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
        // Like layers give the same stacks as several calls, so something else has to show that there is a loop.
        let is_in_loop = stacks.innermost_first(call.stack).any(|frame| frame.loop_line.is_some());
        if turns >= FEWEST_ITERATIONS && (is_in_loop || stacks.is_concurrent(call.stack)) {
            let clock = self.clock(&rarest, Tick::Every(rarest.allocations / turns));
            let unit = self.add(clock, turns, stacks.caller(call.stack), &[call], None);
            self.all[unit.within].may_be_layers = true;
            self.own_units[call.stack as usize] = Some(unit);
            for part in &callees[call.stack as usize] {
                self.assign(part, Some(unit));
            }
        }
    }
}
