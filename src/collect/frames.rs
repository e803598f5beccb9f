//! Gives the agent's frames and stacks their numbers in the trace. Equal ones share a number.

use std::path::Path;

use gpuleak_analysis::FrameId;
use gpuleak_format::wire::Key;
use gpuleak_format::{NO_STACK, Note, StackId};
use rustc_hash::FxHashMap;

use super::journal::Journal;
use super::places::Places;

/// The start of the file name that the bootstrap gives its code.
const WRAPPER_FILE: &str = "<gpuleak";

pub struct StackNames {
    payload: String,
    places: Places,
    frames_by_key: FxHashMap<Key, FrameId>,
    frames: FxHashMap<(String, Option<u32>, String), FrameId>,
    stacks_by_key: FxHashMap<Key, StackId>,
    stacks: FxHashMap<(StackId, FrameId), StackId>,
}

impl StackNames {
    pub fn new(payload: &Path) -> Self {
        Self {
            payload: payload.to_string_lossy().into(),
            places: Places::default(),
            frames_by_key: FxHashMap::default(),
            frames: FxHashMap::default(),
            stacks_by_key: FxHashMap::default(),
            stacks: FxHashMap::default(),
        }
    }

    #[inline]
    pub fn id(&self, key: Key) -> StackId {
        self.stacks_by_key.get(&key).copied().unwrap_or(NO_STACK)
    }

    /// gpuleak's own frames get no number, and so drop out of stacks.
    pub fn define_frame(
        &mut self,
        key: Key,
        path: &str,
        line: Option<u32>,
        function: &str,
        journal: &mut Journal,
    ) {
        if path.starts_with(&self.payload) || path.starts_with(WRAPPER_FILE) {
            return;
        }
        let next = self.frames.len() as FrameId;
        let id = *self.frames.entry((path.into(), line, function.into())).or_insert(next);
        if id == next {
            journal.note(Note::Frame(self.places.describe(path, line, function, &journal.process)));
        }
        self.frames_by_key.insert(key, id);
    }

    pub fn define_stack(&mut self, key: Key, caller: Key, innermost_first: &[Key], journal: &mut Journal) {
        let mut stack = self.id(caller);
        for &frame in innermost_first.iter().rev().filter_map(|key| self.frames_by_key.get(key)) {
            let next = self.stacks.len() as StackId + 1;
            let id = *self.stacks.entry((stack, frame)).or_insert(next);
            if id == next {
                journal.note(Note::Stack(stack, frame));
            }
            stack = id;
        }
        self.stacks_by_key.insert(key, stack);
    }
}
