//! What rises in healthy jobs too, whatever its shape.

use gpuleak_format::{NextUse, Role, Root, StackId, Step};
use gpuleak_libraries::Part;
use gpuleak_libraries::{Activity, Purpose};
use rustc_hash::FxHashSet;

use super::pile::Shape;
use super::ruling::PileContext;
use crate::paths::serves_as;
use crate::rules::references::Reference;
use crate::scans::PlacedScan;
use crate::thresholds::{FEWEST_ENLARGEMENTS, FEWEST_RISES, FEWEST_WEAK_RISES, MOST};
use crate::{Reason, roles, total};

impl PileContext<'_> {
    pub(super) fn expected(&self) -> Option<Reason> {
        let Self { case, pile, .. } = *self;
        let stacks = &case.process.stacks;
        let within = pile.within(case);
        let is_built = || pile.is_in_minor_loop || case.only_builds(pile.history.unit.within);
        let is_weight = matches!(pile.holders.role, Some(Role::Weight | Role::Buffer));
        let are_buckets = stacks.purpose(pile.stack).part() == Some(Part::DdpBuckets);
        if self.is_one_optimizers_state() {
            Some(match pile.holders.role {
                Some(role) => Reason::Expected(role),
                None if self.has_role_of_temporaries() => Reason::Temporary,
                None => Reason::Expected(Role::OptimizerState),
            })
        } else if stacks.is_in(within.caller, Activity::Load)
            || (is_weight || are_buckets) && !pile.holders.is_cycle() && is_built()
            || self.is_a_few_variables()
        {
            Some(Reason::Setup)
        } else if within.may_be_layers
            && !self.has_an_entry_for_each_rise()
            && (pile.holders.is_in_graph || pile.holders.is_unknown())
        {
            Some(Reason::OneForward)
        } else if pile.history.is_occasional && !self.has_an_entry_for_each_rise() && !pile.holders.is_cycle()
            || pile.history.is_occasional && self.is_mostly_replaced()
        {
            let is_temporary = self.is_freed_in_its_iteration() || self.has_role_of_temporaries();
            Some(if is_temporary { Reason::Temporary } else { Reason::Occasional })
        } else if self.is_among_requests() {
            Some(Reason::EndsWithCall)
        } else if case.is_first_forward(pile) && !self.has_an_entry_for_each_rise() {
            Some(Reason::OneForward)
        } else if case.is_of_failed_step(pile, self.fatal) {
            Some(Reason::AwaitsBackward)
        } else if self.replaces_older_blocks() {
            Some(Reason::Replacement)
        } else if self.is_one_generation() {
            Some(Reason::OneGeneration)
        } else if pile.history.is_enlarged && self.follows_longer_inputs() {
            Some(Reason::LongerInputs)
        } else {
            None
        }
    }

    /// By the roles that the report shows, so that the two agree.
    fn has_role_of_temporaries(&self) -> bool {
        let blocks = || self.pile.members.iter().map(|life| &life.block);
        let temporaries = blocks().filter(|block| self.case.role_of(block).0 == roles::Role::Temporaries);
        let temporary_bytes = total(temporaries.map(|block| block.size));
        MOST.is_reached(temporary_bytes, total(blocks().map(|block| block.size)))
    }

    fn is_freed_in_its_iteration(&self) -> bool {
        let Self { case, pile, .. } = *self;
        let life = *pile.filled().start() + 1..pile.died + 1;
        self.is_freed() && case.steps_in(life.clone()) == 0 && case.survey.iterations_in(life) == 0
    }

    /// As in `a, b, c = (make() for _ in range(3))`: a scan saw what holds each block, and none holds two.
    fn is_a_few_variables(&self) -> bool {
        let Self { case, pile, .. } = *self;
        let has_all = |scan: &PlacedScan| {
            pile.members
                .iter()
                .all(|life| scan.find(life.block.born).is_some_and(|scanned| scan.holder(scanned).is_some()))
        };
        pile.history.rises < FEWEST_WEAK_RISES
            && pile.holders.is_unknown()
            && case.survey.scans.iter().any(has_all)
    }

    /// As when a loop converts each weight: about as many older blocks went while it rose, and as many bytes.
    fn replaces_older_blocks(&self) -> bool {
        let Self { case, pile, .. } = *self;
        let first = pile.within(case).first;
        let filled = pile.filled();
        let older = case.survey.lifetimes.all.iter().take_while(|life| life.block.born < first);
        let gone =
            Vec::from_iter(older.filter(|life| {
                life.device == pile.device() && !life.is_drivers && filled.contains(&life.died)
            }));
        let starts = case.survey.starts_of(pile.history.unit);
        let turns = FxHashSet::from_iter(gone.iter().map(|life| starts.turn_at(life.died)));
        MOST.is_reached(turns.len() as u64, pile.history.rises.max(FEWEST_RISES))
            && MOST.is_reached(total(gone.iter().map(|life| life.block.size)), pile.bytes)
    }

    /// Concurrent requests' buffers are reached by ever-changing paths, so a few of them can seem to pile up.
    /// They go in the end, and as much from the same stack has stayed and gone before.
    fn is_among_requests(&self) -> bool {
        let Self { case, pile, .. } = *self;
        let loop_end = pile.within(case).last;
        let gone_before = case.survey.lifetimes.all.iter().filter(|life| {
            life.block.stack == pile.stack
                && life.died < loop_end
                && case.is_long(life.block.born + 1..life.died)
        });
        pile.history.shape == Shape::Growing
            && pile.history.rises < FEWEST_WEAK_RISES
            && self.is_freed()
            && !pile.holders.is_cycle()
            && total(gone_before.map(|life| life.block.size)) >= pile.bytes
    }

    /// As in a cache that drops an entry for each new one.
    fn is_mostly_replaced(&self) -> bool {
        !self.pile.holders.is_cycle()
            && !MOST.is_reached(self.pile.members.len() as u64, self.pile.lives.len() as u64)
    }

    fn has_an_entry_for_each_rise(&self) -> bool {
        let first = self.pile.holders.references.first();
        first.is_some_and(|first| first.container.ends_in_entries() && first.entries() >= FEWEST_RISES)
    }

    /// It comes as each weight gets its first gradient.
    fn is_one_optimizers_state(&self) -> bool {
        let stacks = &self.case.process.stacks;
        let stack = self.pile.stack;
        match self.pile.holders.role {
            Some(Role::OptimizerState | Role::Gradient) => {
                let filled = self.pile.filled();
                let is_from_one_step = self.case.steps_in(*filled.start() + 1..*filled.end()) == 0;
                is_from_one_step && !self.case.survey.has_backward(*filled.start() + 1..*filled.end())
                    || !self.is_among_many_models()
            }
            Some(_) => false,
            None => {
                let is_made_by_one = stacks.is_directly_in(stack, Activity::Optimizer)
                    && !stacks.is_in(stack, Activity::Forward)
                    && !stacks.is_in(stack, Activity::Backward);
                // Without holders, only a loop within one step is known to be about one optimizer.
                let is_in_one_step = stacks.is_in(self.pile.within(self.case).caller, Activity::Optimizer);
                is_made_by_one
                    && (is_in_one_step || self.pile.holders.is_unknown() && !self.has_new_weights_each_time())
            }
        }
    }

    /// Whether the loop also moves or makes lasting blocks outside the optimizer, as a sweep does.
    fn has_new_weights_each_time(&self) -> bool {
        let mut stacks = self.case.survey.loops.stacks_in(self.pile.history.unit.within);
        stacks.any(|stack| self.case.process.stacks.is_in(stack, Activity::Move))
    }

    /// Whether its path goes through a container or garbage before it comes to a model or an optimizer.
    fn is_among_many_models(&self) -> bool {
        self.pile.holders.references.first().is_some_and(|first| {
            let is_optimizers = |step: &Step| matches!(step, Step::Attribute(name) if name == "state" || name == "param_groups");
            let is_variable = matches!(first.container.root, Root::Local { .. } | Root::Global { .. });
            !is_variable || first.container.ends_in_entries() && !first.container.steps.iter().any(is_optimizers)
        })
    }

    /// A cache of keys and values, and the scores, grow with each token.
    fn is_one_generation(&self) -> bool {
        let Self { case, pile, .. } = *self;
        let stacks = &case.process.stacks;
        let is_token_loop = case.survey.loops.innermost_unit_of(pile.stack) == Some(pile.history.unit);
        let is_cache = pile.holders.first().is_some_and(|holder| serves_as(holder, Purpose::KeyValueCache));
        let has_one_run = pile.within(case).outer.is_none() || pile.history.shape != Shape::Growing;
        let is_in_generate = stacks.is_in(pile.within(case).caller, Activity::Generation);
        let is_own_loop = is_token_loop && has_one_run && !stacks.is_in(pile.stack, Activity::Generation);
        !pile.holders.is_in_graph
            && (is_in_generate && (has_one_run || self.is_freed())
                || is_cache && pile.history.is_enlarged && is_own_loop)
    }

    /// The latest batch is kept, and the batches get longer. That looks the same as `torch.cat` onto one tensor.
    fn follows_longer_inputs(&self) -> bool {
        let Self { case, pile, .. } = *self;
        let loops = &case.survey.loops;
        // After the loop, every variable looks as if nothing read it.
        let is_replaced_unread = |reference: &Reference| match reference.holder().root {
            Root::Local { next_use, .. } | Root::Global { next_use, .. } => {
                next_use == Some(NextUse::Replaced)
            }
            _ => false,
        };
        let references = &pile.holders.references;
        if !references.is_empty() && references.iter().all(is_replaced_unread) {
            return true;
        }
        let recurring = loops.stacks_in(pile.history.unit.within).map(|stack| loops.own_part(stack));
        let mut recurring =
            Vec::from_iter(recurring.filter(|part| part.allocations + 1 >= pile.history.rises));
        // A trace that begins in mid-iteration has their order only at its end.
        let begins_late = case.process.is_imported || case.process.before_attach.is_some();
        recurring.sort_by_key(|part| if begins_late { part.last } else { part.first });
        // An iteration begins with its inputs: the batch, or its labels and then the batch.
        let first_two = Vec::from_iter(recurring.iter().take(2).map(|part| part.stack));
        match first_two[..] {
            [first, second] if pile.has_stack(first) => self.gets_longer(second),
            [first, second] if pile.has_stack(second) => self.gets_longer(first),
            _ => first_two.iter().any(|&stack| !pile.has_stack(stack) && self.gets_longer(stack)),
        }
    }

    pub(super) fn gets_longer(&self, stack: StackId) -> bool {
        let used = self.case.survey.lifetimes.use_of(self.pile.device(), stack);
        used.is_some_and(|used| {
            used.enlargements >= FEWEST_ENLARGEMENTS
                && MOST.is_reached(used.before_last_enlargement, used.allocations)
                && MOST.is_reached(used.enlargements, self.pile.history.rises)
        })
    }
}
