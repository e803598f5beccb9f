//! The functions of CPython's that objects are read with.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};

use crate::loader::Library;

macro_rules! api {
    ($($name:ident($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        #[allow(non_snake_case)]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
            /// From 3.12 on, which keeps the dicts of built-in types elsewhere.
            pub type_dict: Option<unsafe extern "C" fn(usize) -> usize>,
            pub module_type: usize,
            pub none: usize,
            pub truth: usize,
        }

        impl Api {
            pub fn find() -> Option<Self> {
                let python = Library::GLOBAL;
                let name = |text: &'static str| CStr::from_bytes_with_nul(text.as_bytes()).ok();
                // SAFETY: the signatures are CPython's, with an address for each pointer.
                unsafe {
                    Some(Self {
                        $($name: python.function(name(concat!(stringify!($name), "\0"))?)?,)*
                        type_dict: python.function(c"PyType_GetDict"),
                        module_type: python.address(c"PyModule_Type")?,
                        none: python.address(c"_Py_NoneStruct")?,
                        truth: python.address(c"_Py_TrueStruct")?,
                    })
                }
            }
        }
    };
}

api! {
    Py_IncRef(usize);
    Py_DecRef(usize);
    PyErr_Clear();
    PyBytes_AsString(usize) -> *const u8;
    PyBytes_Size(usize) -> usize;
    PyDict_GetItemString(usize, *const c_char) -> usize;
    PyDict_Next(usize, &mut isize, &mut usize, &mut usize) -> c_int;
    PyFunction_GetCode(usize) -> usize;
    PyFunction_GetDefaults(usize) -> usize;
    PyFunction_GetKwDefaults(usize) -> usize;
    PyList_GetItem(usize, isize) -> usize;
    PyList_New(isize) -> usize;
    PyList_Size(usize) -> isize;
    PyObject_IsTrue(usize) -> c_int;
    PyLong_AsLongLong(usize) -> i64;
    PyModule_GetDict(usize) -> usize;
    PyObject_GenericGetDict(usize, usize) -> usize;
    PyObject_IS_GC(usize) -> c_int;
    PyObject_VectorcallDict(usize, *const usize, usize, usize) -> usize;
    PyTuple_GetItem(usize, isize) -> usize;
    PyTuple_Size(usize) -> isize;
    PyUnicode_AsUTF8AndSize(usize, &mut isize) -> *const u8;
}
