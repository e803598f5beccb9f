//! Lists what optimizers update and keep, and after a failure, what they have yet to allocate.

use gpuleak_format::Member;
use gpuleak_format::census::{Lacking, TensorOwner};
use gpuleak_libraries::training::{RESIZED_WEIGHT_ATTRIBUTES, optimizer_tensors};
use rustc_hash::{FxHashMap, FxHashSet};

use super::super::kinds::{Kind, module_of};
use super::{Lister, entries_of};
use crate::python::Object;

/// As in LBFGS's lists, or Shampoo's dicts.
const DEEPEST_STATE: usize = 3;
const MOST_STATE_VALUES: usize = 2000;

impl<'a> Lister<'a, '_> {
    pub(super) fn list_optimizers(&mut self, seeds: &[Object<'a>], has_failed: bool) {
        let mut waiting = seeds.to_vec();
        let mut listed = FxHashSet::default();
        while let Some(object) = waiting.pop() {
            let is_new = self.kinds.of(object) == Kind::Optimizer && listed.insert(object.address());
            let Some(namespace) = is_new.then(|| object.namespace()).flatten() else { continue };
            // Accelerate's and Lightning's only wrap another.
            waiting.extend(namespace.entries().map(|(_, value)| value));
            if let Some(groups) =
                namespace.entry(c"param_groups").filter(|groups| listed.insert(groups.address()))
            {
                self.list_optimizer(object, groups, has_failed);
            }
        }
    }

    fn list_optimizer(&mut self, optimizer: Object<'a>, groups: Object<'a>, has_failed: bool) {
        let mut state_bytes = FxHashMap::default();
        for (weight, state) in entries_of(optimizer, c"state") {
            if self.is_full() {
                return;
            }
            let storage = self.storages(weight, 0).first().copied();
            let owner = storage.map_or(TensorOwner::None, |(address, _)| TensorOwner::Weight(address));
            state_bytes.insert(weight.address(), self.list_state(state, owner, 0));
        }
        for group in groups.items() {
            for weight in group.entry(c"params").into_iter().flat_map(Object::items) {
                if self.is_full() {
                    return;
                }
                self.list_weight(weight, Member::Optimized, TensorOwner::None);
                if has_failed && let Some(lacking) = self.lacking(optimizer, group, weight, &state_bytes) {
                    self.note_lacking(weight, lacking);
                }
            }
        }
    }

    /// Of several optimizers for one weight, perhaps only one will step. So the least that is known to come counts.
    fn note_lacking(&mut self, weight: Object<'a>, lacking: Lacking) {
        let rank = |lacking: &Lacking| lacking.state_bytes.unwrap_or(u64::MAX);
        if self.lacking.get(&weight.address()).is_none_or(|known| rank(&lacking) < rank(known)) {
            self.lacking.insert(weight.address(), lacking);
        }
    }

    /// Returns its bytes.
    fn list_state(&mut self, state: Object<'a>, owner: TensorOwner, depth: usize) -> u64 {
        if self.is_tensor(state) {
            let before = self.census.tensors.len();
            self.list_tensor(state, Member::OptimizerState, owner);
            return self.census.tensors[before..].iter().map(|listed| listed.bytes).sum();
        }
        if depth >= DEEPEST_STATE || self.is_full() {
            return 0;
        }
        let items = state.items().chain(state.entries().map(|(_, item)| item));
        items.take(MOST_STATE_VALUES).map(|item| self.list_state(item, owner, depth + 1)).sum()
    }

    /// `state_bytes` has what each weight's state takes so far.
    fn lacking(
        &mut self,
        optimizer: Object<'a>,
        group: Object<'a>,
        weight: Object<'a>,
        state_bytes: &FxHashMap<usize, u64>,
    ) -> Option<Lacking> {
        if !self.is_tensor(weight) || !self.tensors.requires_grad(weight) || !self.access.may_read_gradients()
        {
            return None;
        }
        let (address, bytes) = *self.storages(weight, 0).first()?;
        let has_gradient = self.gradient(weight).is_some();
        let state = state_bytes.get(&weight.address()).copied();
        // Once steps have begun, a weight with neither takes no part in them.
        if !has_gradient && state.is_none() && !state_bytes.is_empty() {
            return None;
        }
        let namespace = weight.namespace()?;
        let has_own_size = RESIZED_WEIGHT_ATTRIBUTES.iter().all(|name| namespace.entry(name).is_none());
        let option = |name: &std::ffi::CStr| {
            group.entry(name).filter(|value| value.class_name() != "NoneType").map(Object::is_nonzero)
        };
        let mut classes = optimizer.class().lineage();
        let tensors = classes.find_map(|class| optimizer_tensors(module_of(class)?, &class.name(), option));
        let tensors = tensors.filter(|_| has_own_size);
        let needed = tensors.as_ref().map(|tensors| tensors.state.saturating_mul(bytes));
        Some(Lacking {
            weight: address,
            optimizer: optimizer.class_name(),
            gradient_bytes: if has_gradient || !has_own_size { 0 } else { bytes },
            state_bytes: needed.map(|needed| needed.saturating_sub(state.unwrap_or(0))).or(state.map(|_| 0)),
            step_bytes: tensors.map_or(0, |tensors| tensors.during_step.saturating_mul(bytes)),
        })
    }
}
