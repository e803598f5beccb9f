//! What each thread has sent ahead of its next event, and which `backward()` call it works for.

use gpuleak_format::wire::Key;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::shared::{Frame, Piece, Stack};

#[derive(Default)]
pub struct Threads {
    parcels: FxHashMap<u32, Parcel>,
    autograd: FxHashSet<u32>,
    /// The stack and the stack pointer of each thread that is in `backward()`.
    callers: FxHashMap<u32, (Key, u64)>,
}

#[derive(Default)]
pub struct Parcel {
    parts: [Vec<u8>; 4],
    pub frames: Vec<Frame>,
    /// What ended `frames`.
    pub end: Option<Stack>,
}

pub enum Caller {
    None,
    Known(Key),
    Several,
}

impl Parcel {
    pub fn add_piece(&mut self, piece: &Piece) {
        let bytes = piece.bytes.get(..piece.length as usize);
        if let Some((part, bytes)) = self.parts.get_mut(piece.header.detail as usize).zip(bytes) {
            part.truncate(piece.offset as usize);
            part.extend(bytes);
        }
    }

    pub fn add_frame(&mut self, frame: Frame) {
        self.frames.truncate(frame.header.detail as usize);
        self.frames.push(frame);
    }

    pub fn take(&mut self, part: u32, length: usize) -> Vec<u8> {
        let mut bytes = std::mem::take(&mut self.parts[part as usize]);
        bytes.truncate(length);
        bytes
    }
}

impl Threads {
    pub fn parcel(&mut self, thread: u32) -> &mut Parcel {
        self.parcels.entry(thread).or_default()
    }

    /// With the event that it was sent for.
    #[inline]
    pub fn collect(&mut self, thread: u32) -> Option<Parcel> {
        if self.parcels.is_empty() { None } else { self.parcels.remove(&thread) }
    }

    pub fn note_autograd(&mut self, thread: u32) {
        self.autograd.insert(thread);
    }

    /// A call from within backward, as checkpointing makes, belongs to the outer one.
    pub fn begin_backward(&mut self, thread: u32, stack: Key, stack_pointer: u64) {
        let is_inner = self.callers.get(&thread).is_some_and(|(_, outer)| stack_pointer < *outer);
        if !is_inner && !self.autograd.contains(&thread) {
            self.callers.insert(thread, (stack, stack_pointer));
        }
    }

    pub fn end_backward(&mut self, thread: u32, stack_pointer: u64) {
        if self.callers.get(&thread).is_some_and(|(_, began)| stack_pointer >= *began) {
            self.callers.remove(&thread);
        }
    }

    #[inline]
    pub fn caller(&self, thread: u32) -> Caller {
        if !self.autograd.contains(&thread) {
            return Caller::None;
        }
        let mut stacks = self.callers.values().map(|(stack, _)| *stack);
        match (stacks.next(), stacks.next()) {
            (None, _) => Caller::None,
            (Some(stack), None) => Caller::Known(stack),
            _ => Caller::Several,
        }
    }
}
