//! Names frames and stacks by their content, and spells each out to the collector once.

use std::hash::{DefaultHasher, Hash, Hasher};

use gpuleak_format::Remark;
use gpuleak_format::wire::{Key, NO_KEY, Record};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::outbox::Outbox;
use crate::python::PythonFrame;
use crate::space::{NativeFrame, Space};

/// Beyond this many, those that no probe can give again are dropped.
const MOST_FINGERPRINTS: usize = 1 << 18;
const HIDDEN: [&str; 3] = ["libcuda.so", "libcupti", "libgpuleak_agent"];

#[derive(Default)]
pub struct Stacks {
    sent: FxHashSet<Key>,
    /// A Python stack's key, and how many code objects had died when it got the fingerprint.
    by_fingerprint: FxHashMap<u64, (Key, u64)>,
    /// Of the Python stacks, innermost first.
    frames: FxHashMap<Key, Vec<Key>>,
    /// By the caller's stack and the thread's own.
    joined: FxHashMap<(Key, Key), Key>,
}

fn key_of(content: impl Hash) -> Key {
    let mut hasher = DefaultHasher::new();
    content.hash(&mut hasher);
    hasher.finish()
}

impl Stacks {
    fn define<'a>(
        &mut self,
        content: impl Hash,
        out: &mut Outbox,
        record: impl FnOnce(Key) -> Record<'a>,
    ) -> Key {
        let key = key_of(content);
        if self.sent.insert(key) {
            out.send(&record(key));
        }
        key
    }

    pub fn frame(&mut self, place: &PythonFrame, out: &mut Outbox) -> Key {
        let PythonFrame { path, function, line } = *place;
        self.define(place, out, |key| Record::Frame {
            key,
            line,
            path: path.into(),
            function: function.into(),
            qualified: "".into(),
        })
    }

    pub fn stack(&mut self, caller: Key, frames: &[Key], out: &mut Outbox) -> Key {
        if frames.is_empty() {
            caller
        } else {
            self.define((caller, frames), out, |key| Record::Stack { key, caller, frames })
        }
    }

    /// A stack of nothing but a remark.
    pub fn remark(&mut self, remark: Remark, out: &mut Outbox) -> Key {
        let frame = self.frame(&PythonFrame::remark(remark), out);
        self.stack(NO_KEY, &[frame], out)
    }

    pub fn remember(&mut self, fingerprint: u64, deaths: u64, frames: Vec<Key>) {
        if self.by_fingerprint.len() >= MOST_FINGERPRINTS && self.by_fingerprint.len().is_power_of_two() {
            self.by_fingerprint.retain(|_, (_, then)| *then >= deaths.saturating_sub(1));
        }
        let key = key_of(&frames);
        self.frames.entry(key).or_insert(frames);
        self.by_fingerprint.insert(fingerprint, (key, deaths));
    }

    #[inline]
    pub fn python(&mut self, caller: Key, fingerprint: u64, out: &mut Outbox) -> Key {
        let Some(&(own, _)) = self.by_fingerprint.get(&fingerprint) else { return caller };
        if let Some(&key) = self.joined.get(&(caller, own)) {
            return key;
        }
        let key = self.stack(caller, &self.frames[&own].clone(), out);
        self.joined.insert((caller, own), key);
        key
    }

    /// The frames of a driver call, native and Python ones in the order of their calls. `interpreter` is the start
    /// of its mapping.
    pub fn mixed(
        &mut self,
        call: &str,
        natives: &[NativeFrame],
        python: Vec<(Key, usize)>,
        space: &Space,
        interpreter: Option<u64>,
        out: &mut Outbox,
    ) -> Vec<Key> {
        let mut keys = vec![self.define(call, out, |key| Record::DriverFrame { key, name: call.into() })];
        let has_python = !python.is_empty();
        let mut python = python.into_iter().peekable();
        for native in natives {
            keys.extend(
                std::iter::from_fn(|| python.next_if(|(_, anchor)| (*anchor as u64) < native.stack_pointer))
                    .map(|(key, _)| key),
            );
            match native.address {
                Some(address) => keys.extend(self.native(address, space, interpreter, out)),
                // Beyond the outermost Python frame there is only the interpreter's start.
                None if has_python && python.peek().is_none() => {}
                None => keys.push(self.frame(&PythonFrame::remark(Remark::UnwindingStopped), out)),
            }
        }
        keys.extend(python.map(|(key, _)| key));
        keys
    }

    fn native(
        &mut self,
        address: u64,
        space: &Space,
        interpreter: Option<u64>,
        out: &mut Outbox,
    ) -> Option<Key> {
        let mapping = space.at(address);
        if mapping.is_some_and(|mapping| mapping.is_named(&HIDDEN) || interpreter == Some(mapping.span.start))
        {
            return None;
        }
        let (library, offset) = match mapping.and_then(|mapping| Some((mapping, space.load(mapping)?))) {
            Some((mapping, loaded)) => {
                let path = mapping.path.to_string_lossy();
                let build_id = loaded.image.build_id.as_str();
                let record = |key| Record::Library { key, path, build_id: build_id.into() };
                (self.define((&mapping.file, build_id), out, record), address.wrapping_sub(loaded.bias))
            }
            None => (NO_KEY, 0),
        };
        Some(self.define((library, offset, "native"), out, |key| Record::NativeFrame {
            key,
            library,
            offset,
        }))
    }
}
