//! Gives the job the signal state that gpuleak was started with, and gpuleak the job's ending.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicBool, Ordering};

use gpuleak_format::Ending;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, SigmaskHow};

static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

// Rust's runtime ignores SIGPIPE before `main`, so what it was has to be read earlier still.
#[used]
#[unsafe(link_section = ".init_array")]
static REMEMBER_PIPE: extern "C" fn() = {
    extern "C" fn remember() {
        PIPE_WAS_IGNORED.store(set_ignored(libc::SIGPIPE, true), Ordering::Relaxed);
    }
    remember
};

/// Sets a signal to ignored or to its default, and says whether it was ignored.
fn set_ignored(signal: i32, ignored: bool) -> bool {
    // SAFETY: neither disposition runs any code.
    unsafe { libc::signal(signal, if ignored { libc::SIG_IGN } else { libc::SIG_DFL }) == libc::SIG_IGN }
}

pub const ENDING: [Signal; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];

/// The signals that gpuleak waits for instead of being ended by.
pub fn awaited() -> SigSet {
    [
        SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGCONT, SIGWINCH, SIGURG,
        SIGXCPU, SIGABRT,
    ]
    .into_iter()
    .collect()
}

/// Takes `signal` if it is pending or comes within `wait_ms`.
pub fn take_pending(signal: Signal, wait_ms: i64) -> bool {
    let wait = libc::timespec { tv_sec: 0, tv_nsec: wait_ms * 1_000_000 };
    // SAFETY: the set and the time are valid, and no details are asked for.
    unsafe { libc::sigtimedwait(SigSet::from(signal).as_ref(), std::ptr::null_mut(), &wait) > 0 }
}

pub fn take_ending() -> bool {
    ENDING.into_iter().any(|signal| take_pending(signal, 5))
}

#[derive(Clone, Copy)]
pub struct Inherited {
    blocked: SigSet,
    child_was_ignored: bool,
}

impl Inherited {
    /// Blocks the awaited signals. Their dispositions stay, so `nohup` still holds for the job.
    pub fn take_over() -> nix::Result<Self> {
        // With SIGXFSZ blocked, a trace that passes `ulimit -f` is only a failed write.
        let blocked = (awaited() | SIGXFSZ).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        Ok(Self { blocked, child_was_ignored: set_ignored(libc::SIGCHLD, false) })
    }

    pub fn pass_on(self, command: &mut Command) {
        let restore = move || {
            set_ignored(libc::SIGPIPE, PIPE_WAS_IGNORED.load(Ordering::Relaxed));
            set_ignored(libc::SIGCHLD, self.child_was_ignored);
            Ok(self.blocked.thread_set_mask()?)
        };
        // SAFETY: `restore` makes only async-signal-safe calls.
        unsafe { command.pre_exec(restore) };
    }

    /// Runs `work` on a thread that has the signals blocked, as all that it starts will, while this one has not.
    pub fn interruptibly<T: Send>(self, work: impl FnOnce() -> T + Send) -> T {
        std::thread::scope(|scope| {
            let worker = scope.spawn(work);
            let taken = self.blocked.thread_swap_mask(SigmaskHow::SIG_SETMASK);
            let result = worker.join();
            let _ = taken.and_then(|blocked| blocked.thread_set_mask());
            result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Once the traces are whole, a new Ctrl-C may cut the report short.
    pub fn allow_interruption(self) {
        if !self.blocked.contains(SIGINT) {
            take_pending(SIGINT, 0);
            let _ = SigSet::from(SIGINT).thread_unblock();
        }
    }
}

/// Dies by the job's signal, or returns the job's status.
pub fn end_as(ending: Ending) -> ExitCode {
    match ending {
        Ending::Signal(number) => {
            // A core file of gpuleak's could replace the job's.
            let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
            let _ = nix::sys::prctl::set_dumpable(false);
            set_ignored(number, false);
            let _ = Signal::try_from(number).and_then(|signal| SigSet::from(signal).thread_unblock());
            // SAFETY: the signal has its default action.
            unsafe { libc::raise(number) };
            ExitCode::from(128u8.wrapping_add(number as u8))
        }
        Ending::Status(status) => ExitCode::from(status as u8),
        Ending::Gone | Ending::Outlived | Ending::Detached | Ending::Tracked { .. } => ExitCode::FAILURE,
    }
}
