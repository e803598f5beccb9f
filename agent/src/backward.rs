//! The `backward()` calls in progress, which lend their stacks to the autograd threads that work for them.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use gpuleak_format::wire::{Key, NO_KEY};

const SEVERAL: Key = u64::MAX;

static GRAPH_TASK: OnceLock<extern "C" fn() -> c_int> = OnceLock::new();

// The calls in progress. These two change only under the GIL; other threads read `PUBLISHED`.
static CALLS: AtomicU64 = AtomicU64::new(0);
static KEYS_XORED: AtomicU64 = AtomicU64::new(0);
static PUBLISHED: AtomicU64 = AtomicU64::new(NO_KEY);
static CALLS_BEGUN: AtomicU64 = AtomicU64::new(0);

thread_local!(static IS_CALLER: Cell<bool> = const { Cell::new(false) });

pub enum Caller {
    None,
    Known(Key),
    Several,
}

/// The `backward()` call that this thread works for, unless it made the call itself.
#[inline]
pub fn caller() -> Caller {
    match PUBLISHED.load(Acquire) {
        NO_KEY => Caller::None,
        published => caller_of_this_thread(published),
    }
}

/// Apart, so that only an allocation during a backward pays for a thread's variable.
#[inline(never)]
fn caller_of_this_thread(published: Key) -> Caller {
    match published {
        _ if IS_CALLER.get() || !in_graph_task() => Caller::None,
        SEVERAL => Caller::Several,
        key => Caller::Known(key),
    }
}

/// After a fork, the threads that made the calls are gone.
pub fn forget() {
    for word in [&CALLS, &KEYS_XORED, &PUBLISHED] {
        word.store(0, Relaxed);
    }
}

pub fn is_running() -> bool {
    CALLS.load(Relaxed) != 0
}

pub fn calls_begun() -> u64 {
    CALLS_BEGUN.load(Relaxed)
}

pub fn in_graph_task() -> bool {
    GRAPH_TASK.get().is_some_and(|id| id() != -1)
}

/// `id` gives that of the graph task which a thread runs, or -1. It fails the second time.
pub fn learn_graph_task(id: extern "C" fn() -> c_int) -> Option<()> {
    GRAPH_TASK.set(id).ok()
}

/// A call from within backward, as checkpointing makes, belongs to the outer one.
pub fn is_outermost() -> bool {
    !IS_CALLER.get() && !in_graph_task()
}

pub fn begin(key: Key) {
    CALLS_BEGUN.fetch_add(1, Relaxed);
    publish(key, true);
}

pub fn end(key: Key) {
    publish(key, false);
}

fn publish(key: Key, entering: bool) {
    IS_CALLER.set(entering);
    let counted = |calls: u64| calls.saturating_add_signed(if entering { 1 } else { -1 });
    // In one step, for an interpreter without a GIL. It has no stacks, so all its keys are `NO_KEY`.
    let calls = CALLS.fetch_update(Relaxed, Relaxed, |calls| Some(counted(calls))).map_or(0, counted);
    let keys = if calls == 0 { NO_KEY } else { KEYS_XORED.load(Relaxed) ^ key };
    KEYS_XORED.store(keys, Relaxed);
    PUBLISHED.store(if calls > 1 { SEVERAL } else { keys }, Release);
}
