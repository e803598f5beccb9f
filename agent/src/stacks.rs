//! Names the current stack with a hash, and spells it out to the collector the first time.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use gpuleak_abi::cpython::MAX_DEPTH;
use gpuleak_format::remarks;
use gpuleak_format::wire::{Key, NO_KEY, Record};

use crate::backward::{self, Caller};
use crate::channel::Channel;
use crate::python::{self, Frame, Frames};

const FRAME_SEED: Key = 0x2545_f491_4f6c_dd1d;
pub const STACK_SEED: Key = 0x9e37_79b9_7f4a_7c15;
const TOO_DEEP: (Key, &str) = (1, remarks::TOO_DEEP);
const UNKNOWN_CALLER: (Key, &str) = (2, remarks::SEVERAL_CALLERS);
pub const BEFORE_TRACKING: (Key, &str) = (3, remarks::BEFORE_TRACKING);

/// The keys that the collector has. A key that is pushed out is only sent again.
static SENT: [[AtomicU64; 4]; 1 << 15] = [const { [const { AtomicU64::new(NO_KEY) }; 4] }; 1 << 15];

/// Keys by fingerprint, each after its XOR with that fingerprint, so that a torn entry matches nothing.
static RECENT: [[AtomicU64; 2]; 1 << 15] = [const { [const { AtomicU64::new(NO_KEY) }; 2] }; 1 << 15];

/// This thread's Python stack, after that of the `backward()` call that it works for.
#[inline]
pub fn current(channel: Channel) -> Key {
    let caller = of_backward_caller(channel);
    let name = |frames: Frames| {
        remembered(frames.fingerprint(caller ^ STACK_SEED), || identify(channel, caller, frames))
    };
    python::with_frames(name).unwrap_or(caller)
}

#[inline]
pub fn of_backward_caller(channel: Channel) -> Key {
    match backward::caller() {
        Caller::None => NO_KEY,
        Caller::Known(key) => key,
        Caller::Several => of_remark(channel, UNKNOWN_CALLER).unwrap_or(NO_KEY),
    }
}

#[inline]
pub fn remembered(fingerprint: u64, identify: impl FnOnce() -> Option<Key>) -> Key {
    let [seal, key] = &RECENT[(fingerprint >> 32) as usize % RECENT.len()];
    let known = key.load(Acquire);
    if seal.load(Relaxed) ^ known == fingerprint {
        return known;
    }
    let Some(found) = identify() else { return NO_KEY };
    key.store(found, Release);
    seal.store(found ^ fingerprint, Relaxed);
    found
}

#[inline]
pub fn stir(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(29) ^ word).wrapping_mul(0xd6e8_feb8_6659_fd93)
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

/// For a new ring, whose collector knows no key yet.
pub fn forget_sent() {
    let slots = SENT.iter().flatten().chain(RECENT.iter().flatten());
    // Reading first leaves untouched pages unbacked.
    slots.filter(|slot| slot.load(Relaxed) != NO_KEY).for_each(|slot| slot.store(NO_KEY, Relaxed));
}

#[inline]
fn mix(hash: Key, frame: Frame) -> Key {
    let (code, place) = frame.identity();
    let product = u128::from(hash ^ code) * u128::from(place ^ 0xa076_1d64_78bd_642f);
    product as u64 ^ (product >> 64) as u64
}

fn bucket(key: Key) -> &'static [AtomicU64; 4] {
    &SENT[key as usize % SENT.len()]
}

#[inline]
fn was_sent(key: Key) -> bool {
    bucket(key).iter().any(|slot| slot.load(Acquire) == key)
}

pub fn send_once<'a>(channel: Channel, key: Key, record: impl FnOnce() -> Record<'a>) -> Option<Key> {
    if was_sent(key) { Some(key) } else { send(channel, key, &record()) }
}

fn send(channel: Channel, key: Key, record: &Record) -> Option<Key> {
    channel.define(record).then(|| {
        let bucket = bucket(key);
        let victim = &bucket[(channel.offset() >> 3) as usize % bucket.len()];
        bucket.iter().find(|slot| slot.load(Relaxed) == NO_KEY).unwrap_or(victim).store(key, Release);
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
    })
}

pub fn remark(channel: Channel, (key, text): (Key, &'static str)) -> Option<Key> {
    send_once(channel, key, || Record::Frame { key, line: None, path: "".into(), function: text.into() })
}

/// A stack of one remark.
#[cold]
pub fn of_remark(channel: Channel, frame: (Key, &'static str)) -> Option<Key> {
    let key = remark(channel, frame)? + 100;
    send_once(channel, key, || Record::Stack { key, caller: NO_KEY, frames: std::slice::from_ref(&frame.0) })
}
