//! Names the modules of a job's models, and lists their weights, gradients and optimizer state.
//!
//! It reads objects as a scan does, but follows only what PyTorch itself keeps in a module or an optimizer.

mod module_tree;
mod optimizers;
mod seeds;

use std::time::Duration;

use gpuleak_format::Member;
use gpuleak_format::census::{Census, Lacking, ListedTensor, TensorOwner};
use gpuleak_format::clock::thread_time;
use gpuleak_libraries::training::{GRADIENT_ATTRIBUTES, WEIGHT_ATTRIBUTES};
use rustc_hash::{FxHashMap, FxHashSet};

use super::access::Access;
use super::kinds::{Kind, Kinds};
use super::tensors::{Memory, Tensors};
use super::torch_calls::GilKept;
use crate::python::{Arena, Getter, Heap, Object, Paused};

/// Of modules, and of tensors, so that the message takes a fraction of the ring.
const MOST_ENTRIES: usize = 40_000;
const LONGEST_CENSUS: Duration = Duration::from_millis(60);
/// What it gets after a scan that has used up the time of both.
const SHORTEST_CENSUS: Duration = Duration::from_millis(10);
/// Reading a thread's clock is a system call.
const CHECKS_PER_READING: u32 = 256;
/// A `DTensor` can wrap a quantized tensor, which wraps plain ones.
const DEEPEST_WRAPPER: usize = 3;

pub struct Lister<'a, 'b> {
    kinds: &'b mut Kinds<'a>,
    tensors: &'b Tensors<'a>,
    arena: &'a Arena,
    access: Access,
    deadline: Duration,
    checks: u32,
    is_late: bool,
    /// The tensors that have been listed. One that two modules share is the first one's, as in `named_parameters()`.
    seen: FxHashSet<usize>,
    /// By the address of a weight's object.
    lacking: FxHashMap<usize, Lacking>,
    census: Census,
}

/// One with no scan around it.
pub fn take<'k>(scan_inputs: Object<'k>, access: Access, optimizer: Option<Object<'k>>) -> Option<Census> {
    let _paused = Paused::new(Heap::find(scan_inputs.entry(c"gc")?)?)?;
    let _gil_kept = GilKept::new();
    let arena = Arena::new(scan_inputs.gil());
    let mut kinds = Kinds::new(scan_inputs)?;
    let tensors = Tensors::new(scan_inputs)?;
    Lister::new(&mut kinds, &tensors, &arena, access, LONGEST_CENSUS).list(scan_inputs, optimizer, false)
}

impl<'a, 'b> Lister<'a, 'b> {
    pub fn new(
        kinds: &'b mut Kinds<'a>,
        tensors: &'b Tensors<'a>,
        arena: &'a Arena,
        access: Access,
        time_left: Duration,
    ) -> Self {
        let deadline = thread_time() + time_left.clamp(SHORTEST_CENSUS, LONGEST_CENSUS);
        Self {
            kinds,
            tensors,
            arena,
            access,
            deadline,
            checks: 0,
            is_late: false,
            seen: Default::default(),
            lacking: Default::default(),
            census: Census::default(),
        }
    }

    /// It starts from the running frames, and from `others`.
    pub fn list(
        mut self,
        scan_inputs: Object<'a>,
        others: impl IntoIterator<Item = Object<'a>>,
        has_failed: bool,
    ) -> Option<Census> {
        let mut seeds = self.seeds_in_frames(scan_inputs)?;
        seeds.extend(others);
        let modules =
            Vec::from_iter(seeds.iter().copied().filter(|&seed| self.kinds.of(seed).is_nn_module()));
        self.list_modules(&modules);
        self.list_optimizers(&seeds, has_failed);
        // A sum over some of the weights would pass for the whole.
        if !self.is_full() {
            self.census.lacking.extend(self.lacking.into_values());
        }
        Some(self.census)
    }

    fn is_full(&mut self) -> bool {
        self.checks = self.checks.wrapping_add(1);
        self.is_late |= self.checks.is_multiple_of(CHECKS_PER_READING) && thread_time() > self.deadline;
        self.is_late || self.census.tensors.len().max(self.census.modules.len()) >= MOST_ENTRIES
    }

    /// The storages that lie behind it: its own, or those of the tensors that it wraps, with the bytes of each.
    fn storages(&mut self, tensor: Object<'a>, depth: usize) -> Vec<(u64, u64)> {
        match self.kinds.of(tensor) {
            Kind::Tensor | Kind::Parameter => match self.tensors.memory(tensor) {
                Memory::Cuda(address) => vec![(address, self.tensors.bytes(tensor))],
                _ => Vec::new(),
            },
            Kind::WrapperTensor if depth < DEEPEST_WRAPPER => {
                attributes_of(tensor).into_iter().flat_map(|inner| self.storages(inner, depth + 1)).collect()
            }
            _ => Vec::new(),
        }
    }

    fn list_tensor(&mut self, tensor: Object<'a>, member: Member, owner: TensorOwner) {
        if !self.is_full() {
            let storages = self.storages(tensor, 0);
            let listed =
                storages.into_iter().map(|(address, bytes)| ListedTensor { address, bytes, member, owner });
            self.census.tensors.extend(listed);
        }
    }

    /// With its gradient, and what libraries hang on it.
    fn list_weight(&mut self, weight: Object<'a>, member: Member, owner: TensorOwner) {
        if !self.is_tensor(weight) || self.is_full() || !self.seen.insert(weight.address()) {
            return;
        }
        self.list_tensor(weight, member, owner);
        if let Some(gradient) = self.gradient(weight) {
            self.list_tensor(gradient, Member::Gradient, owner);
        }
        let Some(namespace) = weight.namespace() else { return };
        for (names, member) in [(&WEIGHT_ATTRIBUTES[..], member), (&GRADIENT_ATTRIBUTES, Member::Gradient)] {
            for tensor in names.iter().filter_map(|name| namespace.entry(name)) {
                self.list_tensor(tensor, member, owner);
            }
        }
    }

    fn gradient(&self, weight: Object<'a>) -> Option<Object<'a>> {
        self.tensors.gradient(weight, self.access).map(|gradient| self.arena.keep(gradient))
    }

    fn is_tensor(&mut self, object: Object<'a>) -> bool {
        matches!(self.kinds.of(object), Kind::Tensor | Kind::Parameter | Kind::WrapperTensor)
    }
}

/// The values in its `__dict__` and its slots.
fn attributes_of(object: Object<'_>) -> Vec<Object<'_>> {
    let in_dict = object.namespace().into_iter().flat_map(Object::entries).map(|(_, value)| value);
    let classes = object.class().lineage().filter_map(Object::class_dict);
    let with_slots = classes.filter(|class| class.entry(c"__slots__").is_some());
    let slots = with_slots.flat_map(Object::entries).filter_map(|(_, descriptor)| Getter::slot(descriptor));
    in_dict.chain(slots.filter_map(|slot| slot.peek(object))).collect()
}

/// The entries of a dict that is one of its attributes.
fn entries_of<'a>(
    object: Object<'a>,
    name: &std::ffi::CStr,
) -> impl Iterator<Item = (Object<'a>, Object<'a>)> + use<'a> {
    let dict = object.namespace().and_then(|namespace| namespace.entry(name)).filter(|dict| dict.is_dict());
    dict.into_iter().flat_map(Object::entries)
}
