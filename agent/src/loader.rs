//! Finds functions in the libraries that the job has loaded. The agent links to none of them.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::{mem, ptr};

const RTLD_DL_SYMENT: c_int = 1;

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
        let (path, _) = describe(self.address(name)?)?;
        Some(path.to_string_lossy().into())
    }

    /// # Safety
    /// `F` is a pointer to a function with the signature of `name`.
    pub unsafe fn function<F>(self, name: &CStr) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        // SAFETY: the sizes agree, and the caller vouches for the type.
        self.address(name).map(|address| unsafe { mem::transmute_copy(&address) })
    }
}

/// Lets the libraries that are loaded from now on find the agent's exports.
pub fn make_agent_global() {
    if let Some((path, _)) = describe(make_agent_global as fn() as usize) {
        Library::open(path, libc::RTLD_NOLOAD | libc::RTLD_GLOBAL);
    }
}

/// `address` is one that a [`Library`] has given.
pub fn size_of_symbol(address: usize) -> Option<usize> {
    Some(describe(address)?.1?.st_size as usize)
}

/// The file and the exported symbol at an address, in a library that stays loaded.
fn describe(address: usize) -> Option<(&'static CStr, Option<&'static libc::Elf64_Sym>)> {
    // SAFETY: `dladdr1` fills both when it succeeds, with pointers that are null or that the loader keeps.
    unsafe {
        let mut found: libc::Dl_info = mem::zeroed();
        let mut symbol = ptr::null_mut();
        if libc::dladdr1(address as *const c_void, &mut found, &mut symbol, RTLD_DL_SYMENT) == 0 {
            return None;
        }
        Some((CStr::from_ptr(found.dli_fname.as_ref()?), symbol.cast::<libc::Elf64_Sym>().as_ref()))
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
