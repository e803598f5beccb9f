//! The rest of a first forward: each later layer needs what the last whole one did, and then come the logits.

use gpuleak_format::{Module, ModuleId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Continued;
use crate::thresholds::MOST_EDITED_REQUESTS;
use crate::what_if::uses::Use;
use crate::what_if::workload::Request;
use crate::{Catalog, Role};

const LINEAR: &str = "Linear";

impl Continued<'_> {
    pub(super) fn add_later_layers(&mut self) {
        let catalog = &self.case.process.catalog;
        let around = catalog.modules_outwards(self.failed.used.module);
        let with_siblings = around.map(|layer| (layer, catalog.numbered_like(layer)));
        let is_among_several = |(layer, all): &(&Module, Vec<ModuleId>)| all.len() > 1 && all[0] != layer.id;
        let outermost = with_siblings.filter(is_among_several).last();
        let Some((layer, all)) = outermost else { return };
        let Some(index) = all.iter().position(|&id| id == layer.id) else { return };
        let Some(earlier) = self.same_request_in(all[index - 1], layer.id) else { return };
        let period = self.now - self.workload.requests[earlier].born;
        let length = self.workload.requests.len() - earlier;
        let next_layers = NextLayers::of(catalog, &all);
        // The last repetition stands for the rest of the last layer, and goes a little beyond it.
        for _ in 0..(all.len() - index).min(MOST_EDITED_REQUESTS / length) {
            let piles_up = |request: &Request| request.used.role == Role::Activations;
            let in_next_layer = |original: &Request, copy: &mut Request| {
                copy.used.module = next_layers.after(original.used.module);
            };
            self.repeat_since(self.now - period, |request| request.stack, piles_up, in_next_layer);
        }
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
        if self.failed.used.is_in(crate::Phase::Forward) {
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

/// For each module in a layer, the next layer.
struct NextLayers(FxHashMap<ModuleId, ModuleId>);

impl NextLayers {
    fn of(catalog: &Catalog, layers: &[ModuleId]) -> Self {
        let next_layers = FxHashMap::from_iter(layers.windows(2).map(|pair| (pair[0], pair[1])));
        let next_of = |module: &Module| {
            let next = catalog.modules_outwards(module.id).find_map(|outer| next_layers.get(&outer.id))?;
            Some((module.id, *next))
        };
        Self(catalog.modules().filter_map(next_of).collect())
    }

    fn after(&self, module: ModuleId) -> ModuleId {
        self.0.get(&module).copied().unwrap_or(module)
    }
}
