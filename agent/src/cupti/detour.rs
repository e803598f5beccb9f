//! Diverts a function at its first instruction, so that it does not matter how or when a caller found it.
//!
//! The function cannot run while it is diverted: the replacement restores it, and then calls it.
#![allow(unsafe_code)]

use std::arch::asm;
use std::ffi::c_void;

use crate::got::page_of;

/// `jmp [rip + 2]` and two bytes of padding. The target is the next word.
const JUMP: u64 = u64::from_le_bytes([0xff, 0x25, 2, 0, 0, 0, 0xcc, 0xcc]);
/// A jump to itself, which holds a caller while the next word changes.
const WAIT: u64 = u64::from_le_bytes([0xeb, 0xfe, 0xcc, 0xcc, 0xcc, 0xcc, 0xcc, 0xcc]);

type Start = [u64; 2];

pub struct Detour {
    pub function: usize,
    /// What the jump has replaced, until it is put back.
    original: Option<Start>,
}

impl Detour {
    /// It fails if the function is too short, or the process may not write to its code.
    ///
    /// # Safety
    /// `size` bytes at `function` are a function that is never unloaded, and `replacement` has its
    /// signature. No two threads change detours at once.
    pub unsafe fn install(function: usize, size: usize, replacement: usize) -> Option<Self> {
        if size < size_of::<Start>() {
            return None;
        }
        // SAFETY: the caller promises that these bytes are the function's.
        let original = unsafe { (function as *const Start).read_unaligned() };
        let detour = Self { function, original: Some(original) };
        detour.write([JUMP, replacement as u64])?;
        Some(detour)
    }

    pub fn remove(&mut self) -> Option<()> {
        if let Some(original) = self.original {
            self.write(original)?;
            self.original = None;
        }
        Some(())
    }

    fn write(&self, [first, second]: Start) -> Option<()> {
        let page = page_of(self.function);
        let length = self.function + size_of::<Start>() - page;
        // SAFETY: the pages hold code, and stay executable for the threads that are running it.
        let protect = |extra| unsafe {
            libc::mprotect(page as *mut c_void, length, libc::PROT_READ | libc::PROT_EXEC | extra) == 0
        };
        if !protect(libc::PROT_WRITE) {
            return None;
        }
        // SAFETY: both words are writable now. The stores are single and in order, so a thread that
        // enters the function finds the old start, the wait or the new start.
        unsafe {
            asm!(
                "mov [{start}], {wait}",
                "mov [{start} + 8], {second}",
                "mov [{start}], {first}",
                start = in(reg) self.function,
                wait = in(reg) WAIT,
                second = in(reg) second,
                first = in(reg) first,
                options(nostack, preserves_flags),
            );
        }
        protect(0);
        Some(())
    }
}
