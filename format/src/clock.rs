//! The clock of every record's time. The probes read the same one.
#![allow(unsafe_code)]

#[inline]
pub fn now_ns() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC)
}

/// How long this thread has been running.
pub fn thread_time() -> std::time::Duration {
    std::time::Duration::from_nanos(read_clock(libc::CLOCK_THREAD_CPUTIME_ID))
}

/// The same for all threads of this process. It starts again in a forked child.
pub fn process_time() -> std::time::Duration {
    std::time::Duration::from_nanos(read_clock(libc::CLOCK_PROCESS_CPUTIME_ID))
}

#[inline]
fn read_clock(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is there to be written.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
