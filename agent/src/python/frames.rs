//! Walks the calling thread's frames. They cannot change while it is in native code, and each keeps its
//! code object alive, so no GIL is needed.
#![allow(unsafe_code)]

use gpuleak_abi::cpython::Anchors;
use gpuleak_abi::cpython::layout::{FRAME_IS_ENTRY, OBJECT_TYPE, OWNED_BY_FRAME_OBJECT, OWNED_BY_GENERATOR};

use super::running_modules::{self, RunningModules};
use super::{Interpreter, lifetimes};
use crate::hash::stir;

/// From 3.14 on, the low bits of a frame's reference say what it is.
pub const TAG: usize = 3;

/// # Safety
/// A live, aligned `T` is at that offset from `object`.
#[inline]
pub unsafe fn field<T>(object: usize, offset: usize) -> T {
    // SAFETY: the caller promises it.
    unsafe { ((object + offset) as *const T).read() }
}

/// The frames that `traceback.extract_stack` would list, innermost first.
#[derive(Clone)]
pub struct Frames<'a> {
    python: &'a Interpreter,
    thread: usize,
    next: usize,
}

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    python: &'a Interpreter,
    address: usize,
    code: usize,
    /// Of the running instruction, in bytes.
    offset: usize,
}

impl<'a> Frames<'a> {
    /// # Safety
    /// `thread` is the state of a thread that runs no Python code during `'a`.
    #[inline]
    pub unsafe fn of(python: &'a Interpreter, thread: usize) -> Self {
        // SAFETY: the layout is this interpreter's, and a C frame outlives the calls below it.
        let next = unsafe {
            match (field(thread, python.layout.thread_frame), python.layout.cframe_frame) {
                (cframe @ 1.., Some(offset)) => field(cframe, offset),
                (frame, _) => frame,
            }
        };
        Self { python, thread, next }
    }

    /// A quick hash of where each frame stands. Equal fingerprints mean equal stacks, but a stack's
    /// fingerprint changes whenever any code object dies.
    #[inline(always)]
    pub fn fingerprint(&self, seed: u64) -> u64 {
        let layout = &self.python.layout;
        let mut hash = stir(seed, lifetimes::all_deaths());
        // SAFETY: as in `next`. Only the frame itself is read, never what it points to.
        unsafe {
            // Two loops, so that neither asks for the version at each frame.
            if layout.inline.is_some() {
                for frame in self.addresses() {
                    hash = stir(hash, field(frame, layout.frame_instruction));
                }
            } else {
                for frame in self.addresses() {
                    let index = field::<u32>(frame, layout.frame_instruction);
                    hash = stir(hash, stir(field(frame, layout.frame_code), index.into()));
                }
            }
        }
        hash
    }

    /// Of every frame, also one that has not started.
    #[inline(always)]
    fn addresses(&self) -> impl Iterator<Item = usize> {
        let caller = self.python.layout.frame_caller;
        let mut next = self.next;
        std::iter::from_fn(move || {
            let frame = Some(next).filter(|&frame| frame != 0)?;
            // SAFETY: as in `next`.
            next = unsafe { field(frame, caller) };
            Some(frame)
        })
    }

    /// The walk ends when it has found `most` of them.
    #[inline]
    pub fn running_modules(&self, most: u64) -> RunningModules<'a> {
        let layout = &self.python.layout;
        let call_code = running_modules::call_code();
        // SAFETY: as in `next`. A frame has its arguments before it is linked to the others.
        unsafe {
            let calls = self
                .addresses()
                .filter(|&frame| field::<usize>(frame, layout.frame_code) & !TAG == call_code);
            let mut modules =
                calls.map(|frame| field::<usize>(frame, layout.frame_variables) & !TAG).take(most as usize);
            RunningModules::new(modules.next().unwrap_or(0), modules.next().unwrap_or(0))
        }
    }

    /// Each frame, with an address in the C frame of the interpreter's call that runs it.
    pub fn anchored(self) -> Vec<(Frame<'a>, usize)> {
        let layout = &self.python.layout;
        let mut frame = self.next;
        // SAFETY: as in `next`. The C frames belong to calls that are still running.
        unsafe {
            let mut anchors =
                Anchors::new(layout, layout.cframes.map_or(0, |(first, _)| field(self.thread, first)));
            while frame != 0 {
                let owner = layout.inline.map_or(0, |inline| field(frame, inline.frame_owner));
                let is_entry = field::<u8>(frame, FRAME_IS_ENTRY) != 0;
                anchors.push(self.started(frame), frame, owner, is_entry, |address| field(address, 0));
                frame = field(frame, layout.frame_caller);
            }
            anchors.finish()
        }
    }

    /// # Safety
    /// `frame` is on this thread's stack.
    #[inline]
    unsafe fn started(&self, frame: usize) -> Option<Frame<'a>> {
        let python = self.python;
        let layout = &self.python.layout;
        // SAFETY: the layout is this interpreter's. The code is read only once the frame's owner and the
        // object's type have shown that it is a code object.
        unsafe {
            let code = field::<usize>(frame, layout.frame_code) & !TAG;
            let Some(inline) = &layout.inline else {
                let index: i32 = field(frame, layout.frame_instruction);
                return Some(Frame { python, address: frame, code, offset: index.max(0) as usize * 2 });
            };
            let owner: u8 = field(frame, inline.frame_owner);
            if owner > OWNED_BY_FRAME_OBJECT
                || code == 0
                || field::<usize>(code, OBJECT_TYPE) != python.code_type
            {
                return None;
            }
            let instruction: usize = field(frame, layout.frame_instruction);
            let offset = instruction.checked_sub(code + inline.code_instructions)?;
            let preamble = field::<i32>(code, inline.code_first_traceable) as usize * 2;
            (owner == OWNED_BY_GENERATOR || offset >= preamble).then_some(Frame {
                python,
                address: frame,
                code,
                offset,
            })
        }
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = Frame<'a>;

    #[inline]
    fn next(&mut self) -> Option<Frame<'a>> {
        while self.next != 0 {
            let frame = self.next;
            // SAFETY: `frame` was reached from this thread's state, along its chain of callers.
            let started = unsafe {
                self.next = field(frame, self.python.layout.frame_caller);
                self.started(frame)
            };
            if started.is_some() {
                return started;
            }
        }
        None
    }
}

impl Frame<'_> {
    /// Two words that no other instruction has ever had.
    #[inline]
    pub fn identity(&self) -> (u64, u64) {
        (self.code as u64, u64::from(lifetimes::generation(self.code)) << 32 | self.offset as u64)
    }

    /// The addresses of the frame and its code, and the instruction's offset.
    pub fn place(&self) -> (usize, usize, usize) {
        (self.address, self.code, self.offset)
    }

    pub fn path(&self) -> String {
        self.text(self.python.layout.code_file)
    }

    pub fn function(&self) -> String {
        self.text(self.python.layout.code_name)
    }

    /// `co_qualname`, which follows the name from 3.11 on. It is empty before that.
    pub fn qualified_name(&self) -> String {
        let layout = &self.python.layout;
        layout.inline.map(|_| self.text(layout.code_name + size_of::<usize>())).unwrap_or_default()
    }

    pub fn line(&self) -> Option<u32> {
        let Interpreter { layout, api, .. } = self.python;
        // SAFETY: the code object is alive and never changes its table, which is a `bytes`.
        let (table, first_line) = unsafe {
            let bytes = field(self.code, layout.code_line_table);
            let table = std::slice::from_raw_parts((api.bytes_data)(bytes), (api.bytes_length)(bytes));
            (table, field(self.code, layout.code_first_line))
        };
        layout.line(table, first_line, self.offset)
    }

    fn text(&self, offset: usize) -> String {
        const LONGEST: isize = 4096;
        let api = &self.python.api;
        // SAFETY: the field is a `str` that the code object keeps alive. Within its length, these two
        // functions only read.
        unsafe {
            let text = field(self.code, offset);
            let codes =
                (0..(api.text_length)(text).min(LONGEST)).map(|index| (api.text_character)(text, index));
            codes.map(|code| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
        }
    }
}
