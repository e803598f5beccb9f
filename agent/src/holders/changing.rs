//! Knows which tensors are losing their gradient or their graph, which must not be read meanwhile.
//!
//! `x.grad = None` and `x.detach_()` destroy the object before they clear the pointer to it. In between they let go
//! of the GIL and run finalizers, so a scan can come. Both are replaced where CPython keeps their C functions.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::sync::{Mutex, OnceLock};

use gpuleak_abi::cpython::layout::DESCRIPTOR_MEMBER;

use crate::python::Object;

const METH_NOARGS: c_int = 4;

// They may unwind: CPython ends a daemon thread with `pthread_exit`.
type Setter = unsafe extern "C-unwind" fn(usize, usize, usize) -> c_int;
type Method = unsafe extern "C-unwind" fn(usize, usize) -> usize;

#[repr(C)]
#[derive(Clone, Copy)]
struct PyGetSetDef {
    name: usize,
    get: usize,
    set: Option<Setter>,
    doc: usize,
    closure: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct PyMethodDef {
    name: usize,
    function: Option<Method>,
    flags: c_int,
    doc: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Gradient,
    Graph,
}

static REAL_SET_GRAD: OnceLock<Setter> = OnceLock::new();
static REAL_DETACH: OnceLock<Method> = OnceLock::new();
/// Only a thread with the GIL locks it.
static CHANGES: Mutex<Vec<(usize, Part)>> = Mutex::new(Vec::new());

/// A second call does nothing.
pub fn watch(tensor_class: Object) {
    // SAFETY: each kind of descriptor is given its own kind of definition, and the flags confirm the signature.
    unsafe {
        redefine(tensor_class, c"grad", "getset_descriptor", |real: PyGetSetDef| {
            REAL_SET_GRAD.set(real.set?).ok()?;
            Some(PyGetSetDef { set: Some(set_grad), ..real })
        });
        redefine(tensor_class, c"detach_", "method_descriptor", |real: PyMethodDef| {
            REAL_DETACH.set(real.function.filter(|_| real.flags == METH_NOARGS)?).ok()?;
            Some(PyMethodDef { function: Some(detach), ..real })
        });
    }
}

/// # Safety
/// A descriptor of that `kind` points to a `T`.
unsafe fn redefine<T: Copy>(
    class: Object,
    name: &CStr,
    kind: &str,
    edit: impl Fn(T) -> Option<T>,
) -> Option<()> {
    let descriptor = class.class_dict()?.entry(name).filter(|found| found.class_name() == kind)?;
    let definition = (descriptor.address() + DESCRIPTOR_MEMBER) as *mut *const T;
    // SAFETY: the caller promises the type, `Object` proves the GIL, and the copy is never freed.
    unsafe { *definition = Box::leak(Box::new(edit(**definition)?)) };
    Some(())
}

pub fn is_settled(tensor: Object, part: Part) -> bool {
    CHANGES.try_lock().is_ok_and(|changes| !changes.contains(&(tensor.address(), part)))
}

fn during<T>(change: (usize, Part), call: impl FnOnce() -> T) -> T {
    if let Ok(mut changes) = CHANGES.try_lock() {
        changes.push(change);
    }
    let result = call();
    if let Ok(mut changes) = CHANGES.try_lock()
        && let Some(index) = changes.iter().position(|&known| known == change)
    {
        changes.swap_remove(index);
    }
    result
}

unsafe extern "C-unwind" fn set_grad(tensor: usize, gradient: usize, closure: usize) -> c_int {
    // SAFETY: the real one was noted before this was installed, and gets the arguments meant for it.
    let call = || unsafe { REAL_SET_GRAD.get().unwrap_unchecked()(tensor, gradient, closure) };
    during((tensor, Part::Gradient), call)
}

unsafe extern "C-unwind" fn detach(tensor: usize, unused: usize) -> usize {
    // SAFETY: as in `set_grad`.
    during((tensor, Part::Graph), || unsafe { REAL_DETACH.get().unwrap_unchecked()(tensor, unused) })
}
