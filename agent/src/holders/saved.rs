//! What an autograd node has saved, read without running an unpack hook.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::AcqRel;

use gpuleak_abi::torch::UNDEFINED_TENSOR;

use crate::loader::Library;
use crate::python::{Getter, Owned};

/// `THPVariable_Wrap`, by reference and by value. Either gets the address of a pointer to a `TensorImpl`.
const WRAP: [&CStr; 2] =
    [c"_Z16THPVariable_WrapRKN2at10TensorBaseE", c"_Z16THPVariable_WrapN2at10TensorBaseE"];

type Wrap = unsafe extern "C" fn(*mut usize) -> usize;

/// With hooks, `data` is whatever they packed.
pub fn tensor<'a>(saved: &Owned<'a>) -> Option<Owned<'a>> {
    let mut has_data = false;
    let data = saved.read_with(|class| Getter::of_pybind(class, c"data").inspect(|_| has_data = true));
    if has_data { data } else { from_field(saved) }
}

/// Older releases have no `data`, and their `_saved_*` run hooks and dispatch modes. So this reads the C++
/// field, which is undefined if hooks have packed the tensor or backward has freed it.
fn from_field<'a>(saved: &Owned<'a>) -> Option<Owned<'a>> {
    static SYMBOLS: OnceLock<Option<(Wrap, usize)>> = OnceLock::new();
    let (wrap, undefined) = (*SYMBOLS.get_or_init(|| {
        let library = Library::loaded(c"libtorch_python.so")?;
        // SAFETY: see `WRAP`.
        let wrap = WRAP.iter().find_map(|name| unsafe { library.function(name) });
        wrap.zip(library.address(UNDEFINED_TENSOR))
    }))?;
    let class = saved.get().class();
    if !class.class_name().starts_with("pybind11") || class.name() != "SavedTensor" {
        return None;
    }
    // SAFETY: pybind11 keeps the address of the `SavedVariable` after the object's header. That starts with
    // its tensor, whose count of references follows the vtable. The node keeps both alive.
    unsafe {
        let variable = (saved.get().address() as *const *const usize).add(2).read();
        let tensor = variable.as_ref().copied().filter(|&tensor| tensor != undefined)?;
        let references = AtomicU32::from_ptr((tensor as *mut usize).add(1).cast());
        // The argument is a reference of its own, which the call may move from.
        references.fetch_add(1, AcqRel);
        let mut argument = tensor;
        let object = wrap(&mut argument);
        if argument == tensor {
            references.fetch_sub(1, AcqRel);
        }
        saved.outliving().gil().result(object)
    }
}
