//! Lists modules in the order of `named_modules()`, from those that lie in no other.

use gpuleak_format::Member;
use gpuleak_format::census::{ListedModule, TensorOwner};
use rustc_hash::FxHashSet;

use super::{Lister, MOST_ENTRIES, entries_of};
use crate::details::modules::note_listed;
use crate::hash::stir;
use crate::python::Object;

/// A `ModuleList` is never called, so a module can lie this far below the one that calls it.
const FARTHEST_CALLER: usize = 3;

impl<'a> Lister<'a, '_> {
    pub(super) fn list_modules(&mut self, seeds: &[Object<'a>]) {
        let inner = self.descendants(seeds);
        let outermost = seeds.iter().filter(|seed| !inner.contains(&seed.address()));
        let mut listed = FxHashSet::default();
        // The seeds follow for the sake of modules that lie in each other.
        for &root in outermost.chain(seeds) {
            let mut waiting = vec![(root, None)];
            while let Some((module, parent)) = waiting.pop() {
                if self.is_full() {
                    return;
                }
                if listed.insert(module.address()) {
                    let index = self.list_module(module, parent);
                    let children = self.children(module).into_iter().rev();
                    waiting.extend(children.map(|(name, child)| (child, Some((index, name.into())))));
                }
            }
        }
    }

    fn children(&mut self, module: Object<'a>) -> Vec<(&'a str, Object<'a>)> {
        let children =
            entries_of(module, c"_modules").filter(|(_, child)| self.kinds.of(*child).is_nn_module());
        children.filter_map(|(name, child)| Some((name.text()?, child))).collect()
    }

    fn descendants(&mut self, seeds: &[Object<'a>]) -> FxHashSet<usize> {
        let mut found = FxHashSet::default();
        let mut opened = FxHashSet::default();
        let mut waiting = seeds.to_vec();
        while let Some(module) = waiting.pop().filter(|_| opened.len() < MOST_ENTRIES) {
            if opened.insert(module.address()) {
                for (_, child) in self.children(module) {
                    found.insert(child.address());
                    waiting.push(child);
                }
            }
        }
        found
    }

    /// Returns its index.
    fn list_module(&mut self, module: Object<'a>, parent: Option<(usize, String)>) -> usize {
        let index = self.census.modules.len();
        let modules = &self.census.modules;
        let parent_index = parent.as_ref().map(|(index, _)| *index);
        let ancestors = std::iter::successors(parent_index, |&index| Some(modules[index].parent.as_ref()?.0));
        let callers = ancestors.take(FARTHEST_CALLER).map(|index| modules[index].address as usize);
        for caller in callers.chain(parent.is_none().then_some(0)) {
            note_listed(module.address(), module.class().address(), caller);
        }
        let namespace = module.namespace();
        let hooks = [c"_forward_hooks", c"_state_dict_hooks"].map(|name| namespace?.entry(name));
        let parts = hooks.into_iter().chain([namespace]).flatten();
        self.census.modules.push(ListedModule {
            address: module.address() as u64,
            identity: parts.fold(0, |hash, part| stir(hash, part.address() as u64)),
            class: module.class_name(),
            parent,
        });
        for (_, weight) in entries_of(module, c"_parameters") {
            self.list_weight(weight, Member::Weight, TensorOwner::Module(index));
        }
        for (_, buffer) in entries_of(module, c"_buffers") {
            self.list_tensor(buffer, Member::Buffer, TensorOwner::Module(index));
        }
        index
    }
}
