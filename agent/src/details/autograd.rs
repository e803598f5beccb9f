//! Knows the autograd node that a thread runs, and the module whose forward made that node.
//!
//! An operator makes its node before it allocates its result. So at an allocation, the thread's latest node belongs to
//! the running module, and its number finds that module again in backward.
#![allow(unsafe_code)]

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpuleak_abi::torch::{
    IS_GRAD_ENABLED, NEXT_NODE_NUMBER, NODE_THREAD_DISTANCE, NODE_TYPE, RUN_NODE, THREAD_NUMBER,
};
use gpuleak_format::wire::{Key, NO_KEY, Record};

use super::rtti::{self, word_at};
use super::state::{self, State};
use crate::channel::Channel;
use crate::got::Image;
use crate::hash::stir;
use crate::loader::Library;
use crate::{backward, stacks};

type RunNode = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize);

const NODE_SEED: Key = 0x6a09_e667_f3bc_c909;
/// So that two threads' nodes fall far apart in the table.
const THREAD_SPACING: u64 = 0x3779;

struct Autograd {
    run_node: RunNode,
    is_grad_enabled: extern "C" fn() -> bool,
    next_node_number: extern "C" fn() -> u64,
    thread_number: extern "C" fn() -> u64,
    /// Where a node keeps its number, if its base class is a known one.
    number_offset: Option<usize>,
}

static REAL: OnceLock<Autograd> = OnceLock::new();
/// The modules of the latest nodes, each after its XOR with the node's name, so that a torn or older entry matches nothing.
static MAKERS: [[AtomicU64; 2]; 1 << 16] = [const { [const { AtomicU64::new(NO_KEY) }; 2] }; 1 << 16];

pub fn watch() -> Option<()> {
    // SAFETY: PyTorch is never unloaded, the names spell these signatures, and the replacement has its original's.
    unsafe {
        let image = Image::find("libtorch_cpu.")?;
        let library = Library::loaded(image.path)?;
        let base = library.address(NODE_TYPE).map(|type_info| rtti::base_name(type_info).to_bytes());
        let number_offset = match base {
            Some(name) if name.starts_with(b"St23enable_shared_from_this") => Some(24),
            Some(b"N3c1020intrusive_ptr_targetE") => Some(16),
            _ => None,
        };
        let autograd = Autograd {
            run_node: library.function(RUN_NODE)?,
            is_grad_enabled: library.function(IS_GRAD_ENABLED)?,
            next_node_number: library.function(NEXT_NODE_NUMBER)?,
            thread_number: library.function(THREAD_NUMBER)?,
            number_offset,
        };
        REAL.set(autograd).ok()?;
        image.redirect(RUN_NODE, run_node as RunNode as usize).then_some(())
    }
}

#[inline]
pub fn is_grad_enabled() -> bool {
    REAL.get().is_none_or(|autograd| (autograd.is_grad_enabled)())
}

/// A node's entry, and its name.
#[inline]
fn entry(thread: u64, number: u64) -> (&'static [AtomicU64; 2], u64) {
    let index = number.wrapping_add(thread.wrapping_mul(THREAD_SPACING)) as usize % MAKERS.len();
    (&MAKERS[index], stir(stir(NODE_SEED, thread), number))
}

/// Returns whether the thread has made a node since its last allocation. If so, that is `module`'s.
#[inline(always)]
pub fn note_new_node(state: &State, module: Key) -> bool {
    let Some(autograd) = REAL.get() else { return false };
    let next = (autograd.next_node_number)();
    let is_new = state.next_node_number.replace(next) != next;
    if is_new && module != NO_KEY {
        let ([seal, key], name) = entry((autograd.thread_number)(), next.wrapping_sub(1));
        key.store(module, Relaxed);
        seal.store(module ^ name, Relaxed);
    }
    is_new
}

/// The keys of the node's class and of its module.
#[inline(always)]
pub fn running_node(channel: Channel, state: &State) -> (Key, Key) {
    match state.node.get() {
        (0, _) => (NO_KEY, NO_KEY),
        (vtable, module) => name_node(channel, vtable, module),
    }
}

fn name_node(channel: Channel, vtable: usize, module: Key) -> (Key, Key) {
    if !backward::in_graph_task() {
        return (NO_KEY, NO_KEY);
    }
    let key = stir(NODE_SEED, vtable as u64);
    // SAFETY: it is the vtable of a node that has run, and Python never unloads an extension.
    let record = || Record::Node { key, class: unsafe { rtti::class_name(vtable) }.to_string_lossy() };
    (stacks::send_once(channel, key, record).unwrap_or(NO_KEY), module)
}

unsafe extern "C-unwind" fn run_node(engine: usize, task: usize, node: usize, inputs: usize, queue: usize) {
    // SAFETY: `REAL` was set first. The engine keeps the node alive, and the node is larger than these offsets.
    unsafe {
        let autograd = REAL.get().unwrap_unchecked();
        let module = autograd.number_offset.and_then(|offset| {
            let thread = word_at(node + offset + NODE_THREAD_DISTANCE) as u64;
            let ([seal, key], name) = entry(thread, word_at(node + offset) as u64);
            Some(key.load(Relaxed)).filter(|key| seal.load(Relaxed) ^ key == name)
        });
        state::get().node.set((word_at(node), module.unwrap_or(NO_KEY)));
        (autograd.run_node)(engine, task, node, inputs, queue)
    }
}
