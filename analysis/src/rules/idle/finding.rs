//! The finding for idle blocks: its kind, holders, evidence and fixes.

use gpuleak_format::{Block, MarkKind, Position, Role, Unused};

use super::{Idle, Search, Sign};
use crate::paths::{Tensor, optimizer_of};
use crate::rules::fixes;
use crate::rules::references::Reference;
use crate::scans::Hold;
use crate::thresholds::{FEWEST_STEPS, SIGNIFICANT};
use crate::what_if::{Blocks, Until};
use crate::{Evidence, Finding, Fix, HeldBy, Kind, Severity};

impl Search<'_> {
    pub(super) fn finding(&self, idle: &Idle) -> Finding {
        let kind = match idle.sign {
            Sign::Garbage => Kind::Cycle,
            Sign::Unused(Unused::DeadVariable) | Sign::OldGraph | Sign::ForLater if idle.has_graph() => {
                Kind::RetainedGraph
            }
            _ => Kind::Stale,
        };
        let mut finding =
            Finding::new(kind, Severity::Waste, self.device, idle.bytes).made_at(self.case, idle.stacks());
        let is_named = |reference: &&Reference| {
            !reference.is_second_cycle && SIGNIFICANT.is_reached(reference.bytes, idle.references[0].bytes)
        };
        let named = Vec::from_iter(idle.references.iter().filter(is_named));
        let in_cycle = idle.references.iter().any(|reference| {
            reference.is_second_cycle && SIGNIFICANT.is_reached(reference.bytes, idle.bytes)
        });
        finding.holders = named.iter().map(|reference| HeldBy::Path(reference.path())).collect();
        finding.tensor = Tensor::largest_of(idle.references[0].holders());
        finding.evidence.push(match idle.sign {
            Sign::Unused(reason) => Evidence::Unused(reason),
            Sign::Garbage => Evidence::WaitedForCollector,
            Sign::Repeated => Evidence::RepeatsLiveState,
            Sign::FromEvaluation => Evidence::LeftFromEvaluation,
            Sign::Orphaned => Evidence::OptimizerWithoutModel,
            Sign::ForLater if idle.has_weights() => Evidence::ModelUnusedUntilLater,
            Sign::ForLater => Evidence::UnusedUntilLater,
            Sign::OldGraph => Evidence::GraphOutlivedIteration,
        });
        let steps = self.case.steps_in(idle.span.clone());
        finding.evidence.push(match self.case.survey.iterations_in(idle.span.clone()) {
            _ if idle.is_at_failure => Evidence::LiveAtFailure,
            _ if steps >= FEWEST_STEPS => Evidence::StayedForSteps(steps as u64),
            iterations => Evidence::StayedForIterations(iterations),
        });
        finding.evidence.extend(in_cycle.then_some(Evidence::AlsoInCycle));
        finding.add_fixes(self.fixes(idle, &named, in_cycle));
        self.add_excess(idle, &mut finding);
        finding
    }

    fn add_excess(&self, idle: &Idle, finding: &mut Finding) {
        let blocks = || idle.blocks.iter().map(|scanned| &scanned.block);
        let Some(largest) = blocks().max_by_key(|block| block.size) else { return };
        let recurs =
            idle.sign == Sign::OldGraph || idle.sign == Sign::Garbage && idle.span.start < idle.scan.position;
        let alike = Blocks::like(self.case, blocks());
        match self.case.survey.loops.unit_of(largest.stack).filter(|_| recurs) {
            Some(unit) => finding.add_excess(
                Blocks::MadeBy(blocks().map(|block| block.stack).collect()),
                Until::EndOfTurn(unit),
            ),
            None if matches!(finding.fixes[..], [Fix::LoadOnCpu { .. }]) => {
                finding.add_excess(alike, Until::NeverMade)
            }
            None => finding.add_excess(alike, Until::Position(self.end_of_use(idle, largest))),
        }
    }

    /// Somewhere between the last scan that found it in use and the first that did not: at the last step for what
    /// is trained, and otherwise where the next thing begins.
    fn end_of_use(&self, idle: &Idle, largest: &Block) -> Position {
        let case = self.case;
        let mut in_use = idle.blocks.iter().map(|scanned| scanned.block.born).max().unwrap_or(0);
        let mut unused = idle.scan.position;
        for scan in case.survey.scans.iter().rev().filter(|scan| scan.position < idle.scan.position) {
            match scan.find(largest.born) {
                Some(scanned) if self.sign(scan, scanned).is_some() => unused = scan.position,
                Some(scanned) if matches!(scan.hold(scanned), Hold::Unknown) => {}
                _ => {
                    in_use = in_use.max(scan.position);
                    break;
                }
            }
        }
        // An exception's frames go when its `except` block is left, before the job does anything else.
        if idle.sign == Sign::Unused(Unused::Traceback) {
            return in_use;
        }
        let is_between = |position: &Position| (in_use + 1..=unused).contains(position);
        let is_trained = idle
            .is_mostly(|_, holder| matches!(holder.traits.role, Some(Role::Gradient | Role::OptimizerState)));
        let mut steps =
            case.marks.iter().filter(|mark| mark.kind == MarkKind::Step).map(|mark| mark.position);
        let last_step = steps.rfind(is_between).filter(|_| is_trained);
        let starts = case
            .marks
            .iter()
            .map(|mark| mark.position)
            .chain(case.survey.working_iteration_starts().iter().copied());
        last_step.or(starts.filter(is_between).min()).unwrap_or(unused)
    }

    fn fixes(&self, idle: &Idle, named: &[&Reference], then_collect: bool) -> Vec<Fix> {
        let variables = || Vec::from_iter(named.iter().map(|reference| reference.container.clone()));
        let detach = || named.iter().map(|reference| Fix::Detach(fixes::graph_start(reference)));
        let is_loaded = idle.is_mostly(|block, _| self.is_loaded(block));
        match idle.sign {
            Sign::Garbage => vec![fixes::for_cycle(named[0].holder())],
            Sign::Unused(Unused::DeadAttribute) => variables().into_iter().map(Fix::ClearAttribute).collect(),
            Sign::Unused(Unused::Traceback) => vec![Fix::LeaveExceptBlock],
            Sign::Unused(Unused::Atexit) => vec![Fix::UnregisterAtexit],
            Sign::Unused(Unused::FinishedTrainer) => {
                vec![Fix::DeleteFinishedTrainer(named[0].container.clone())]
            }
            Sign::Repeated => {
                vec![Fix::LoadOnCpu { holders: named.iter().map(|reference| reference.path()).collect() }]
            }
            Sign::Unused(Unused::DeadVariable) if is_loaded => vec![Fix::LoadOnCpu { holders: variables() }],
            Sign::FromEvaluation => variables().into_iter().map(Fix::ClearAfterEvaluation).collect(),
            Sign::Orphaned => named
                .iter()
                .filter_map(|reference| optimizer_of(reference.holder()))
                .map(Fix::DropOptimizer)
                .collect(),
            Sign::OldGraph => detach().collect(),
            Sign::ForLater if idle.has_weights() => {
                variables().into_iter().map(Fix::MoveModelToCpu).collect()
            }
            Sign::ForLater => variables().into_iter().map(Fix::MoveToCpuUntilNeeded).collect(),
            Sign::Unused(Unused::DeadVariable) => {
                let delete = Fix::Delete { variables: variables(), then_collect };
                std::iter::once(delete).chain(idle.has_graph().then_some(Fix::DisableGrad)).collect()
            }
        }
    }
}
