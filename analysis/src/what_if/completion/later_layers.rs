//! The rest of a first forward: each later layer needs what the last whole one did, and then come the logits.

use gpuleak_format::{Module, ModuleId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Continued;
use crate::thresholds::MOST_EDITED_REQUESTS;
use crate::what_if::uses::Use;
use crate::what_if::workload::Request;
use crate::{Catalog, Phase, Role};

const LINEAR: &str = "Linear";

impl Continued<'_> {
    /// It is `None` where no like layer came before the one that failed.
    pub(super) fn add_later_layers(&mut self) -> Option<()> {
        let catalog = &self.case.process.catalog;
        let around = catalog.modules_outwards(self.failed.used.module);
        let places = around.filter_map(|layer| {
            let all = catalog.numbered_like(layer);
            let index = all.iter().position(|&id| id == layer.id).filter(|&index| index > 0)?;
            Some((all, index))
        });
        let (all, index) = places.last()?;
        let earlier = self.same_request_in(all[index - 1], all[index])?;
        let period = self.now - self.workload.requests[earlier].born;
        let length = self.workload.requests.len() - earlier;
        let next_layers = next_layers(catalog, &all);
        for _ in 0..(all.len() - index).min(MOST_EDITED_REQUESTS / length) {
            let piles_up = |request: &Request| request.used.role == Role::Activations;
            let in_next_layer =
                |original: &Request, copy: &mut Request| match next_layers.get(&original.used.module) {
                    Some(Some(next)) => copy.used.module = *next,
                    Some(None) => copy.remove(),
                    None => {}
                };
            self.repeat_since(self.now - period, piles_up, in_next_layer);
        }
        Some(())
    }

    /// With no like layer to go by: each module with weights that is still to run saves as much as the average one
    /// that has.
    pub(super) fn add_average_modules(&mut self) -> Option<()> {
        let catalog = &self.case.process.catalog;
        let requests = &self.workload.requests;
        let model = catalog.modules_outwards(self.failed.used.module).last()?.id;
        let is_in_model = |request: &Request| {
            catalog.modules_outwards(request.used.module).any(|module| module.id == model)
        };
        let weights = self.live_where(|request| request.used.role == Role::Weights && is_in_model(request));
        let mut modules = Vec::from_iter(weights.into_iter().map(|index| requests[index].used.module));
        modules.dedup();
        let saved = self.live_where(|request| request.used.is_computed_activation() && is_in_model(request));
        let has_run = FxHashSet::from_iter(saved.iter().map(|&index| requests[index].used.module));
        let run = modules.iter().rposition(|module| has_run.contains(module))? + 1;
        let count = (saved.len() * (modules.len() - run)).div_ceil(run).min(MOST_EDITED_REQUESTS);
        for &index in saved.iter().cycle().take(count) {
            self.allocate(self.workload.requests[index]);
        }
        Some(())
    }

    /// The largest linear layer outside the numbered ones, if it has not run. A language model's gives the logits.
    pub(super) fn add_output_layer(&mut self) -> Option<()> {
        let catalog = &self.case.process.catalog;
        let requests = &self.workload.requests;
        let model = catalog.modules_outwards(self.failed.used.module).last()?;
        let computed = || requests.iter().rev().filter(|request| request.used.is_computed_activation());
        let has_run = FxHashSet::from_iter(computed().map(|request| request.used.module));
        let is_waiting = |module: &&Module| {
            module.class == LINEAR && module.parent == model.id && !has_run.contains(&module.id)
        };
        let head = catalog.modules().filter(is_waiting).max_by_key(|module| module.id)?;
        let matrices =
            self.live_where(|request| request.used.role == Role::Weights).into_iter().filter_map(|index| {
                let [outputs, inputs] = catalog.shape(requests[index].details())?.sizes[..] else {
                    return None;
                };
                Some((requests[index].used.module == head.id, outputs, inputs))
            });
        // One that has no weight of its own shares the embedding's, which has the most rows.
        let (_, outputs, inputs) = matrices.max()?;
        let is_input = |request: &&Request| {
            let shape = catalog.shape(request.details());
            request.used.follows_batch && shape.is_some_and(|shape| shape.sizes.last() == Some(&inputs))
        };
        let mut logits = *computed().find(is_input)?;
        logits.scale(outputs, inputs);
        logits.shape = 0;
        self.allocate(Request { used: Use { module: head.id, ..logits.used }, ..logits });
        if self.failed.used.is_in(Phase::Forward) {
            self.allocate(Request {
                used: Use { module: model.id, is_in_loss: true, ..logits.used },
                ..logits
            });
        }
        Some(())
    }

    /// The index of the request that the layer before made where `layer` failed.
    fn same_request_in(&self, earlier_layer: ModuleId, layer: ModuleId) -> Option<usize> {
        let catalog = &self.case.process.catalog;
        let requests = &self.workload.requests;
        let with_stack_in = |wanted: ModuleId| {
            (0..requests.len()).filter(move |&index| {
                requests[index].stack == self.failed.stack
                    && requests[index].used.role != Role::Workspaces
                    && catalog.modules_outwards(requests[index].used.module).any(|module| module.id == wanted)
            })
        };
        with_stack_in(earlier_layer).take(with_stack_in(layer).count()).last()
    }
}

/// For each module in one of the layers, the next layer, if there is one.
fn next_layers(catalog: &Catalog, layers: &[ModuleId]) -> FxHashMap<ModuleId, Option<ModuleId>> {
    let indexes = FxHashMap::from_iter(layers.iter().copied().zip(0..));
    let next_of = |module: &Module| {
        let index: &usize = catalog.modules_outwards(module.id).find_map(|outer| indexes.get(&outer.id))?;
        Some((module.id, layers.get(index + 1).copied()))
    };
    catalog.modules().filter_map(next_of).collect()
}
