//! The `nn.Module`s that this thread is calling, as its frames show them.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::marker::PhantomData;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use gpuleak_abi::cpython::layout::{OBJECT_TYPE, TYPE_NAME};

use super::frames::field;
use super::object::{Lasting, Object};

/// The code of `Module.__call__`, whose first variable is the module. No frame has the first value.
static CALL_CODE: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Running frames keep them alive during `'a`.
#[derive(Clone, Copy)]
pub struct RunningModules<'a> {
    innermost: usize,
    caller: usize,
    frames: PhantomData<&'a ()>,
}

/// `code`'s first parameter must be in no cell, and never be assigned.
pub fn watch_calls_of(code: Object) {
    // It must outlive a job that replaces the method, or another code object could get its address.
    let _kept = Lasting::new(code);
    CALL_CODE.store(code.address(), Relaxed);
    // Stacks that were remembered before now have no modules.
    super::lifetimes::change_all_fingerprints();
}

#[inline]
pub(super) fn call_code() -> usize {
    CALL_CODE.load(Relaxed)
}

impl RunningModules<'_> {
    /// Of the innermost and its caller.
    pub const MOST: u64 = 2;

    /// # Safety
    /// Each is 0, or an object that a running frame of this thread has.
    #[inline]
    pub(super) unsafe fn new(innermost: usize, caller: usize) -> Self {
        Self { innermost, caller, frames: PhantomData }
    }

    pub fn count(self) -> u64 {
        u64::from(self.innermost != 0) + u64::from(self.caller != 0)
    }

    /// Its address, and its class's.
    #[inline]
    pub fn innermost(self) -> Option<(usize, usize)> {
        // SAFETY: it is a live object.
        (self.innermost != 0).then(|| (self.innermost, unsafe { field(self.innermost, OBJECT_TYPE) }))
    }

    /// 0 for none.
    #[inline]
    pub fn caller(self) -> usize {
        self.caller
    }

    /// Of the innermost.
    pub fn class_name(self) -> String {
        // SAFETY: the object keeps its class alive, whose name is a C string.
        let name = self.innermost().map(|(_, class)| unsafe { CStr::from_ptr(field(class, TYPE_NAME)) });
        name.unwrap_or_default().to_string_lossy().rsplit('.').next().unwrap_or_default().into()
    }
}
