//! Completes the iteration that failed from the one before it, at the size that it has this time.

use gpuleak_format::{ModuleId, StackId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Continued;
use crate::thresholds::{FEWEST_ITERATIONS, MOST_EDITED_REQUESTS, SIGNIFICANT};
use crate::what_if::workload::{NEVER, Request, START, Time};
use crate::{Phase, Role, total};

/// Together they bound the search for the request of an earlier iteration.
const MOST_CANDIDATES: usize = 2048;
const MOST_COMPARED: usize = 2048;

/// What the same request of another iteration has too.
fn place(request: &Request) -> (StackId, ModuleId) {
    (request.stack, request.used.module)
}

impl Continued<'_> {
    /// The index of the request that an earlier iteration made where this one failed: that which the most of the
    /// same requests led up to, and of several, that which came after as many like it in its iteration.
    pub(super) fn earlier_counterpart(&self) -> Option<usize> {
        let workload = &*self.workload;
        let is_alike = |index: &usize| {
            let request = &workload.requests[*index];
            place(request) == place(&self.failed) && !request.was_refused && request.born != START
        };
        let current = workload.born_in(workload.iteration_around(self.failed.born));
        let latest = (0..current.start).rfind(is_alike)?;
        let earlier = workload.born_in(workload.iteration_around(workload.requests[latest].born));
        let by_count = earlier.filter(is_alike).take(current.clone().filter(is_alike).count()).last();
        let candidates = (0..current.start).rev().filter(is_alike).take(MOST_CANDIDATES);
        candidates.max_by_key(|&index| (self.leading_up(index).count(), Some(index) == by_count, index))
    }

    /// Goes on to the same point of the next iteration, and of the one after, where the cache has settled. Says
    /// whether sizes have changed since the earlier one.
    pub(super) fn repeat_iteration(&mut self, earlier: usize) -> bool {
        let failure = self.now;
        let counterpart = self.workload.requests[earlier];
        let earlier_end = self.end_of_work(earlier);
        let sizes = self.new_sizes(earlier);
        let changed = || sizes.iter().map(|(old, new)| (*new, *old)).filter(|(new, old)| new != old);
        let (new, old) = changed().max().unwrap_or((1, 1));
        let new_sizes = FxHashSet::from_iter(changed().map(|(new, _)| new));
        let resize = |original: &Request, copy: &mut Request| {
            // An iteration's inputs are made before it is seen to begin.
            let is_earlier = original.born < earlier_end && original.died <= failure;
            match sizes.get(&original.bytes) {
                _ if !is_earlier || !original.used.follows_batch => {}
                Some(&bytes) => copy.resize(bytes),
                None if new_sizes.contains(&original.bytes) => {}
                None => copy.scale(new, old),
            }
        };
        self.repeat_since(counterpart.born, |_| false, resize);
        let is_short = self.workload.born_in(failure..NEVER).len() < MOST_EDITED_REQUESTS;
        if is_short {
            self.repeat_since(failure, |_| false, |_, _| {});
        }
        new != old
    }

    /// Where the work ends that an earlier request is part of. That is beyond its own iteration if a backward follows
    /// before the same request comes again, as after a loop over layers, or in a GAN's second step.
    fn end_of_work(&self, earlier: usize) -> Time {
        let workload = &*self.workload;
        let own_end = workload.iteration_around(workload.requests[earlier].born).end;
        let later = &workload.requests[workload.born_in(own_end..NEVER)];
        let until_again = later.iter().take_while(|request| place(request) != place(&self.failed));
        let backward = until_again.filter(|request| request.used.is_in(Phase::Backward)).last();
        let current_start = workload.iteration_around(self.failed.born).start;
        backward.map_or(own_end, |last| workload.iteration_around(last.born).end.min(current_start))
    }

    /// Whether it failed in a loop whose results are all still live, such as an RNN's time steps, and the earlier
    /// request does not show how that ends.
    pub(super) fn is_in_unended_loop(&self, earlier: usize) -> bool {
        let live =
            Vec::from_iter(self.live_where(|_| true).into_iter().map(|index| self.workload.requests[index]));
        let results = Vec::from_iter(live.iter().filter(|request| request.used.role == Role::Activations));
        let result_bytes = total(results.iter().map(|result| result.size()));
        SIGNIFICANT.is_reached(result_bytes, total(live.iter().map(Request::size)))
            && (self.spans_iterations(earlier, &results) || self.has_outgrown(earlier, &results))
    }

    /// The loop's own turns count as iterations, and the earlier request is in the same run of it.
    fn spans_iterations(&self, earlier: usize, results: &[&Request]) -> bool {
        let workload = &*self.workload;
        let starts =
            FxHashSet::from_iter(results.iter().map(|result| workload.iteration_around(result.born).start));
        let mut since = workload.requests[earlier..].iter();
        starts.len() as u64 > FEWEST_ITERATIONS && !since.any(|request| request.used.is_in(Phase::Backward))
    }

    /// The loop lies within an iteration, and has gone on for longer than in the earlier one.
    fn has_outgrown(&self, earlier: usize, results: &[&Request]) -> bool {
        let workload = &*self.workload;
        let is_alike = |request: &&Request| place(request) == place(&self.failed);
        let start = workload.iteration_around(self.failed.born).start;
        let now = results.iter().copied().filter(|result| result.born >= start).filter(is_alike).count();
        let iteration = workload.born_in(workload.iteration_around(workload.requests[earlier].born));
        now > workload.requests[iteration].iter().filter(is_alike).count()
    }

    /// Going back from an earlier request and from the one that failed, the pairs that are from the same stacks.
    /// What only a first iteration makes is left out.
    fn leading_up(&self, earlier: usize) -> impl Iterator<Item = (&Request, &Request)> {
        let requests = &self.workload.requests;
        let recurs =
            |request: &&Request| !matches!(request.used.role, Role::Workspaces | Role::OptimizerState);
        let pairs =
            requests[..earlier].iter().rev().filter(recurs).zip(requests.iter().rev().skip(1).filter(recurs));
        let before = pairs.take(MOST_COMPARED).take_while(|(old, new)| old.stack == new.stack);
        std::iter::once((&requests[earlier], &self.failed)).chain(before)
    }

    /// What each size of the earlier iteration has become, as far as the failed one got.
    fn new_sizes(&self, earlier: usize) -> FxHashMap<u64, u64> {
        let start = self.workload.iteration_around(self.failed.born).start;
        let is_current = |request: &Request| request.born >= start || request.died == NEVER;
        let mut sizes = FxHashMap::default();
        for (old, new) in self.leading_up(earlier).take_while(|(_, new)| is_current(new)) {
            if new.used.follows_batch {
                sizes.entry(old.bytes).or_insert(new.bytes);
            }
        }
        sizes
    }
}
