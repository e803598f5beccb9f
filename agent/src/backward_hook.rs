//! Notes the start and the end of each `backward()` call.
//!
//! The engine's `run_backward` method is replaced where CPython keeps its C function, so Python code,
//! tracebacks and `torch.compile` see no change.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

use gpuleak_format::wire::NO_KEY;

use crate::channel::{Channel, guarded};
use crate::details::state;
use crate::loader::Library;
use crate::{backward, stacks};

const GRAPH_TASK_ID: &CStr = c"_ZN5torch8autograd25get_current_graph_task_idEv";
const PY_TP_METHODS: c_int = 64;
const METH_VARARGS_AND_KEYWORDS: c_int = 3;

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

/// # Safety
/// `engine_type` is the address of the autograd engine's Python type, and this thread holds the GIL.
pub unsafe fn hook(engine_type: usize) -> Option<()> {
    // SAFETY: the signatures are PyTorch's and CPython's. The slot is null, or a writable array that ends
    // with a null name, and the flags confirm the method's signature.
    unsafe {
        backward::learn_graph_task(Library::loaded(c"libtorch_cpu.so")?.function(GRAPH_TASK_ID)?)?;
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

unsafe extern "C-unwind" fn run_backward(engine: usize, arguments: usize, keywords: usize) -> usize {
    // A call that begins before CUDA starts has no channel for its stack, but it may outlast that start.
    let key =
        guarded(|| backward::is_outermost().then(|| Channel::current().map_or(NO_KEY, stacks::current)));
    if let Some(key) = key {
        backward::begin(key);
    }
    // A node can run a backward of its own, as a reentrant checkpoint does, and goes on afterwards.
    let outer_node = state::get().node.get();
    // SAFETY: `REAL` was set before this function was installed, and gets the arguments meant for it.
    let result = unsafe { REAL.get().unwrap_unchecked()(engine, arguments, keywords) };
    state::get().node.set(outer_node);
    if let Some(key) = key {
        backward::end(key);
    }
    result
}
