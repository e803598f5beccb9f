//! `torch.no_grad()` around the forwards that no backward follows.

use std::ops::Range;

use crate::thresholds::{RESULTS_WITHOUT_GRAPH, SIGNIFICANT};
use crate::what_if::workload::{Request, Time, Workload};
use crate::{Case, Phase};

/// With no graph, a result goes when the next few have been computed from it.
pub fn disable_grad(case: &Case, workload: &mut Workload) {
    let in_backward = workload.requests.iter().filter(|request| request.used.is_in(Phase::Backward));
    let backward_times = Vec::from_iter(in_backward.map(|request| request.born));
    let has_backward = |span: Range<Time>| {
        let next = backward_times.partition_point(|&time| time < span.start);
        backward_times.get(next).is_some_and(|&time| time < span.end)
    };
    let catalog = &case.process.catalog;
    let is_result = |request: &Request| {
        let has_grad = !catalog.flags(request.details()).is_grad_disabled;
        has_grad && request.used.is_computed_activation() && request.used.follows_batch
    };
    let mut next = 0;
    while let Some(first) = workload.requests.get(next) {
        let iteration = workload.iteration_around(first.born);
        let indexes = next..workload.born_in(iteration.clone()).end.max(next + 1);
        next = indexes.end;
        let requests = &mut workload.requests[indexes];
        let makes_graph = |request: &Request| catalog.flags(request.details()).is_differentiable;
        if !catalog.has_flags() || requests.iter().any(makes_graph) {
            let is_unused = |request: &&mut Request| {
                is_result(request) && !has_backward(request.born..request.died.max(iteration.end))
            };
            free_when_used(requests.iter_mut().filter(is_unused));
        }
    }
}

fn free_when_used<'a>(results: impl Iterator<Item = &'a mut Request>) {
    let mut waiting: Vec<(&mut Request, usize)> = Vec::new();
    for result in results {
        waiting.retain_mut(|(earlier, later_results)| {
            *later_results += usize::from(SIGNIFICANT.is_reached(result.bytes, earlier.bytes));
            if *later_results == RESULTS_WITHOUT_GRAPH {
                earlier.free_by(result.born);
            }
            earlier.died > result.born
        });
        waiting.push((result, 0));
    }
}
