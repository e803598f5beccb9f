//! Marks the optimizer's steps that need nothing from Python.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpuleak_format::wire::{Key, NO_KEY, Record};

use crate::channel::Channel;
use crate::details::state;
use crate::{backward, cupti, stacks};

// Of the latest step. They change only under the GIL.
static STACK: AtomicU64 = AtomicU64::new(NO_KEY);
static BACKWARD_CALLS: AtomicU64 = AtomicU64::new(0);

/// Only the reserve can change with no report from the allocator, and that takes a driver call.
pub fn mark_if_quiet() -> Option<()> {
    let channel = Channel::current().filter(|_| cupti::has_been_quiet())?;
    mark(channel, stacks::current(channel));
    Some(())
}

/// To be called at every step. It marks one that has the stack of the last, with a `backward()` and no driver call
/// in between, and returns how many calls of `backward()` have begun.
pub fn mark_if_repeated(may_mark: bool) -> Option<u64> {
    let channel = Channel::current()?;
    let stack = stacks::current(channel);
    let backward_calls = backward::calls_begun();
    let has_same_stack = STACK.swap(stack, Relaxed) == stack && stack != NO_KEY;
    let follows_backward = BACKWARD_CALLS.swap(backward_calls, Relaxed) != backward_calls;
    let is_repeated = may_mark && has_same_stack && follows_backward && cupti::is_still_quiet();
    is_repeated.then(|| {
        mark(channel, stack);
        backward_calls
    })
}

fn mark(channel: Channel, stack: Key) {
    channel.send(&Record::Step { time_ns: state::get().clock.now_ns(), stack });
}
