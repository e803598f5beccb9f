//! One stack of native and Python frames, in the order of their calls.

use gpuleak_abi::cpython::MAX_DEPTH;
use gpuleak_format::Remark;
use gpuleak_format::wire::{Key, NO_KEY, Record, build_id_text};

use crate::channel::Channel;
use crate::hash::stir;
use crate::native::{self, Libraries, Loaded, NativeFrame, Walk};
use crate::python::{self, Frames};
use crate::sent_keys::remembered;
use crate::stacks::{self, STACK_SEED};

const STOPPED: (Key, Remark) = (4, Remark::UnwindingStopped);

/// This thread's stack. A driver call's name stands in for the driver's own frames.
#[inline(never)]
pub fn current(channel: Channel, driver_call: Option<(u32, &'static str)>) -> Key {
    let caller = stacks::of_backward_caller(channel);
    let name = |walk: &Walk, libraries: &Libraries| {
        let seed = stir(stir(caller ^ STACK_SEED, walk.hash), driver_call.map_or(0, |(id, _)| id.into()));
        let natives = &walk.frames;
        let define =
            |frames: Option<Frames>| define(channel, caller, driver_call, natives, libraries, frames);
        let key =
            |fingerprint, frames: Option<Frames>| remembered(fingerprint, || Some((define(frames)?, 0))).0;
        python::with_frames(|frames| key(frames.fingerprint(seed), Some(frames)))
            .unwrap_or_else(|| key(seed, None))
    };
    native::with_frames(name).unwrap_or_else(|| stacks::current(channel))
}

#[cold]
fn define(
    channel: Channel,
    caller: Key,
    driver_call: Option<(u32, &'static str)>,
    natives: &[NativeFrame],
    libraries: &Libraries,
    frames: Option<Frames>,
) -> Option<Key> {
    let mut keys = Vec::new();
    if let Some((id, name)) = driver_call {
        let key = stir(STACK_SEED, id.into());
        keys.push(stacks::send_once(channel, key, || Record::DriverFrame { key, name: name.into() })?);
    }
    let mut frames = frames.into_iter().flat_map(Frames::anchored).take(MAX_DEPTH).peekable();
    let has_python = frames.peek().is_some();
    for native in natives {
        // The interpreter keeps something on the C stack for each of its calls, which shows where they stand.
        while let Some((frame, _)) = frames.next_if(|(_, anchor)| *anchor < native.stack_pointer) {
            keys.push(stacks::define_frame(channel, frame)?);
        }
        match libraries.at(native.address) {
            // Beyond the outermost Python frame there is only the interpreter's start.
            _ if native.address == native::STOPPED && has_python && frames.peek().is_none() => {}
            _ if native.address == native::STOPPED => keys.push(stacks::remark(channel, STOPPED)?),
            Some(library) if library.is_hidden => {}
            library => keys.push(define_native(channel, library, native.address)?),
        }
    }
    for (frame, _) in frames {
        keys.push(stacks::define_frame(channel, frame)?);
    }
    let key = keys.iter().fold(caller ^ STACK_SEED, |hash, key| stir(hash, *key));
    stacks::send_once(channel, key, || Record::Stack { key, caller, frames: &keys })
}

/// Code outside any library, such as a JIT's, has no name.
fn define_native(channel: Channel, library: Option<&Loaded>, address: usize) -> Option<Key> {
    let offset = library.map_or(0, |library| address - library.base) as u64;
    let library = match library {
        Some(library) => stacks::send_once(channel, library.key, || Record::Library {
            key: library.key,
            path: library.path().into(),
            build_id: build_id_text(&library.build_id).into(),
        })?,
        None => NO_KEY,
    };
    let key = stir(stir(STACK_SEED, library), offset);
    stacks::send_once(channel, key, || Record::NativeFrame { key, library, offset })
}
