//! A trace ends at its failure. This adds what the job would have asked for next.

mod earlier_iteration;
mod first_step;
mod later_layers;
mod repetition;

use gpuleak_libraries::Activity;

use super::workload::{EVENT, NEVER, Request, Time, Workload};
use crate::{Case, Failure, Phase};

/// How the rest of the iteration that failed is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Completion {
    EarlierIteration {
        /// The two have tensors of different sizes, so a later one can need more.
        sizes_vary: bool,
    },
    /// From the gradients and the optimizer state that were still to come.
    StateToCome,
    /// At most a part of it is known, so nothing can be said to fit.
    Unknown,
}

impl Completion {
    /// Otherwise a run that gets through it cannot be said to fit.
    pub fn is_whole(self) -> bool {
        !matches!(self, Self::Unknown | Self::EarlierIteration { sizes_vary: true })
    }
}

/// A workload that is being continued.
struct Continued<'a> {
    case: &'a Case<'a>,
    workload: &'a mut Workload,
    /// The request that failed.
    failed: Request,
    /// The time of the latest event.
    now: Time,
}

/// The workload's last request is the one that failed. `has_cause` says that a finding explains the failure.
pub fn complete(case: &Case, failure: &Failure, has_cause: bool, workload: &mut Workload) -> Completion {
    let Some(&failed) = workload.requests.last() else { return Completion::Unknown };
    let mut continued = Continued { case, workload, failed, now: failed.born };
    let to_come = case.process.catalog.unallocated_at(failure.device, failure.mark.position);
    let earlier = continued.earlier_counterpart();
    let is_unended = !has_cause && earlier.is_some_and(|earlier| continued.is_in_unended_loop(earlier));
    if let Some(earlier) = earlier.filter(|_| !is_unended) {
        let sizes_vary = continued.repeat_iteration(earlier);
        let Some(to_come) =
            to_come.filter(|to_come| failure.to_come.is_some() && to_come.state_bytes != Some(0))
        else {
            return Completion::EarlierIteration { sizes_vary };
        };
        continued.add_step_between_iterations(to_come);
        return if to_come.state_bytes.is_some() { Completion::StateToCome } else { Completion::Unknown };
    }
    let stacks = &case.process.stacks;
    // Autocast has yet to make float32 copies of what a loss computes in half precision.
    let shape = case.process.catalog.shape(failed.details());
    let is_half = shape.is_some_and(|shape| shape.dtype.ends_with("float16"));
    let is_in_last_operator = !is_half
        && stacks.is_directly_in(failed.stack, Activity::Loss)
        && stacks.innermost_frame(failed.stack).is_some_and(|frame| frame.file.starts_with("torch/"));
    let has_more_forward =
        matches!(failed.used.phase, Some(Phase::Forward | Phase::Evaluation)) && !is_in_last_operator;
    let trains = matches!(failed.used.phase, Some(Phase::Forward | Phase::Backward | Phase::Optimizer));
    if has_more_forward {
        if continued.add_later_layers().is_none()
            && failed.used.is_in(Phase::Forward)
            && !failed.used.is_in_loss
        {
            continued.add_average_modules();
        }
        continued.add_output_layer();
    }
    match to_come.filter(|_| trains) {
        Some(to_come) => continued.finish_first_step(to_come),
        None if failed.used.is_in(Phase::Backward) => continued.add_backward(),
        None => {}
    }
    let knows_state = trains && to_come.is_some_and(|to_come| to_come.state_bytes.is_some());
    if knows_state && !has_more_forward && !is_unended {
        Completion::StateToCome
    } else {
        Completion::Unknown
    }
}

impl Continued<'_> {
    fn next_time(&mut self) -> Time {
        self.now += EVENT;
        self.now
    }

    /// Returns its index.
    fn allocate(&mut self, request: Request) -> usize {
        let born = self.next_time();
        self.workload.requests.push(request.copy_at(born, NEVER));
        self.workload.requests.len() - 1
    }

    fn free(&mut self, index: usize) {
        let time = self.next_time();
        self.workload.requests[index].free_by(time);
    }

    /// The indexes of live blocks, the oldest first.
    fn live_where(&self, wanted: impl Fn(&Request) -> bool) -> Vec<usize> {
        let is_wanted =
            |request: &Request| request.is_block() && request.is_live_at(self.now) && wanted(request);
        (0..self.workload.requests.len()).filter(|&index| is_wanted(&self.workload.requests[index])).collect()
    }
}
