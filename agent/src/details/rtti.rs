//! Reads the type information that the C++ ABI keeps beside a vtable.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};

pub const WORD: usize = size_of::<usize>();
/// A vtable's symbol starts with an offset and its type, and the functions follow.
pub const VTABLE_HEADER_WORDS: usize = 2;

/// # Safety
/// A live, aligned word is at `address`.
#[inline]
pub unsafe fn word_at(address: usize) -> usize {
    // SAFETY: the caller promises it.
    unsafe { (address as *const usize).read() }
}

/// The mangled name of a class. It is empty for one that was built without type information.
///
/// # Safety
/// `vtable` is what an object's first word points to, in a library that stays loaded.
pub unsafe fn class_name(vtable: usize) -> &'static CStr {
    // SAFETY: the word before the functions is null or the class's `type_info`.
    unsafe { type_name(word_at(vtable - WORD)) }
}

/// # Safety
/// `type_info` is null, or a `std::type_info` in a library that stays loaded.
pub unsafe fn type_name(type_info: usize) -> &'static CStr {
    // SAFETY: its name follows its vtable.
    if type_info == 0 { c"" } else { unsafe { CStr::from_ptr(word_at(type_info + WORD) as *const c_char) } }
}

/// The name of the first base of a class that has one.
///
/// # Safety
/// As for [`type_name`], and it is not null.
pub unsafe fn base_name(type_info: usize) -> &'static CStr {
    // SAFETY: a `type_info` is itself an object, whose class says how it lists its bases.
    unsafe {
        match class_name(word_at(type_info)).to_bytes() {
            b"N10__cxxabiv120__si_class_type_infoE" => type_name(word_at(type_info + 2 * WORD)),
            b"N10__cxxabiv121__vmi_class_type_infoE" => type_name(word_at(type_info + 3 * WORD)),
            _ => c"",
        }
    }
}
