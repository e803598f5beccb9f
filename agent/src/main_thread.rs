//! Shortcuts for the main thread, which runs most operators. A library that is loaded late pays a call for each
//! thread-local variable.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::thread::LocalKey;

use crate::threads;

/// No other thread ever gets the main one's, even after that has ended, or in a forked child.
static THREAD_POINTER: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the x86-64 ABI keeps each thread's own address there.
    unsafe {
        std::arch::asm!("mov {}, fs:[0]", out(reg) pointer, options(nostack, preserves_flags, readonly, pure))
    };
    pointer
}

/// It does nothing on any other thread, and the shortcuts are then not taken.
pub fn note() {
    if threads::own_id() as u32 == std::process::id() {
        let _ = THREAD_POINTER.compare_exchange(0, thread_pointer(), Relaxed, Relaxed);
    }
}

#[inline(always)]
pub fn is_current() -> bool {
    thread_pointer() == THREAD_POINTER.load(Relaxed)
}

/// A thread-local variable that has no destructor.
pub struct PerThread<T: 'static> {
    key: &'static LocalKey<T>,
    of_main: AtomicPtr<T>,
}

impl<T> PerThread<T> {
    pub const fn new(key: &'static LocalKey<T>) -> Self {
        const { assert!(!std::mem::needs_drop::<T>()) };
        Self { key, of_main: AtomicPtr::new(ptr::null_mut()) }
    }

    /// `T` is not `Sync`, which keeps the reference on its thread.
    #[inline(always)]
    pub fn get(&self) -> &'static T {
        let known = if is_current() { self.of_main.load(Relaxed) } else { ptr::null_mut() };
        // SAFETY: it is this thread's variable, which lives as long as the thread.
        unsafe { &*if known.is_null() { self.look_up() } else { known } }
    }

    #[inline(never)]
    fn look_up(&self) -> *mut T {
        let variable = self.key.with(ptr::from_ref).cast_mut();
        if is_current() {
            self.of_main.store(variable, Relaxed);
        }
        variable
    }
}
