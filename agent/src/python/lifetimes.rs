//! Tells apart code objects that have had the same address, by counting deaths at each address.
#![allow(unsafe_code)]

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use gpuleak_abi::cpython::layout::TYPE_DEALLOC;

type Dealloc = unsafe extern "C-unwind" fn(usize);

/// Addresses share counters. A neighbour's death only makes the agent describe a frame again.
static DEATHS: [AtomicU32; 1 << 14] = [const { AtomicU32::new(0) }; 1 << 14];
static ALL_DEATHS: AtomicUsize = AtomicUsize::new(0);
static REAL_DEALLOC: OnceLock<Dealloc> = OnceLock::new();

#[inline]
fn counter(code: usize) -> &'static AtomicU32 {
    &DEATHS[((code >> 4) ^ (code >> 18)) % DEATHS.len()]
}

#[inline]
pub fn generation(code: usize) -> u32 {
    counter(code).load(Relaxed)
}

/// While this stays the same, an address means one code object.
#[inline]
pub fn all_deaths() -> u64 {
    ALL_DEATHS.load(Relaxed) as u64
}

pub fn change_all_fingerprints() {
    ALL_DEATHS.fetch_add(1, Relaxed);
}

/// # Safety
/// `code_type` is the address of `PyCode_Type`.
pub unsafe fn watch(code_type: usize) {
    // SAFETY: the slot is an aligned word of a writable static, and always holds a `Dealloc`.
    let (slot, real) = unsafe {
        let slot = AtomicUsize::from_ptr((code_type + TYPE_DEALLOC) as *mut usize);
        (slot, std::mem::transmute::<usize, Dealloc>(slot.load(Acquire)))
    };
    if REAL_DEALLOC.set(real).is_ok() {
        slot.store(dealloc as Dealloc as usize, Release);
    }
}

unsafe extern "C-unwind" fn dealloc(code: usize) {
    counter(code).fetch_add(1, Relaxed);
    ALL_DEATHS.fetch_add(1, Relaxed);
    if let Some(real) = REAL_DEALLOC.get() {
        // SAFETY: this is the call that the interpreter meant to make.
        unsafe { real(code) }
    }
}
