//! Tells the collector of each running `nn.Module`, and asks for a census when the last one did not know it.

use gpuleak_format::wire::{Key, NO_KEY, Record};

use crate::channel::Channel;
use crate::hash::stir;
use crate::python::RunningModules;
use crate::sent_keys::{note_sent, was_sent, was_sent_lately};
use crate::stacks;

const MODULE_SEED: Key = 0xbb67_ae85_84ca_a73b;
/// A key after its XOR with this is among the sent ones if a census has met the module under that caller.
const IS_LISTED: Key = 0x3c6e_f372_fe94_f82b;

/// It has the caller too, so a new model at a dead one's addresses is unlikely to have only known keys.
#[inline]
fn key(module: usize, class: usize, caller: usize) -> Key {
    let mixed = stir(stir(stir(MODULE_SEED, module as u64), class as u64), caller as u64);
    mixed ^ mixed >> 32
}

#[inline(always)]
pub fn key_of(channel: Channel, running: RunningModules, ask_for_census: fn()) -> Key {
    let Some((module, class)) = running.innermost() else { return NO_KEY };
    let key = key(module, class, running.caller());
    if was_sent_lately(key) { key } else { define(channel, key, module, running, ask_for_census) }
}

#[cold]
fn define(channel: Channel, key: Key, module: usize, running: RunningModules, ask_for_census: fn()) -> Key {
    let is_listed = was_sent(key ^ IS_LISTED);
    if !is_listed {
        ask_for_census();
    }
    let record =
        || Record::Module { key, address: module as u64, is_listed, class: running.class_name().into() };
    stacks::send_once(channel, key, record).unwrap_or(NO_KEY)
}

/// `caller` is 0 for none.
pub fn note_listed(module: usize, class: usize, caller: usize) {
    let listed = key(module, class, caller) ^ IS_LISTED;
    if !was_sent(listed) {
        note_sent(listed, listed);
    }
}
