//! Gives CUPTI up when anyone else in the process asks for it, through any copy of the library.
//!
//! The slot is never shared. That takes `cuptiSubscribe_v2` from every party, and the first subscriber's
//! choice binds later ones, so it could turn away a profiler that uses the first version.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::mem;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, PoisonError};

use super::detour::Detour;
use super::{SLOT_TAKEN, give_way, is_subscribed};
use crate::channel::guarded;
use crate::got::Image;
use crate::loader::{self, Library};

/// `cuptiFinalize` would end the agent's subscription without a word.
const WATCHED: [&CStr; 3] = [c"cuptiSubscribe", c"cuptiSubscribe_v2", c"cuptiFinalize"];

/// Each of them takes at most four pointers, which are passed on as they came.
type Watched = extern "C" fn(usize, usize, usize, usize) -> c_int;

macro_rules! replacements {
    ($($index:literal)*) => { &[$(replacement::<$index>),*] };
}
const REPLACEMENTS: &[Watched] = replacements!(0 1 2 3 4 5 6 7 8 9 10 11);

/// In the order of `REPLACEMENTS`. The loader is never called under this lock.
static DETOURS: Mutex<Vec<Detour>> = Mutex::new(Vec::new());
static COPIES_WATCHED: AtomicUsize = AtomicUsize::new(0);

/// Watches the agent's own copy, the others that are loaded, and those that will be.
pub fn watch(own: Library) -> Option<()> {
    watch_copy(own)?;
    loader::make_agent_global();
    watch_loaded_copies()
}

/// A library's start-up code calls this function if the process has one, which is meant for `gprof`. So the
/// agent sees a new copy of CUPTI, such as Triton's, before its `dlopen` returns.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    if is_subscribed() && guarded(watch_loaded_copies).is_none() {
        guarded(give_way);
    }
}

fn watch_loaded_copies() -> Option<()> {
    let paths = Image::paths("libcupti");
    if COPIES_WATCHED.load(SeqCst) != paths.len() {
        paths.iter().filter_map(|path| Library::loaded(path)).try_for_each(watch_copy)?;
        COPIES_WATCHED.store(paths.len(), SeqCst);
    }
    Some(())
}

pub fn watch_copy(library: Library) -> Option<()> {
    for function in WATCHED.into_iter().filter_map(|name| library.address(name)) {
        let size = loader::size_of_symbol(function)?;
        let mut detours = DETOURS.lock().unwrap_or_else(PoisonError::into_inner);
        if detours.iter().all(|detour| detour.function != function) {
            let replacement = *REPLACEMENTS.get(detours.len())?;
            // SAFETY: a `Library` stays loaded, `Watched` fits the function, and the lock is held.
            detours.push(unsafe { Detour::install(function, size, replacement as usize) }?);
        }
    }
    Some(())
}

extern "C" fn replacement<const INDEX: usize>(
    first: usize,
    second: usize,
    third: usize,
    fourth: usize,
) -> c_int {
    guarded(give_way);
    guarded(|| restored(INDEX)).map_or(SLOT_TAKEN, |function| function(first, second, third, fourth))
}

fn restored(index: usize) -> Option<Watched> {
    let mut detours = DETOURS.lock().unwrap_or_else(PoisonError::into_inner);
    let detour = detours.get_mut(index)?;
    detour.remove()?;
    // SAFETY: it is one of the watched functions, and whole again.
    Some(unsafe { mem::transmute::<usize, Watched>(detour.function) })
}
