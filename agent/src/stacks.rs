//! Names the current stack with a hash, and spells it out to the collector the first time.

use gpuleak_abi::cpython::MAX_DEPTH;
use gpuleak_format::Remark;
use gpuleak_format::wire::{Key, NO_KEY, Record};

use crate::backward::{self, Caller};
use crate::channel::Channel;
use crate::python::{self, Frame, Frames, RunningModules};
use crate::sent_keys::{self, remembered, was_sent, was_sent_lately};

const FRAME_SEED: Key = 0x2545_f491_4f6c_dd1d;
pub const STACK_SEED: Key = 0x9e37_79b9_7f4a_7c15;
const TOO_DEEP: (Key, Remark) = (1, Remark::TooDeep);
const UNKNOWN_CALLER: (Key, Remark) = (2, Remark::SeveralCallers);
pub const BEFORE_TRACKING: (Key, Remark) = (3, Remark::BeforeTracking);

/// This thread's Python stack, after that of the `backward()` call that it works for.
pub fn current(channel: Channel) -> Key {
    current_with(channel, |_| NO_KEY).0
}

/// The same, and the key that `name` gives the running modules, if there are any.
#[inline(always)]
pub fn current_with(channel: Channel, name: impl FnOnce(RunningModules) -> Key) -> (Key, Key) {
    let caller = of_backward_caller(channel);
    let keys = python::with_frames(|frames| {
        // Remembering how many modules a stack has saves most stacks a second walk, and shortens the others'.
        let (stack, modules) = remembered(frames.fingerprint(caller ^ STACK_SEED), || {
            Some((
                identify(channel, caller, frames.clone())?,
                frames.running_modules(RunningModules::MOST).count(),
            ))
        });
        (stack, if modules == 0 { NO_KEY } else { name(frames.running_modules(modules)) })
    });
    keys.unwrap_or((caller, NO_KEY))
}

#[inline]
pub fn of_backward_caller(channel: Channel) -> Key {
    match backward::caller() {
        Caller::None => NO_KEY,
        Caller::Known(key) => key,
        Caller::Several => of_remark(channel, UNKNOWN_CALLER).unwrap_or(NO_KEY),
    }
}

/// The stack's lasting key, or `None` if the ring had no room to say what it means.
#[inline(never)]
fn identify(channel: Channel, caller: Key, frames: Frames) -> Option<Key> {
    let start = caller ^ STACK_SEED;
    match frames.clone().take(MAX_DEPTH + 1).fold(start, mix) {
        key if key == start => Some(caller),
        key if was_sent(key) => Some(key),
        key => define_stack(channel, key, caller, frames),
    }
}

#[inline]
fn mix(hash: Key, frame: Frame) -> Key {
    let (code, place) = frame.identity();
    let product = u128::from(hash ^ code) * u128::from(place ^ 0xa076_1d64_78bd_642f);
    product as u64 ^ (product >> 64) as u64
}

pub fn send_once<'a>(channel: Channel, key: Key, record: impl FnOnce() -> Record<'a>) -> Option<Key> {
    if was_sent_lately(key) { Some(key) } else { send(channel, key, &record()) }
}

fn send(channel: Channel, key: Key, record: &Record) -> Option<Key> {
    channel.define(record).then(|| {
        sent_keys::note_sent(key, channel.offset());
        key
    })
}

#[cold]
fn define_stack(channel: Channel, key: Key, caller: Key, mut frames: Frames) -> Option<Key> {
    let mut keys = Vec::new();
    for frame in frames.by_ref().take(MAX_DEPTH) {
        keys.push(define_frame(channel, frame)?);
    }
    if frames.next().is_some() {
        keys.push(remark(channel, TOO_DEEP)?);
    }
    send(channel, key, &Record::Stack { key, caller, frames: &keys })
}

pub fn define_frame(channel: Channel, frame: Frame) -> Option<Key> {
    let key = mix(FRAME_SEED, frame);
    send_once(channel, key, || Record::Frame {
        key,
        line: frame.line(),
        path: frame.path().into(),
        function: frame.function().into(),
        qualified: frame.qualified_name().into(),
    })
}

pub fn remark(channel: Channel, (key, remark): (Key, Remark)) -> Option<Key> {
    send_once(channel, key, || Record::Frame {
        key,
        line: None,
        path: "".into(),
        function: remark.code().into(),
        qualified: "".into(),
    })
}

/// A stack of one remark.
#[cold]
pub fn of_remark(channel: Channel, frame: (Key, Remark)) -> Option<Key> {
    let key = remark(channel, frame)? + 100;
    send_once(channel, key, || Record::Stack { key, caller: NO_KEY, frames: std::slice::from_ref(&frame.0) })
}
