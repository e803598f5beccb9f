//! Which frames and stacks the collector has been told of.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use gpuleak_format::wire::{Key, NO_KEY};

/// The keys that the collector has. A key that is pushed out is only sent again.
static SENT: [[AtomicU64; 4]; 1 << 15] = [const { [const { AtomicU64::new(NO_KEY) }; 4] }; 1 << 15];

/// Some of those. It lies in two pages, where each look into the large table is a miss in the processor's caches.
static SENT_LATELY: [AtomicU64; 1 << 10] = [const { AtomicU64::new(NO_KEY) }; 1 << 10];

/// Keys by fingerprint, each after its XOR with that fingerprint and its note, so that a torn entry matches nothing.
static RECENT: [[AtomicU64; 2]; 1 << 15] = [const { [const { AtomicU64::new(NO_KEY) }; 2] }; 1 << 15];
const LARGEST_NOTE: u64 = 3;

/// A key, and a small number that `identify` wants to have back with it.
#[inline(always)]
pub fn remembered(fingerprint: u64, identify: impl FnOnce() -> Option<(Key, u64)>) -> (Key, u64) {
    let [seal, key] = &RECENT[(fingerprint >> 32) as usize % RECENT.len()];
    let known = key.load(Acquire);
    let note = seal.load(Relaxed) ^ known ^ fingerprint;
    if note <= LARGEST_NOTE {
        return (known, note);
    }
    let Some((found, note)) = identify() else { return (NO_KEY, 0) };
    key.store(found, Release);
    seal.store(found ^ fingerprint ^ note, Relaxed);
    (found, note)
}

fn bucket(key: Key) -> &'static [AtomicU64; 4] {
    &SENT[key as usize % SENT.len()]
}

#[inline]
pub fn was_sent(key: Key) -> bool {
    bucket(key).iter().any(|slot| slot.load(Acquire) == key)
}

/// The same as [`was_sent`], for keys that are asked for all the time.
#[inline]
pub fn was_sent_lately(key: Key) -> bool {
    let slot = &SENT_LATELY[(key >> 32) as usize % SENT_LATELY.len()];
    if slot.load(Acquire) == key {
        return true;
    }
    let is_sent = was_sent(key);
    if is_sent {
        slot.store(key, Release);
    }
    is_sent
}

/// In a full bucket, the ring's offset chooses the key that is pushed out.
pub fn note_sent(key: Key, ring_offset: u64) {
    let bucket = bucket(key);
    let victim = &bucket[(ring_offset >> 3) as usize % bucket.len()];
    bucket.iter().find(|slot| slot.load(Relaxed) == NO_KEY).unwrap_or(victim).store(key, Release);
}

/// For a new ring, whose collector knows no key yet.
pub fn forget() {
    let slots = SENT.iter().flatten().chain(RECENT.iter().flatten()).chain(&SENT_LATELY);
    // Reading first leaves untouched pages unbacked.
    for slot in slots.filter(|slot| slot.load(Relaxed) != NO_KEY) {
        slot.store(NO_KEY, Relaxed);
    }
}
