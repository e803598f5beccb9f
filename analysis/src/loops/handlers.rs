//! Finds the calls of a server's handlers, and the loops inside them.
//!
//! Concurrent calls interleave, so the order of their allocations shows nothing. Their numbers do: a statement that
//! is in no branch and no loop runs once in each call. So a call is counted by one allocation of such a statement.

use std::collections::BTreeMap;

use gpuleak_format::{Frame, Origin, StackId};

use super::{Loops, Part, Tick, Unit, is_more_often};
use crate::Stacks;
use crate::thresholds::{FEWEST_ITERATIONS, FEWEST_REQUESTS, MISCOUNTED, MOST};

/// What a loop's iterations are calls of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Calls {
    /// Its innermost frame is the handler's line that each of them runs.
    pub line: StackId,
    /// If not, that line is in a branch.
    pub are_all: bool,
}

/// The tree of stacks, with the allocations in each part of it.
pub(super) struct Tree<'a> {
    pub stacks: &'a Stacks,
    /// By stack: the lines that it has called, each with all below it.
    pub callees: &'a [Vec<Part>],
    /// By stack.
    leads_to_handler: Vec<bool>,
}

impl<'a> Tree<'a> {
    pub fn new(stacks: &'a Stacks, callees: &'a [Vec<Part>]) -> Self {
        let mut leads_to_handler = vec![false; stacks.count()];
        for stack in (1..stacks.count() as StackId).rev() {
            let leads = leads_to_handler[stack as usize] || stacks.is_handler(stack);
            leads_to_handler[stacks.caller(stack) as usize] |= leads;
        }
        Self { stacks, callees, leads_to_handler }
    }

    /// A server's own lines take turns as requests come, which is no loop of the job's.
    pub fn only_dispatches(&self, line: &Part) -> bool {
        self.leads_to_handler[line.stack as usize]
            && (self.frame(line).origin != Origin::User || self.stacks.is_decorator(line.stack))
    }

    pub fn frame(&self, line: &Part) -> &'a Frame {
        self.stacks.innermost_frame(line.stack).expect("a callee has a frame")
    }

    /// Those of one function each.
    fn by_function(&self, lines: impl Iterator<Item = Part>) -> Vec<Vec<Part>> {
        let key = |line: &Part| (&self.frame(line).path, &self.frame(line).class, &self.frame(line).function);
        grouped(lines, key)
    }

    fn runs_in_each_call(&self, line: &Part) -> bool {
        let frame = self.frame(line);
        frame.loop_line.is_none() && frame.branch_line.is_none()
    }
}

fn grouped<K: Ord>(lines: impl Iterator<Item = Part>, key: impl Fn(&Part) -> K) -> Vec<Vec<Part>> {
    let mut groups: BTreeMap<K, Vec<Part>> = BTreeMap::new();
    for line in lines {
        groups.entry(key(&line)).or_default().push(line);
    }
    groups.into_values().collect()
}

impl Loops {
    /// Adds a loop for each handler among `lines`, which `caller` has called. It returns the other lines.
    pub(super) fn find_handlers(&mut self, lines: Vec<Part>, caller: StackId, tree: &Tree) -> Vec<Part> {
        let (candidates, mut others): (Vec<_>, Vec<_>) =
            lines.into_iter().partition(|line| tree.stacks.is_handler(line.stack));
        for function in tree.by_function(candidates.into_iter()) {
            let in_each_call = function.iter().filter(|line| tree.runs_in_each_call(line));
            // As in a `do_POST` that only chooses among endpoints.
            let has_only_branches = self.counter(in_each_call, tree).is_none();
            let branch = |line: &Part| tree.frame(line).branch_line.filter(|_| has_only_branches);
            for lines in grouped(function.into_iter(), branch) {
                let wanted = branch(&lines[0]);
                let is_counted = |line: &&Part| {
                    tree.frame(line).loop_line.is_none() && tree.frame(line).branch_line == wanted
                };
                match self.counter(lines.iter().filter(is_counted), tree) {
                    Some(counter) => {
                        let line = tree
                            .stacks
                            .outwards(counter.stack)
                            .find(|&line| tree.stacks.caller(line) == caller);
                        let calls = line.map(|line| Calls { line, are_all: wanted.is_none() });
                        let unit = self.add_counted(counter, caller, &lines, None);
                        self.all[unit.within].calls = calls;
                        self.find_loops_in_handler(lines, caller, unit, tree);
                    }
                    None => others.extend(lines),
                }
            }
        }
        others
    }

    /// Among the user's `lines`, which run in each iteration of `outer`. The source says which are in loops.
    pub(super) fn find_loops_in_handler(
        &mut self,
        lines: Vec<Part>,
        caller: StackId,
        outer: Unit,
        tree: &Tree,
    ) {
        let in_loops = lines.into_iter().filter(|line| tree.frame(line).loop_line.is_some());
        for body in grouped(in_loops, |line| (&tree.frame(line).path, tree.frame(line).loop_line)) {
            let in_each_iteration = body.iter().filter(|line| tree.frame(line).branch_line.is_none());
            let calls = self.all[outer.within].turns;
            let counter = self.counter(in_each_iteration, tree).or_else(|| self.counter(body.iter(), tree));
            if let Some(counter) = counter.filter(|counter| is_more_often(counter.allocations, calls)) {
                let unit = self.add_counted(counter, caller, &body, Some(outer));
                // A server's iteration is a request. Workers that all start at once, and a few long trials in a
                // pool, have iterations of their own.
                let last_call = self.own_part(self.clocks[outer.clock].stack).last;
                let calls_go_on = MOST.is_reached(last_call.saturating_sub(counter.first), counter.span());
                self.all[unit.within].is_minor |= calls >= FEWEST_REQUESTS && calls_go_on;
            }
        }
    }

    pub(super) fn is_in_handler(&self, unit: Unit) -> bool {
        let mut outwards = std::iter::successors(Some(unit), |unit| self.all[unit.within].outer);
        outwards.any(|unit| self.all[unit.within].calls.is_some())
    }

    fn add_counted(&mut self, counter: Part, caller: StackId, lines: &[Part], outer: Option<Unit>) -> Unit {
        let clock = self.clock(&counter, Tick::Every(1));
        self.add(clock, counter.allocations, caller, lines, outer)
    }

    /// A stack that allocates once each time that all of `lines` run.
    fn counter<'p>(&self, lines: impl Iterator<Item = &'p Part>, tree: &Tree) -> Option<Part> {
        let mut waiting = Vec::from_iter(lines.copied());
        let mut candidates = Vec::new();
        while let Some(line) = waiting.pop() {
            let is_reached =
                |callee: &&Part| tree.runs_in_each_call(callee) && !tree.stacks.is_handler(callee.stack);
            waiting.extend(tree.callees[line.stack as usize].iter().filter(is_reached));
            candidates.push(self.own_part(line.stack));
        }
        // What is made on first use, or once in each thread, ends early.
        let longest = candidates.iter().filter(|own| own.allocations > 0).map(Part::span).max()?;
        candidates.retain(|own| own.allocations >= FEWEST_ITERATIONS && MOST.is_reached(own.span(), longest));
        candidates.sort_by_key(|own| own.first);

        // A network may run a line for each layer, and a library's branches are unknown.
        let plain = || candidates.iter().filter(|own| !tree.stacks.is_in_network(own.stack));
        let users = || plain().filter(|own| tree.frame(own).origin == Origin::User);
        let fewest = users().map(|own| own.allocations).min();
        // Calls that fail do not reach the later lines.
        let is_about_fewest =
            |own: &&Part| fewest.is_some_and(|fewest| !is_more_often(own.allocations, fewest));
        let first = users().find(is_about_fewest).or(plain().next())?;

        // That line may allocate several times, as `torch.rand(n) * 2` does.
        let divides = |own: &&Part| {
            let times = (first.allocations + own.allocations / 2) / own.allocations;
            let rest = first.allocations.abs_diff(times * own.allocations);
            times > 1 && !MISCOUNTED.is_reached(rest, own.allocations)
        };
        Some(*candidates.iter().filter(divides).min_by_key(|own| own.allocations).unwrap_or(first))
    }
}
