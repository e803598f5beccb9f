//! Gives the contexts and shapes of the agent's requests their numbers in the trace.

use gpuleak_abi::torch::dtype_name;
use gpuleak_format::wire::{Key, MOST_DIMENSIONS, Request};
use gpuleak_format::{Block, Context, ContextId, Details, Flags, ModuleId, Note, Shape, ShapeId};
use rustc_hash::FxHashMap;

use super::journal::Journal;

/// Further ones are unknown, so that the collector's memory is bounded when every batch has another length.
const MOST_SHAPES: usize = 100_000;
const MOST_CONTEXTS: usize = 500_000;

#[derive(Default)]
pub struct DetailNames {
    /// The classes of autograd nodes.
    nodes: FxHashMap<Key, String>,
    contexts: FxHashMap<(u64, ModuleId, Key, Flags), ContextId>,
    /// By the context that a block had, and its weight's module.
    gradient_contexts: FxHashMap<(ContextId, ModuleId), ContextId>,
    shapes: FxHashMap<(u8, usize, [u64; MOST_DIMENSIONS]), ShapeId>,
    context_count: ContextId,
}

impl DetailNames {
    pub fn define_node(&mut self, key: Key, mangled: &str) {
        if let Some(class) = class_of_node(mangled) {
            self.nodes.insert(key, class);
        }
    }

    #[inline]
    pub fn of(&mut self, request: &Request, module: ModuleId, journal: &mut Journal) -> Details {
        let Request { bytes, stream, node, flags, tensor, .. } = *request;
        let key = (stream, module, node, flags);
        let context = self.contexts.get(&key).copied().or_else(|| {
            let context =
                Context { stream, module, node: self.nodes.get(&node).cloned(), flags: Some(flags) };
            self.add_context(context, journal).inspect(|&id| _ = self.contexts.insert(key, id))
        });
        let shape = tensor.and_then(|(dtype, sizes)| self.shape(dtype, sizes, journal));
        Details { requested: bytes, context: context.unwrap_or(0), shape: shape.unwrap_or(0) }
    }

    /// The context of a block that has become the gradient of a weight in `module`.
    pub fn of_gradient(
        &mut self,
        block: &Block,
        module: ModuleId,
        journal: &mut Journal,
    ) -> Option<ContextId> {
        let key = (block.details.context, module);
        self.gradient_contexts.get(&key).copied().or_else(|| {
            let earlier = journal.process.catalog.context(block.details)?.clone();
            let flags = Flags { is_gradient: true, ..earlier.flags.unwrap_or_default() };
            let id = self.add_context(Context { module, flags: Some(flags), ..earlier }, journal)?;
            Some(*self.gradient_contexts.entry(key).or_insert(id))
        })
    }

    fn add_context(&mut self, context: Context, journal: &mut Journal) -> Option<ContextId> {
        ((self.context_count as usize) < MOST_CONTEXTS).then(|| {
            journal.note(Note::Context(context));
            self.context_count += 1;
            self.context_count
        })
    }

    #[inline]
    fn shape(&mut self, dtype: u8, sizes: &[u64], journal: &mut Journal) -> Option<ShapeId> {
        let mut padded = [0; MOST_DIMENSIONS];
        padded.get_mut(..sizes.len())?.copy_from_slice(sizes);
        let key = (dtype, sizes.len(), padded);
        if let Some(&id) = self.shapes.get(&key) {
            return Some(id);
        }
        (self.shapes.len() < MOST_SHAPES).then(|| {
            journal.note(Note::Shape(Shape { dtype: dtype_name(dtype).into(), sizes: sizes.into() }));
            let next = self.shapes.len() as ShapeId + 1;
            *self.shapes.entry(key).or_insert(next)
        })
    }
}

/// As `grad_fn` shows it. All custom functions of Python's have one class, which says nothing.
fn class_of_node(mangled: &str) -> Option<String> {
    let symbol = cpp_demangle::Symbol::new(mangled.trim_start_matches('*')).ok()?;
    let name = symbol.demangle().ok()?;
    let class = name.trim_end_matches(['>', ' ']).rsplit([':', '<']).next()?;
    (class != "PyNode").then(|| class.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_named_by_its_class() {
        let class = |mangled| class_of_node(mangled).unwrap_or_default();
        assert_eq!(class("N5torch8autograd9generated14AddmmBackward0E"), "AddmmBackward0");
        assert_eq!(class("N5torch8autograd7CppNodeIN6vision8RoiAlignEEE"), "RoiAlign");
        assert_eq!(class("N5torch8autograd6PyNodeE"), "");
        assert_eq!(class(""), "");
    }
}
