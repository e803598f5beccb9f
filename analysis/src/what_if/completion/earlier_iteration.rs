//! Completes the iteration that failed from the one before it, at the size that it has this time.

use gpuleak_format::{ModuleId, StackId};
use rustc_hash::FxHashMap;

use super::Continued;
use crate::thresholds::MOST_EDITED_REQUESTS;
use crate::what_if::workload::{NEVER, Request, START};

/// What the same request of another iteration has too.
pub(super) fn place(request: &Request) -> (StackId, ModuleId) {
    (request.stack, request.used.module)
}

impl Continued<'_> {
    /// The index of the request that an earlier iteration made where this one failed.
    pub(super) fn earlier_counterpart(&self) -> Option<usize> {
        let workload = &*self.workload;
        let is_alike = |index: &usize| {
            let request = &workload.requests[*index];
            place(request) == place(&self.failed) && !request.was_refused && request.born != START
        };
        let current = workload.born_in(workload.iteration_around(self.failed.born));
        let count = current.clone().filter(is_alike).count();
        let latest = (0..current.start).rfind(is_alike)?;
        let earlier = workload.born_in(workload.iteration_around(workload.requests[latest].born));
        earlier.filter(is_alike).take(count).last()
    }

    /// Goes on to the same point of the next iteration, and of the one after, where the cache has settled. Says
    /// whether the optimizer's state had to be added.
    pub(super) fn repeat_iteration(&mut self, earlier: usize, state_bytes: u64) -> bool {
        let counterpart = self.workload.requests[earlier];
        let earlier_end = self.workload.iteration_around(counterpart.born).end;
        let sizes = self.new_sizes(earlier);
        let changed = sizes.iter().filter(|(old, new)| old != new);
        let (old, new) =
            changed.max_by_key(|(old, new)| (**new, **old)).map_or((1, 1), |(old, new)| (*old, *new));
        let resize = |original: &Request, copy: &mut Request| {
            if original.born < earlier_end && original.used.follows_batch {
                match sizes.get(&original.bytes) {
                    Some(&bytes) => copy.resize(bytes),
                    None => copy.scale(new, old),
                }
            }
        };
        let failure = self.now;
        self.repeat_since(counterpart.born, place, |_| false, resize);
        let is_short = self.workload.born_in(failure..NEVER).len() < MOST_EDITED_REQUESTS;
        let period = self.now - failure;
        let end = self.now;
        self.add_optimizer_state(state_bytes);
        if is_short {
            self.repeat_since(end - period, place, |_| false, |_, _| {});
        }
        state_bytes > 0
    }

    /// What each size of the earlier iteration has become, as far as the failed one got.
    fn new_sizes(&self, earlier: usize) -> FxHashMap<u64, u64> {
        let workload = &*self.workload;
        let so_far = |last: usize| {
            let first = workload.born_in(workload.iteration_around(workload.requests[last].born)).start;
            workload.requests[first..=last].iter().rev().filter(|request| request.used.follows_batch)
        };
        let pairs = so_far(earlier).zip(so_far(workload.requests.len() - 1));
        let mut sizes = FxHashMap::default();
        for (old, new) in pairs.take_while(|(old, new)| place(old) == place(new)) {
            sizes.entry(old.bytes).or_insert(new.bytes);
        }
        sizes
    }
}
