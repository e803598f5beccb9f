//! Completes a first training step from what was still to come, and adds a second, which has that from its start.

use gpuleak_format::Unallocated;

use super::Continued;
use crate::thresholds::SIGNIFICANT;
use crate::what_if::uses::Use;
use crate::what_if::workload::{NEVER, Request, START};
use crate::{Phase, Role, total};

impl Continued<'_> {
    pub(super) fn finish_first_step(&mut self, to_come: &Unallocated) {
        // The request that failed is among what was to come, and has been added.
        let besides_failed = |bytes: u64, role: Role| {
            bytes.saturating_sub(if self.failed.used.role == role { self.failed.bytes } else { 0 })
        };
        let gradient_bytes = besides_failed(to_come.gradient_bytes, Role::Gradients);
        let state_bytes = besides_failed(to_come.state_bytes.unwrap_or(0), Role::OptimizerState);
        if !self.failed.used.is_in(Phase::Optimizer) {
            self.add_backward();
            self.add_like_weights(gradient_bytes, Role::Gradients, Phase::Backward);
        }
        self.add_like_weights(state_bytes, Role::OptimizerState, Phase::Optimizer);
        let is_of_step = |request: &Request| {
            request.used.role == Role::Temporaries && request.used.is_in(Phase::Optimizer)
        };
        let so_far =
            total(self.live_where(is_of_step).into_iter().map(|index| self.workload.requests[index].bytes));
        self.add_like_weights(to_come.step_bytes.saturating_sub(so_far), Role::Temporaries, Phase::Optimizer);
        for index in self.live_where(is_of_step) {
            self.free(index);
        }
        self.add_second_step();
    }

    /// Going back through the activations, each has its gradient made from the one before, and is then freed.
    pub(super) fn add_backward(&mut self) {
        let is_passed_on =
            |request: &Request| request.used.role == Role::Temporaries && request.used.is_in(Phase::Backward);
        let mut passed_on = self.live_where(is_passed_on);
        let mut incoming = passed_on.pop();
        for index in passed_on {
            self.free(index);
        }
        for index in self.live_where(|request| request.used.is_computed_activation()).into_iter().rev() {
            let activation = self.workload.requests[index];
            // A loss or a norm's statistics do not take the place of the gradient that is passed on.
            let incoming_bytes = incoming.map_or(0, |index| self.workload.requests[index].bytes);
            if activation.used.follows_batch && SIGNIFICANT.is_reached(activation.bytes, incoming_bytes) {
                let used = Use { role: Role::Temporaries, phase: Some(Phase::Backward), ..activation.used };
                let gradient = Request { used, ..activation };
                let previous = incoming.unwrap_or_else(|| self.allocate(gradient));
                incoming = Some(self.allocate(gradient));
                self.free(previous);
            }
            self.free(index);
        }
        if let Some(last) = incoming {
            self.free(last);
        }
    }

    /// Under gradient accumulation, iterations come before the first step. It follows the one that failed.
    pub(super) fn add_step_between_iterations(&mut self, to_come: &Unallocated) {
        let time = self.workload.iteration_around(self.failed.born).end.min(self.now + 1);
        let first = self.workload.requests.len();
        self.add_like_weights(to_come.state_bytes.unwrap_or(0), Role::OptimizerState, Phase::Optimizer);
        self.add_like_weights(to_come.step_bytes, Role::Temporaries, Phase::Optimizer);
        for request in &mut self.workload.requests[first..] {
            request.born = time;
            if request.used.role == Role::Temporaries {
                request.died = time + 1;
            }
        }
    }

    /// Which weights lack something is not known, so the blocks take the sizes of one weight after the other.
    fn add_like_weights(&mut self, mut bytes: u64, role: Role, phase: Phase) {
        let weights =
            self.live_where(|request| request.used.role == Role::Weights && request.used.part.is_none());
        let mut models = Vec::from_iter(weights.into_iter().map(|index| self.workload.requests[index]));
        models.extend(models.is_empty().then_some(Request { bytes, ..self.failed }));
        let all_bytes = total(models.iter().map(|model| model.bytes));
        // An optimizer keeps no more than a few tensors for a weight, whatever a damaged trace says.
        bytes = bytes.min(all_bytes.saturating_mul(8));
        for model in models.iter().cycle() {
            if bytes == 0 {
                break;
            }
            let used = Use { role, phase: Some(phase), module: model.used.module, ..Use::default() };
            let mut request =
                Request { used, origin: self.failed.origin, stack: gpuleak_format::NO_STACK, ..*model };
            request.resize(model.bytes.min(bytes));
            bytes = bytes.saturating_sub(request.bytes.max(1));
            self.allocate(request);
        }
    }

    /// The gradients stay until its backward, as they do where `zero_grad` follows the forward.
    fn add_second_step(&mut self) -> Option<()> {
        let requests = &self.workload.requests;
        let last_forward = requests.iter().rposition(|request| request.used.is_in(Phase::Forward))?;
        let is_earlier_work = |request: &Request| {
            request.born == START || request.used.phase.is_some_and(|phase| phase != Phase::Forward)
        };
        let first = requests[..last_forward].iter().rposition(is_earlier_work).map_or(0, |index| index + 1);
        let from = requests[first..].iter().find(|request| request.used.is_in(Phase::Forward))?.born - 1;
        let forward_length = requests[last_forward].born - from;
        let gradients =
            self.live_where(|request| request.used.role == Role::Gradients && request.used.part.is_none());
        let gradients =
            Vec::from_iter(gradients.into_iter().filter(|&index| self.workload.requests[index].born > from));
        let end = self.next_time();
        for &index in &gradients {
            self.workload.requests[index].died = end;
        }
        self.workload.boundaries.push(end);
        self.repeat_since(
            from,
            |_| false,
            |_, copy| {
                if copy.used.role == Role::Gradients && copy.died == end + (end - from) {
                    copy.died = NEVER;
                }
            },
        );
        for index in gradients {
            self.workload.requests[index].died = end + forward_length + 1;
        }
        Some(())
    }
}
