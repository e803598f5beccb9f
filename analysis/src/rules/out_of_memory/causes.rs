//! What only a failure shows to be waste: a graph, training state or casts that the failed work did not need.

use gpuleak_format::{Frame, MarkKind, Origin, Position, Role};
use gpuleak_libraries::Activity;

use super::Diagnosis;
use crate::paths::{Tensor, is_in_graph};
use crate::rules::fixes;
use crate::rules::references::{attributes, references, variables};
use crate::scans::ScannedBlock;
use crate::thresholds::{DOMINANT, FEWEST_CACHED_CASTS, FEWEST_WEAK_RISES, MOST, SIGNIFICANT};
use crate::what_if::{Blocks, Until};
use crate::{Accounts, Evidence, Finding, Fix, HeldBy, Kind, NativeOwner, Severity, total};

/// A finding with its blocks, so that none of them is also dismissed.
pub(super) struct Cause {
    finding: Finding,
    births: Vec<Position>,
}

impl Cause {
    fn new(finding: Finding, blocks: &[&ScannedBlock]) -> Self {
        Self { finding, births: blocks.iter().map(|scanned| scanned.block.born).collect() }
    }

    /// Once it is fixed, its blocks last only so long.
    fn until(mut self, until: Until) -> Self {
        self.finding.add_excess(Blocks::BornAt(self.births.iter().copied().collect()), until);
        self
    }

    pub(super) fn add_to(self, accounts: &mut Accounts) {
        accounts.explain(self.births);
        accounts.findings.push(self.finding);
    }
}

impl Diagnosis<'_> {
    /// The graph that was being built, if there is evidence that no backward would have followed.
    pub(super) fn unused_graph(&self, accounts: &Accounts) -> Option<Cause> {
        let Self { case, failure } = *self;
        let stacks = &case.process.stacks;
        let scan = failure.scan.filter(|_| self.is_in_forward() || self.phase().is_none())?;
        let saved = self.blocks_where(|scanned, holder| {
            holder.is_some_and(|holder| is_in_graph(holder) && holder.traits.role.is_none())
                && !accounts.is_explained(scanned.block.born)
        });
        let bytes = total(saved.iter().map(|scanned| scanned.block.size));
        if bytes == 0 || !DOMINANT.is_reached(bytes, self.live_bytes()) {
            return None;
        }
        // The line that called the model, and all that it has allocated in this call and in earlier ones.
        let call = stacks.outwards(failure.mark.stack).find(|&stack| !stacks.is_in_network(stack))?;
        let first_call = case.survey.loops.whole_part(call).first;
        let has_run_before = saved.first().is_some_and(|oldest| {
            let same_line = case.survey.loops.own_part(oldest.block.stack);
            let unit = case.survey.loops.unit_of(oldest.block.stack);
            same_line.first < oldest.block.born
                && unit.is_some_and(|unit| case.survey.starts_of(unit).turn_at(oldest.block.born) > 1)
        });
        // `from_pretrained` gives a model in eval mode, and many train it so.
        let may_be_first_step = scan.scan.met_optimizer && case.steps_in(0..failure.mark.position + 1) == 0;
        let is_eval = !may_be_first_step && self.module().is_some_and(|module| module.is_eval);
        let ever_had_backward = case.survey.has_backward(first_call..failure.mark.position);
        let is_advised = accounts.findings.iter().any(|finding| finding.fixes.contains(&Fix::DisableGrad));
        if is_advised || ever_had_backward || !(is_eval || has_run_before) {
            return None;
        }
        let mut finding = Finding::new(Kind::RetainedGraph, Severity::Waste, failure.device, bytes);
        let references = variables(scan, &saved);
        finding.holders.extend(references.first().map(|reference| HeldBy::Path(reference.path())));
        finding.tensor = Tensor::largest_of(references.iter().flat_map(|reference| reference.holders()));
        finding.evidence.extend([Evidence::GraphNeverUsed { is_eval }, Evidence::LiveAtFailure]);
        finding.fixes.push(Fix::DisableGrad);
        let finding =
            finding.made_at(case, saved.iter().map(|scanned| (scanned.block.stack, scanned.block.size)));
        Some(Cause::new(finding, &saved))
    }

    /// The last optimizer step, or in a job without any the start of the last iteration.
    fn last_work(&self) -> Position {
        let step = self.case.marks.iter().rfind(|mark| mark.kind == MarkKind::Step).map(|mark| mark.position);
        let iteration = self.case.survey.working_iteration_starts().last().copied();
        step.or(iteration).unwrap_or(0).min(self.failure.mark.position)
    }

    /// Whether a forward failed that builds no graph.
    fn is_inference(&self) -> bool {
        let has_graph = !self.blocks_where(|_, holder| holder.is_some_and(is_in_graph)).is_empty();
        let covers = self.failure.scan.is_some_and(|scan| scan.scan.covers_variables());
        let is_in_model = self.case.process.stacks.is_in(self.failure.mark.stack, Activity::Forward)
            && !self.failure.work.is_in_loss;
        self.failure.is_fatal && covers && !has_graph && self.is_in_forward() && is_in_model
    }

    /// Enough means that the blocks alone would have made room.
    fn finding_if_enough(&self, kind: Kind, blocks: &[&ScannedBlock]) -> Option<Finding> {
        let bytes = total(blocks.iter().map(|scanned| scanned.block.size));
        let is_enough =
            bytes >= self.failure.requested_bytes && SIGNIFICANT.is_reached(bytes, self.live_bytes());
        let finding = Finding::new(kind, Severity::Waste, self.failure.device, bytes);
        is_enough.then(|| {
            finding.made_at(self.case, blocks.iter().map(|scanned| (scanned.block.stack, scanned.block.size)))
        })
    }

    /// Whether no loop encloses both the last optimizer step and the line that failed.
    fn is_training_over(&self) -> bool {
        let Self { case, failure } = *self;
        let stacks = &case.process.stacks;
        let Some(step) = case.marks.iter().rfind(|mark| mark.kind == MarkKind::Step) else { return false };
        // A library's loops are not known.
        let may_loop = |frame: &&Frame| frame.loop_line.is_some() || frame.origin != Origin::User;
        let mut pairs =
            stacks.outermost_first(step.stack).into_iter().zip(stacks.outermost_first(failure.mark.stack));
        let decisive = pairs.find(|(stepped, failed)| {
            stepped != failed || may_loop(stepped) && stepped.origin != Origin::Standard
        });
        decisive.is_some_and(|(stepped, failed)| !(may_loop(&stepped) && may_loop(&failed)))
    }

    /// Gradients that have been applied, and the state of an optimizer that is done.
    pub(super) fn training_state(&self, accounts: &Accounts) -> Option<Cause> {
        let scan = self.failure.scan.filter(|_| self.is_inference())?;
        let stacks = &self.case.process.stacks;
        // A forward that ran before the last backward is part of the training, whatever it has saved so far.
        let call = stacks.outwards(self.failure.mark.stack).find(|&stack| !stacks.is_in_network(stack))?;
        let earlier = self.case.survey.loops.whole_part(call);
        if earlier.allocations > 0 && self.case.survey.has_backward(earlier.first..self.failure.mark.position)
        {
            return None;
        }
        let with_role = |role| {
            self.blocks_where(|scanned, holder| {
                let born = scanned.block.born;
                let has_stepped = self.case.steps_in(born + 1..self.failure.mark.position + 1) > 0;
                holder.is_some_and(|holder| holder.traits.role == Some(role))
                    && has_stepped
                    && !accounts.is_explained(born)
            })
        };
        let gradients = with_role(Role::Gradient);
        let state = if self.is_training_over() { with_role(Role::OptimizerState) } else { Vec::new() };
        let blocks = [&state[..], &gradients[..]].concat();
        let mut finding = self.finding_if_enough(Kind::Stale, &blocks)?;
        for optimizer in attributes(scan, &state).iter().take(1) {
            finding.holders.push(HeldBy::Path(optimizer.path()));
            finding.evidence.push(Evidence::TrainingIsOver);
            finding.fixes.push(fixes::for_finished_optimizer(optimizer));
        }
        for model in variables(scan, &gradients).iter().take(1) {
            finding.holders.push(HeldBy::Path(model.path()));
            finding.evidence.push(Evidence::GradientsAlreadyApplied);
            finding.fixes.push(Fix::ClearGradients);
        }
        finding.evidence.push(Evidence::LiveAtFailure);
        Some(Cause::new(finding, &blocks).until(Until::Position(self.last_work())))
    }

    /// The model that the failed call made when it ran before, and that has been used since.
    pub(super) fn earlier_model(&self, accounts: &Accounts) -> Option<Cause> {
        let Self { case, failure } = *self;
        let scan = failure.scan.filter(|_| failure.is_fatal)?;
        let stacks = &case.process.stacks;
        let call_of = |stack| {
            stacks.outwards(stack).find(|&outer| stacks.frame_ids(outer).next() == stacks.site(stack))
        };
        let failed_call = call_of(failure.mark.stack)?;
        let weights = self.blocks_where(|scanned, holder| {
            let block = &scanned.block;
            let since = block.born + 1..failure.mark.position + 1;
            holder.is_some_and(|holder| holder.traits.role == Some(Role::Weight))
                && call_of(block.stack) == Some(failed_call)
                && (case.steps_in(since.clone()) > 0 || case.is_long(since))
                && !accounts.is_explained(block.born)
        });
        let mut finding = self.finding_if_enough(Kind::Stale, &weights)?;
        finding.holders.push(HeldBy::Path(variables(scan, &weights).first()?.path()));
        finding.evidence.extend([Evidence::EarlierModel, Evidence::LiveAtFailure]);
        finding.fixes.push(Fix::DropEarlierModel);
        Some(Cause::new(finding, &weights).until(Until::Position(self.last_work())))
    }

    /// Results that the failed line was gathering with no loop to be seen, as in a recursion.
    pub(super) fn gathered(&self, accounts: &Accounts) -> Option<Cause> {
        let Self { case, failure } = *self;
        let scan = failure.scan.filter(|_| failure.is_fatal)?;
        let stacks = &case.process.stacks;
        let results = self.blocks_where(|scanned, holder| {
            holder.is_some_and(|holder| {
                holder.traits.is_for_later && holder.traits.role.is_none() && !is_in_graph(holder)
            }) && stacks.site(scanned.block.stack) == stacks.site(failure.mark.stack)
                && !accounts.is_in_a_rise(scanned.block.born)
        });
        let container = references(scan, &results, results.len() as u64).into_iter().next()?;
        let blocks = container.blocks.len() as u64;
        if blocks < FEWEST_WEAK_RISES || !MOST.is_reached(container.bytes, self.live_bytes()) {
            return None;
        }
        let mut finding = self.finding_if_enough(Kind::Growth, &container.blocks)?;
        finding.severity = Severity::Leak;
        finding.holders.push(HeldBy::Path(container.path()));
        finding.tensor = Tensor::largest_of(container.holders());
        finding.evidence.extend([Evidence::Gathered { blocks }, Evidence::LiveAtFailure]);
        finding.add_fixes(fixes::for_growth(
            &container,
            fixes::Growth { is_enlarged: false, has_graphs: false, has_models: false },
        ));
        Some(Cause::new(finding, &container.blocks).until(Until::Next))
    }

    pub(super) fn autocast_cache(&self, accounts: &Accounts) -> Option<Cause> {
        // Autocast is off inside the operator that failed, so the scan before has to tell.
        let before = self.case.survey.scans.iter().rfind(|scan| scan.position < self.failure.mark.position);
        before.filter(|scan| scan.scan.in_autocast && self.is_inference())?;
        let casts = self.blocks_where(|scanned, holder| {
            let block = &scanned.block;
            let is_in_forward = self.case.process.stacks.is_in(block.stack, Activity::Forward);
            holder.is_none()
                && is_in_forward
                && !self.case.survey.is_workspace(block)
                && !accounts.is_explained(block.born)
        });
        // A few could be the failed operator's own temporaries.
        let mut finding = self
            .finding_if_enough(Kind::HeldNatively, &casts)
            .filter(|_| casts.len() >= FEWEST_CACHED_CASTS)?;
        finding.holders.push(HeldBy::NoPath(NativeOwner::AutocastCache));
        finding.evidence.extend([Evidence::CastsOfEveryWeight, Evidence::LiveAtFailure]);
        finding.fixes.push(Fix::DisableAutocastCache);
        finding.add_excess(
            Blocks::MadeBy(casts.iter().map(|scanned| scanned.block.stack).collect()),
            Until::Next,
        );
        Some(Cause::new(finding, &casts))
    }
}
