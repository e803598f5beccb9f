//! Tells idle blocks that are waste from those that ordinary code leaves behind.

use gpuleak_format::{Block, Holder, NextUse, Root, Step, Unused};
use gpuleak_libraries::Activity;
use rustc_hash::FxHashSet;

use super::{Idle, Search, Sign, next_use};
use crate::Reason;
use crate::paths::is_in_graph;
use crate::scans::ScannedBlock;
use crate::thresholds::{FEWEST_ITERATIONS, MOST, SIGNIFICANT};

impl Search<'_> {
    /// Why it may be in use after all, or is not worth a change.
    pub(super) fn reason_to_dismiss(&self, idle: &Idle) -> Option<Reason> {
        let case = self.case;
        let is_loaded = idle.is_mostly(|block, _| self.is_loaded(block));
        let private = case.survey.private_segments();
        let is_private =
            idle.is_mostly(|block, _| private.iter().any(|segment| segment.contains(&block.address)));
        let beside_cuda_graph = idle.scan.scan.met_cuda_graph || !private.is_empty();
        let is_by_variable =
            matches!(idle.sign, Sign::Unused(Unused::DeadVariable) | Sign::ForLater | Sign::OldGraph);
        let has_role = idle.is_mostly(|_, holder| holder.traits.role.is_some());
        let follows_training =
            case.steps_in(0..idle.span.start + 1) > 0 && case.steps_in(idle.span.clone()) == 0;
        let raises_peak = self.raises_peak(idle);
        match idle.sign {
            _ if is_private || is_by_variable && beside_cuda_graph && !is_loaded => {
                Some(Reason::CudaGraphMayRead)
            }
            _ if self.awaits_backward(idle) => Some(Reason::AwaitsBackward),
            Sign::ForLater if idle.is_at_failure && idle.has_weights() => self.reason_at_failure(idle),
            Sign::ForLater if has_role || !self.is_many_outputs(idle) => Some(Reason::InUse),
            Sign::FromEvaluation if case.steps_in(idle.span.clone()) == 0 && !idle.is_at_failure => {
                Some(Reason::InUse)
            }
            // What the model's first call caches is one tensor in an attribute.
            Sign::FromEvaluation
                if idle.blocks.len() < 2
                    || !idle.is_mostly(|_, holder| holder.steps.contains(&Step::Item)) =>
            {
                Some(Reason::InUse)
            }
            // Another module may read any other attribute, though the script does not.
            Sign::Unused(Unused::DeadAttribute) if !self.is_from_model(idle) => Some(Reason::InUse),
            _ if idle.is_at_failure => self.reason_at_failure(idle),
            Sign::Garbage => self.is_from_failed_import(idle).then_some(Reason::Garbage),
            Sign::OldGraph => (has_role && !raises_peak).then_some(Reason::InUse),
            _ if follows_training && (!raises_peak || is_by_variable && !is_loaded) => {
                Some(Reason::LeftFromTraining)
            }
            _ if !is_by_variable || is_loaded && idle.sign != Sign::ForLater => None,
            _ if idle.has_graph() || self.is_many_outputs(idle) => {
                (!raises_peak).then_some(Reason::UnusedButMinor)
            }
            _ if self.is_ordinary_leftover(idle) => {
                let is_waste =
                    raises_peak && case.is_dominant(self.device, idle.bytes) && !self.is_last_batch(idle);
                (!is_waste).then_some(if self.is_last_batch(idle) {
                    Reason::LeftFromLoop
                } else {
                    Reason::UnusedButMinor
                })
            }
            _ => None,
        }
    }

    /// A variable that its own line is about to replace has passed its graph on, as an RNN's state does.
    fn awaits_backward(&self, idle: &Idle) -> bool {
        idle.is_mostly(|block, holder| {
            let is_passed_on = is_in_graph(holder) && next_use(holder) == Some(NextUse::Replaced);
            (idle.sign == Sign::OldGraph || is_passed_on)
                && self.case.awaits_backward(block, idle.scan.position, self.fatal)
        })
    }

    fn reason_at_failure(&self, idle: &Idle) -> Option<Reason> {
        let live_bytes = self.fatal.and_then(|failure| failure.live_bytes).unwrap_or(0);
        (!SIGNIFICANT.is_reached(idle.bytes, live_bytes)).then_some(Reason::UnusedButMinor)
    }

    /// Whether the job would peak lower without it.
    fn raises_peak(&self, idle: &Idle) -> bool {
        let during =
            self.case.peak_in(self.device, idle.span.start..self.case.survey.death_of(&idle.blocks[0].block));
        during > self.case.peak_in(self.device, 0..idle.span.start)
            || SIGNIFICANT.of(during).saturating_add(during) >= self.case.peak(self.device)
    }

    fn is_from_model(&self, idle: &Idle) -> bool {
        idle.is_mostly(|block, _| self.case.process.stacks.is_in_network(block.stack))
            || self.is_many_outputs(idle)
    }

    /// The results of several iterations of a loop that ran a model.
    fn is_many_outputs(&self, idle: &Idle) -> bool {
        let turn = |scanned: &&ScannedBlock| {
            let unit = self.case.survey.loops.innermost_unit_of(scanned.block.stack)?;
            Some((unit, self.case.survey.starts_of(unit).turn_at(scanned.block.born)))
        };
        let turns = FxHashSet::from_iter(idle.blocks.iter().filter_map(turn));
        let units = FxHashSet::from_iter(turns.iter().map(|(unit, _)| *unit));
        let runs_model = |within| {
            let mut stacks = self.case.survey.loops.stacks_in(within);
            stacks.any(|stack| self.case.process.stacks.is_in(stack, Activity::Forward))
        };
        // All that one `generate` returns is one result.
        let is_output = |block: &Block, holder: &Holder| {
            holder.traits.role.is_none() && !self.case.process.stacks.is_in(block.stack, Activity::Generation)
        };
        idle.is_mostly(is_output)
            && units.iter().any(|unit| {
                turns.iter().filter(|turn| turn.0 == *unit).count() as u64 >= FEWEST_ITERATIONS
                    && runs_model(unit.within)
            })
    }

    /// Scripts keep their globals and their loops' last values as a matter of course.
    fn is_ordinary_leftover(&self, idle: &Idle) -> bool {
        let loops = &self.case.survey.loops;
        idle.is_mostly(|block, holder| {
            let is_from_loop = loops.unit_of(block.stack).is_some() && holder.traits.role.is_none();
            is_from_loop
                || matches!(holder.root, Root::Global { .. })
                || next_use(holder) == Some(NextUse::Replaced)
        })
    }

    /// One iteration's temporary, which is small beside what that iteration needed.
    fn is_last_batch(&self, idle: &Idle) -> bool {
        let loops = &self.case.survey.loops;
        idle.is_mostly(|block, holder| {
            let runs_on =
                loops.innermost_unit_of(block.stack).is_some_and(|unit| !self.case.only_builds(unit.within));
            runs_on && holder.traits.role.is_none() && holder.steps.is_empty()
        }) && !MOST.is_reached(idle.bytes, self.case.steady_peak(self.device))
    }

    /// An import that fails inside a library leaves one cycle of frames, which the job cannot help.
    fn is_from_failed_import(&self, idle: &Idle) -> bool {
        matches!(&idle.references[0].holder().root, Root::Cycle { head, .. } if head == "frame")
    }
}
