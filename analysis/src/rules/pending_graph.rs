//! Tells a graph whose backward is still to come from one that was left behind.

use gpuleak_format::{Block, Position};

use crate::growth::pile::Pile;
use crate::thresholds::{FEWEST_STEPS, MOST};
use crate::{Case, Failure, Phase, total};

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

    /// Whether a job that is about to train ran out of memory in a loop that chains one graph, as over its layers.
    pub(crate) fn is_first_forward(&self, pile: &Pile) -> bool {
        let newest = *pile.filled().end();
        let is_cut = self
            .marks
            .iter()
            .any(|mark| mark.is_failure_on(pile.device()) && (newest..=pile.died).contains(&mark.position));
        pile.holders.is_in_graph
            && is_cut
            && !self.survey.has_backward(0..newest)
            && self.survey.scans.iter().any(|scan| scan.scan.met_optimizer)
    }

    /// Whether it is the graph of a step that ran out of memory, and that a loop was building, as over time steps.
    pub(crate) fn is_of_failed_step(&self, pile: &Pile, fatal: Option<&Failure>) -> bool {
        let Some(position) = fatal.map(|failure| failure.mark.position) else { return false };
        // The loop's outputs are no saved tensors, so they go only after the backward.
        let mut in_loop = self.survey.loops.stacks_in(pile.history.unit.within);
        let is_trained = in_loop.any(|stack| self.survey.saved_tensors.passes_until_freed(stack).is_some());
        let awaits_backward = |block: &&Block| {
            let has_graph =
                pile.holders.is_in_graph || self.process.catalog.flags(block.details).is_differentiable;
            let is_new = is_trained && self.backwards_outlived(block, position, fatal) == 0;
            has_graph && (is_new || self.awaits_backward(block, position, fatal))
        };
        let awaiting = pile.members.iter().map(|life| &life.block).filter(awaits_backward);
        pile.died >= position && MOST.is_reached(total(awaiting.map(|block| block.size)), pile.bytes.max(1))
    }

    /// Whether its line's tensors go in a backward, and most of these stayed no longer than those do.
    pub(crate) fn was_freed_by_backward(&self, pile: &Pile) -> bool {
        let used = pile.members.iter().filter(|life| {
            let passes = self.survey.saved_tensors.passes_until_freed(life.block.stack).unwrap_or(0);
            (1..=passes).contains(&self.survey.backwards_in(life.block.born + 1..life.died + 1))
        });
        MOST.is_reached(total(used.map(|life| life.block.size)), pile.bytes.max(1))
    }

    /// The passes that began after its birth, and had ended by a position.
    fn backwards_outlived(&self, block: &Block, position: Position, fatal: Option<&Failure>) -> u64 {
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
