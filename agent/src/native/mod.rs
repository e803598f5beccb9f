//! Unwinds the calling thread's native stack by its libraries' `.eh_frame`, so it needs no frame pointers.
#![allow(unsafe_code)]

mod libraries;

use std::arch::asm;
use std::cell::RefCell;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64};
use framehop::{FrameAddress, Unwinder};
pub use libraries::{Libraries, Loaded, find_interpreter};

const MAX_DEPTH: usize = 1024;

/// A frame with this address ends a walk that failed.
pub const STOPPED: usize = 0;

#[derive(Clone, Copy)]
pub struct NativeFrame {
    /// Within the instruction that made the call.
    pub address: usize,
    /// The frame's variables lie at or above this.
    pub stack_pointer: usize,
}

struct Walker {
    stack: Range<usize>,
    libraries: Arc<Libraries>,
    cache: CacheX86_64,
    frames: Vec<NativeFrame>,
}

thread_local!(static WALKER: RefCell<Option<Walker>> = const { RefCell::new(None) });

/// Passes this thread's frames to `read`, innermost first.
#[inline]
pub fn with_frames<T>(read: impl FnOnce(&[NativeFrame], &Libraries) -> T) -> Option<T> {
    let walk = |walker: &RefCell<Option<Walker>>| {
        let (mut walker, generation) = (walker.try_borrow_mut().ok()?, libraries::generation());
        let walker = walker.get_or_insert_with(|| Walker {
            stack: stack_of_thread(),
            libraries: Libraries::of(generation),
            cache: CacheX86_64::new(),
            frames: Vec::new(),
        });
        if walker.libraries.generation != generation {
            walker.libraries = Libraries::of(generation);
        }
        walker.walk();
        Some(read(&walker.frames, &walker.libraries))
    };
    WALKER.try_with(walk).ok()?
}

fn stack_of_thread() -> Range<usize> {
    let (mut start, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only if they were filled.
    unsafe {
        let mut attributes = mem::zeroed();
        if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0 {
            libc::pthread_attr_getstack(&attributes, &mut start, &mut size);
            libc::pthread_attr_destroy(&mut attributes);
        }
    }
    start as usize..start as usize + size
}

impl Walker {
    #[inline(never)]
    fn walk(&mut self) {
        let (here, stack_pointer, frame_pointer): (u64, u64, u64);
        // SAFETY: it only reads registers.
        unsafe {
            asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", out("rax") here, out("rcx") stack_pointer, out("rdx") frame_pointer, options(nomem, nostack, preserves_flags));
        }
        self.frames.clear();
        // On a stack of the program's own making, such as a fiber's, the bounds are unknown.
        if !self.stack.contains(&(stack_pointer as usize)) {
            return self.frames.push(NativeFrame { address: STOPPED, stack_pointer: 0 });
        }
        let readable = stack_pointer..self.stack.end as u64 - 7;
        // SAFETY: the thread's stack is mapped from its pointer up.
        let mut read = |address: u64| {
            if readable.contains(&address) {
                Ok(unsafe { (address as *const u64).read_unaligned() })
            } else {
                Err(())
            }
        };
        let mut registers = UnwindRegsX86_64::new(here, stack_pointer, frame_pointer);
        let mut address = FrameAddress::from_instruction_pointer(here);
        while self.frames.len() < MAX_DEPTH {
            let stack_pointer = registers.sp() as usize;
            let caller =
                self.libraries.unwinder.unwind_frame(address, &mut registers, &mut self.cache, &mut read);
            let Ok(caller) = caller else {
                return self.frames.push(NativeFrame { address: STOPPED, stack_pointer });
            };
            let Some(next) = caller.and_then(FrameAddress::from_return_address) else { return };
            self.frames.push(NativeFrame {
                address: next.address_for_lookup() as usize,
                stack_pointer: registers.sp() as usize,
            });
            address = next;
        }
    }
}
