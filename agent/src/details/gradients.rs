//! Says which block becomes a weight's `.grad`, at the moment when it does.
//!
//! `AccumulateGrad` either takes the incoming gradient or copies it. Another thread may replace the `.grad` afterwards,
//! so the new one is never followed: only whether there is one yet is read.
#![allow(unsafe_code)]

use std::sync::OnceLock;

use gpuleak_abi::torch::{ACCUMULATE, ACCUMULATE_VTABLE, MUTABLE_GRAD, UNDEFINED_TENSOR, after_counts};
use gpuleak_format::wire::Record;

use super::rtti::{WORD, word_at};
use super::state::{self, Accumulation, State};
use crate::channel::{Channel, guarded};
use crate::got::Image;
use crate::loader::{Library, size_of_symbol};

/// It gets the place for its result, the node, and a vector of tensors: the addresses of its start and its end.
type Accumulate = unsafe extern "C-unwind" fn(usize, usize, &[usize; 2]) -> usize;
type MutableGrad = unsafe extern "C-unwind" fn(usize) -> usize;

struct Real {
    accumulate: Accumulate,
    mutable_grad: MutableGrad,
    undefined: usize,
}

static REAL: OnceLock<Real> = OnceLock::new();

pub fn watch() -> Option<()> {
    // SAFETY: PyTorch is never unloaded, and the names spell these signatures. The slot lies within the vtable's
    // symbol, and is the one that holds the original.
    unsafe {
        let image = Image::find("libtorch_cpu.")?;
        let library = Library::loaded(image.path)?;
        let real = Real {
            accumulate: library.function(ACCUMULATE)?,
            mutable_grad: library.function(MUTABLE_GRAD)?,
            undefined: library.address(UNDEFINED_TENSOR)?,
        };
        let vtable = library.address(ACCUMULATE_VTABLE)?;
        let mut slots = (vtable..vtable + size_of_symbol(vtable)?).step_by(WORD);
        let slot = slots.find(|&slot| word_at(slot) == real.accumulate as usize)?;
        REAL.set(real).ok()?;
        image.redirect(MUTABLE_GRAD, mutable_grad as MutableGrad as usize).then_some(())?;
        image.replace_virtual(slot, accumulate as Accumulate as usize).then_some(())
    }
}

fn real() -> &'static Real {
    // SAFETY: it was set before any replacement was installed.
    unsafe { REAL.get().unwrap_unchecked() }
}

/// It is 0 for a tensor without a storage, such as a sparse one.
///
/// # Safety
/// `tensor` is a live `TensorImpl`.
unsafe fn storage_address(tensor: usize) -> u64 {
    // SAFETY: the caller promises it, and a tensor keeps its storage alive.
    let first_field =
        |object: usize| unsafe { Some(word_at(object + after_counts(word_at(object + WORD))?)) };
    let storage = first_field(tensor).filter(|&storage| storage != 0);
    storage.and_then(first_field).unwrap_or(0) as u64
}

fn send(channel: Channel, address: u64, weight: u64) {
    if address != 0 {
        channel.send(&Record::Gradient { address, weight });
    }
}

/// An allocation while `.grad` is still missing is the copy. A later one is a hook's, and the gradient was taken.
#[inline]
pub fn note_allocation(channel: Channel, state: &State, address: u64) {
    let Some(Accumulation { incoming, weight, slot }) =
        state.accumulation.get().filter(|found| found.slot != 0)
    else {
        return;
    };
    state.accumulation.set(None);
    // SAFETY: this thread is inside the node, which keeps the weight alive.
    let is_missing = unsafe { word_at(slot) } == real().undefined;
    send(channel, if is_missing { address } else { incoming }, weight);
}

/// The weight's slot must be forgotten also if a hook throws.
struct Accumulating;

impl Drop for Accumulating {
    fn drop(&mut self) {
        state::get().accumulation.set(None);
    }
}

unsafe extern "C-unwind" fn accumulate(result: usize, node: usize, gradients: &[usize; 2]) -> usize {
    let [start, end] = *gradients;
    // SAFETY: a tensor is a pointer to its `TensorImpl`, which the vector keeps alive.
    let incoming = if start == end { 0 } else { unsafe { storage_address(word_at(start)) } };
    let accumulation = (incoming != 0).then_some(Accumulation { incoming, weight: 0, slot: 0 });
    state::get().accumulation.set(accumulation);
    let _accumulating = Accumulating;
    // SAFETY: this is the call that PyTorch meant to make.
    let result = unsafe { (real().accumulate)(result, node, gradients) };
    if let Some(taken) = state::get().accumulation.get().filter(|found| found.slot != 0) {
        guarded(|| Channel::current().map(|channel| send(channel, taken.incoming, taken.weight)));
    }
    result
}

unsafe extern "C-unwind" fn mutable_grad(tensor: usize) -> usize {
    // SAFETY: this is the call that PyTorch meant to make.
    let slot = unsafe { (real().mutable_grad)(tensor) };
    let state = state::get();
    let Some(accumulation) = state.accumulation.get().filter(|found| found.slot == 0) else { return slot };
    // SAFETY: the caller has the tensor, in which the slot lies.
    let (is_first, weight) = unsafe { (word_at(slot) == real().undefined, storage_address(tensor)) };
    state.accumulation.set(is_first.then_some(Accumulation { weight, slot, ..accumulation }));
    slot
}
