//! Lends the stack of a `backward()` call to the autograd threads that work for it.
//!
//! The engine's `run_backward` method is replaced where CPython keeps its C function, so Python code,
//! tracebacks and `torch.compile` see no change.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use gpuleak_format::wire::{Key, NO_KEY};

use crate::channel::{Channel, guarded};
use crate::loader::Library;
use crate::stacks;

const GRAPH_TASK_ID: &CStr = c"_ZN5torch8autograd25get_current_graph_task_idEv";
const PY_TP_METHODS: c_int = 64;
const METH_VARARGS_AND_KEYWORDS: c_int = 3;
const SEVERAL: Key = u64::MAX;

/// It may unwind: CPython ends a daemon thread with `pthread_exit`.
type Method = unsafe extern "C-unwind" fn(usize, usize, usize) -> usize;

#[repr(C)]
struct MethodDefinition {
    name: *const c_char,
    function: Option<Method>,
    flags: c_int,
    doc: *const c_char,
}

static REAL: OnceLock<Method> = OnceLock::new();
static GRAPH_TASK: OnceLock<extern "C" fn() -> c_int> = OnceLock::new();

// The calls in progress. These two change only under the GIL; other threads read `PUBLISHED`.
static CALLS: AtomicU64 = AtomicU64::new(0);
static KEYS_XORED: AtomicU64 = AtomicU64::new(0);
static PUBLISHED: AtomicU64 = AtomicU64::new(NO_KEY);
static CALLS_BEGUN: AtomicU64 = AtomicU64::new(0);

thread_local!(static IS_CALLER: Cell<bool> = const { Cell::new(false) });

pub enum Caller {
    None,
    Known(Key),
    Several,
}

/// The `backward()` call that this thread works for, unless it made the call itself.
#[inline]
pub fn caller() -> Caller {
    match PUBLISHED.load(Acquire) {
        NO_KEY => Caller::None,
        _ if IS_CALLER.get() || !in_graph_task() => Caller::None,
        SEVERAL => Caller::Several,
        key => Caller::Known(key),
    }
}

/// After a fork, the threads that made the calls are gone.
pub fn forget() {
    [&CALLS, &KEYS_XORED, &PUBLISHED].iter().for_each(|word| word.store(0, Relaxed));
}

/// # Safety
/// `engine_type` is the address of the autograd engine's Python type, and this thread holds the GIL.
pub unsafe fn hook(engine_type: usize) -> Option<()> {
    // SAFETY: the signatures are PyTorch's and CPython's. The slot is null, or a writable array that ends
    // with a null name, and the flags confirm the method's signature.
    unsafe {
        GRAPH_TASK.set(Library::loaded(c"libtorch_cpu.so")?.function(GRAPH_TASK_ID)?).ok()?;
        let get_slot: extern "C" fn(usize, c_int) -> *mut MethodDefinition =
            Library::GLOBAL.function(c"PyType_GetSlot")?;
        let clear_error: extern "C" fn() = Library::GLOBAL.function(c"PyErr_Clear")?;
        let mut methods = get_slot(engine_type, PY_TP_METHODS);
        // CPython 3.9 refuses a static type, with an exception.
        clear_error();
        while let Some(method) = methods.as_mut().filter(|method| !method.name.is_null()) {
            if CStr::from_ptr(method.name) == c"run_backward" && method.flags == METH_VARARGS_AND_KEYWORDS {
                REAL.set(method.function?).ok()?;
                method.function = Some(run_backward);
                return Some(());
            }
            methods = methods.add(1);
        }
    }
    None
}

pub fn is_running() -> bool {
    CALLS.load(Relaxed) != 0
}

pub fn calls_begun() -> u64 {
    CALLS_BEGUN.load(Relaxed)
}

pub fn in_graph_task() -> bool {
    GRAPH_TASK.get().is_some_and(|id| id() != -1)
}

unsafe extern "C-unwind" fn run_backward(engine: usize, arguments: usize, keywords: usize) -> usize {
    // A call from within backward, as checkpointing makes, belongs to the outer one.
    let is_outermost = || !IS_CALLER.get() && !in_graph_task();
    // A call that begins before CUDA starts has no channel for its stack, but it may outlast that start.
    let key = guarded(|| is_outermost().then(|| Channel::current().map_or(NO_KEY, stacks::current)));
    if let Some(key) = key {
        CALLS_BEGUN.fetch_add(1, Relaxed);
        publish(key, true);
    }
    // SAFETY: `REAL` was set before this function was installed, and gets the arguments meant for it.
    let result = unsafe { REAL.get().unwrap_unchecked()(engine, arguments, keywords) };
    if let Some(key) = key {
        publish(key, false);
    }
    result
}

fn publish(key: Key, entering: bool) {
    IS_CALLER.set(entering);
    let counted = |calls: u64| calls.saturating_add_signed(if entering { 1 } else { -1 });
    // In one step, for an interpreter without a GIL. It has no stacks, so all its keys are `NO_KEY`.
    let calls = CALLS.fetch_update(Relaxed, Relaxed, |calls| Some(counted(calls))).map_or(0, counted);
    let keys = if calls == 0 { NO_KEY } else { KEYS_XORED.load(Relaxed) ^ key };
    KEYS_XORED.store(keys, Relaxed);
    PUBLISHED.store(if calls > 1 { SEVERAL } else { keys }, Release);
}
