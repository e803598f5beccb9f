//! Gives the agent's frames and stacks their numbers in the trace. Equal ones share a number.

use std::path::Path;

use gpuleak_analysis::{FrameId, Process};
use gpuleak_format::wire::Key;
use gpuleak_format::{Frame, NO_STACK, Native, Note, Origin, StackId};
use rustc_hash::FxHashMap;

use super::journal::Journal;
use super::native_places::is_plumbing;
use super::places::Places;
use crate::symbols::{Library, Symbol};

/// The start of the file name that the bootstrap gives its code.
const WRAPPER_FILE: &str = "<gpuleak";

const DRIVER: &str = "libcuda.so.1";

/// A place, a line and a function.
type Identity = (String, Option<u32>, String);

pub struct StackNames {
    payload: String,
    pub places: Places,
    /// Outermost first. Inlining makes several of one address.
    frames_by_key: FxHashMap<Key, Vec<FrameId>>,
    frames: FxHashMap<Identity, FrameId>,
    stacks_by_key: FxHashMap<Key, StackId>,
    stacks: FxHashMap<(StackId, FrameId), StackId>,
}

impl StackNames {
    pub fn new(payload: &Path, own: &[String]) -> Self {
        Self {
            payload: payload.to_string_lossy().into(),
            places: Places::new(own),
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
        qualified: &str,
        journal: &mut Journal,
    ) {
        if !self.payload.is_empty() && path.starts_with(&self.payload) || path.starts_with(WRAPPER_FILE) {
            return;
        }
        let id = self.number((path.into(), line, function.into()), journal, |places, process| Frame {
            class: class_in(qualified).map(Into::into),
            ..places.describe(path, line, function, process)
        });
        self.frames_by_key.insert(key, vec![id]);
    }

    pub fn define_driver_frame(&mut self, key: Key, call: &str, journal: &mut Journal) {
        let id = self.number((DRIVER.into(), None, call.into()), journal, |_, _| Frame {
            path: DRIVER.into(),
            file: DRIVER.into(),
            line: None,
            function: call.into(),
            origin: Origin::Framework,
            source: None,
            loop_line: None,
            branch_line: None,
            statement_line: None,
            class: None,
            native: Some(Native { library: DRIVER.into(), ..Native::default() }),
        });
        self.frames_by_key.insert(key, vec![id]);
    }

    pub fn define_native_frame(
        &mut self,
        key: Key,
        library: &Library,
        offset: u64,
        mut symbols: Vec<Symbol>,
        journal: &mut Journal,
    ) {
        let name = library.path.rsplit('/').next().unwrap_or_default();
        if is_plumbing(name, symbols.last().and_then(|symbol| symbol.function.as_deref())) {
            return;
        }
        symbols.resize_with(symbols.len().max(1), Symbol::default);
        let number = |Symbol { function, place }| {
            let function = function.unwrap_or(format!("{name}+{offset:#x}"));
            // Without lines, only the offset tells two calls in one function apart.
            let identity = match &place {
                Some((source, line)) => {
                    (format!("{}\0{source}", library.path), Some(*line), function.clone())
                }
                None => (format!("{}\0{}\0{offset}", library.path, library.build_id), None, function.clone()),
            };
            let native = Native { library: name.into(), build_id: library.build_id.clone(), offset };
            self.number(identity, journal, |places, process| {
                places.describe_native(&library.path, native, place, function, process)
            })
        };
        let ids = symbols.into_iter().rev().map(number).collect();
        self.frames_by_key.insert(key, ids);
    }

    fn number(
        &mut self,
        identity: Identity,
        journal: &mut Journal,
        describe: impl FnOnce(&mut Places, &Process) -> Frame,
    ) -> FrameId {
        let next = self.frames.len() as FrameId;
        let id = *self.frames.entry(identity).or_insert(next);
        if id == next {
            journal.note(Note::Frame(describe(&mut self.places, &journal.process)));
        }
        id
    }

    pub fn define_stack(&mut self, key: Key, caller: Key, innermost_first: &[Key], journal: &mut Journal) {
        let mut stack = self.id(caller);
        for &frame in innermost_first.iter().rev().filter_map(|key| self.frames_by_key.get(key)).flatten() {
            if !journal.process.stacks.has_room_below(stack) {
                break;
            }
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

/// `GPT2MLP` of `GPT2MLP.forward`. A function inside another has none.
fn class_in(qualified: &str) -> Option<&str> {
    qualified.rsplit('.').nth(1).filter(|class| !class.starts_with('<'))
}
