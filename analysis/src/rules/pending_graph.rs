//! Tells a graph whose backward is still to come from one that was left behind.

use gpuleak_format::{Block, Position};

use crate::thresholds::FEWEST_STEPS;
use crate::{Case, Failure, Phase};

fn is_in_failed_backward(position: Position, fatal: Option<&Failure>) -> bool {
    fatal.is_some_and(|failure| {
        position >= failure.mark.position && failure.work.phase == Some(Phase::Backward)
    })
}

impl Case<'_> {
    /// Of a block in a graph, at a position where it was live.
    pub(crate) fn awaits_backward(&self, block: &Block, position: Position, fatal: Option<&Failure>) -> bool {
        match self.survey.saved_tensors.passes_until_freed(block.stack) {
            Some(passes) => self.backwards_outlived(block, position, fatal) < passes,
            None if self.process.stacks.purpose(block.stack).phase == Some(Phase::Backward) => {
                is_in_failed_backward(position, fatal)
                    && !self.survey.has_backward(block.born + 1..position + 1)
            }
            None => fatal.is_some_and(|failure| self.is_of_first_step(block, failure)),
        }
    }

    /// The passes that began after its birth, and had ended by a position.
    pub(crate) fn backwards_outlived(
        &self,
        block: &Block,
        position: Position,
        fatal: Option<&Failure>,
    ) -> u64 {
        let begun = self.survey.backwards_in(block.born + 1..position + 1);
        begun.saturating_sub(is_in_failed_backward(position, fatal).into())
    }

    /// No backward has shown yet what it frees, so a job with an optimizer is taken to be training.
    fn is_of_first_step(&self, block: &Block, failure: &Failure) -> bool {
        let Some(scan) = failure.scan.map(|placed| &placed.scan) else { return false };
        let is_eval = scan.running_module.as_ref().is_some_and(|module| module.is_eval);
        let first_of_line = self.survey.loops.own_part(block.stack).first;
        scan.met_optimizer
            && !(is_eval && failure.work.phase == Some(Phase::Forward))
            && self.steps_in(0..block.born + 1) == 0
            && self.steps_in(block.born..failure.mark.position + 1) < FEWEST_STEPS
            && !self.survey.has_backward(first_of_line..block.born)
    }
}
