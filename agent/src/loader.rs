//! Finds functions in the libraries that the job has loaded. The agent links to none of them.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::mem;

/// A library that stays loaded: its handle is never closed.
#[derive(Clone, Copy)]
pub struct Library(*mut c_void);

impl Library {
    /// The program, its dependencies and whatever was preloaded.
    pub const GLOBAL: Self = Self(libc::RTLD_DEFAULT);

    pub fn loaded(name: &CStr) -> Option<Self> {
        Self::open(name, libc::RTLD_NOLOAD)
    }

    pub fn load(name: &CStr) -> Option<Self> {
        Self::open(name, libc::RTLD_LOCAL)
    }

    fn open(name: &CStr, flags: i32) -> Option<Self> {
        // SAFETY: `name` is a C string.
        non_null(unsafe { libc::dlopen(name.as_ptr(), flags | libc::RTLD_LAZY) }).map(Self)
    }

    pub fn address(self, name: &CStr) -> Option<usize> {
        // SAFETY: the handle is open, and `name` is a C string.
        non_null(unsafe { libc::dlsym(self.0, name.as_ptr()) }).map(|address| address as usize)
    }

    /// The file that defines `name`.
    pub fn path_of(self, name: &CStr) -> Option<String> {
        // SAFETY: `dladdr` fills the description when it succeeds, with a C string that the loader keeps.
        unsafe {
            let mut found: libc::Dl_info = mem::zeroed();
            (libc::dladdr(self.address(name)? as *const c_void, &mut found) != 0
                && !found.dli_fname.is_null())
            .then(|| CStr::from_ptr(found.dli_fname).to_string_lossy().into())
        }
    }

    /// # Safety
    /// `F` is a pointer to a function with the signature of `name`.
    pub unsafe fn function<F>(self, name: &CStr) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        // SAFETY: the sizes agree, and the caller vouches for the type.
        self.address(name).map(|address| unsafe { mem::transmute_copy(&address) })
    }
}

fn non_null(result: *mut c_void) -> Option<*mut c_void> {
    if result.is_null() {
        // SAFETY: it takes no argument. Reading the error keeps it from reaching the job's next `dlerror`.
        unsafe { libc::dlerror() };
        return None;
    }
    Some(result)
}
