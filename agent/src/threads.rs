//! The agent's own threads.
#![allow(unsafe_code)]

use std::thread::{self, Thread};
use std::{mem, ptr};

/// With every signal blocked, so that none of the job's goes to it.
pub fn spawn(work: fn()) -> Option<Thread> {
    // SAFETY: both sets are written before they are read, and this thread gets its own back.
    unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = thread::Builder::new().name("gpuleak".into()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        Some(spawned.ok()?.thread().clone())
    }
}
