//! Finds the models and optimizers that the running frames have at hand, and the inputs of a running forward.

use gpuleak_format::Member;
use gpuleak_format::census::TensorOwner;

use super::super::kinds::Kind;
use super::super::modules::name_of;
use super::Lister;
use crate::python::{self, Object};

/// Of one namespace or container.
const MOST_VALUES: usize = 2000;
/// As in `model(batch={"images": [x, y]})`.
const DEEPEST_INPUT: usize = 3;

impl<'a> Lister<'a, '_> {
    /// The outermost frame's first. They are variables, attributes of a `self`, or the main script's globals.
    pub(super) fn seeds_in_frames(&mut self, scan_inputs: Object<'a>) -> Option<Vec<Object<'a>>> {
        let values_of = |namespace: Object<'a>| namespace.entries().take(MOST_VALUES).map(|(_, value)| value);
        let call = scan_inputs.entry(c"module_call");
        let mut found = Vec::new();
        let mut main = None;
        let mut is_in_forward = false;
        for (scope, _) in python::running(scan_inputs.gil())? {
            main = main.or(scope.globals().filter(|globals| name_of(*globals) == "__main__"));
            let is_outermost_call = Some(scope.code) == call && !std::mem::replace(&mut is_in_forward, true);
            for variable in scope.variables().filter(|variable| variable.value.is_container()) {
                found.push(variable.value);
                if is_outermost_call && matches!(variable.name, "args" | "kwargs") {
                    self.list_inputs(variable.value, 0);
                }
                let is_plain_object = variable.value.has_heap_class()
                    && matches!(self.kinds.of(variable.value), Kind::Other | Kind::Trainer | Kind::Optimizer);
                if variable.name == "self" && is_plain_object {
                    found.extend(variable.value.namespace().into_iter().flat_map(values_of));
                }
            }
        }
        found.extend(main.into_iter().flat_map(values_of));
        found.retain(|&value| {
            matches!(self.kinds.of(value), Kind::NnModule | Kind::NnModuleDict | Kind::Optimizer)
        });
        Some(found)
    }

    fn list_inputs(&mut self, value: Object<'a>, depth: usize) {
        if self.is_tensor(value) {
            self.list_tensor(value, Member::Input, TensorOwner::None);
        } else if depth < DEEPEST_INPUT && !self.is_full() {
            let items = value.items().chain(value.entries().map(|(_, item)| item));
            for item in items.take(MOST_VALUES) {
                self.list_inputs(item, depth + 1);
            }
        }
    }
}
