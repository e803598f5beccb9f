//! Gets a thread that holds the GIL to take a look.
//!
//! The main thread can be asked to, between two instructions. It never answers while it sits in `join()`,
//! so for other threads a thread of the agent's takes the GIL.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::scan_trigger;
use crate::channel::guarded;
use crate::loader::Library;
use crate::python::{self, Gil};
use crate::threads;

/// It may unwind: it runs Python code, during which CPython can end the thread.
type Pending = extern "C-unwind" fn(usize) -> c_int;

struct Interpreter {
    add_pending_call: extern "C" fn(Pending, usize) -> c_int,
    take_gil: extern "C-unwind" fn() -> c_int,
    drop_gil: extern "C" fn(c_int),
    save_thread: extern "C" fn() -> usize,
    restore_thread: extern "C-unwind" fn(usize),
    call: extern "C-unwind" fn(usize) -> usize,
    release: extern "C" fn(usize),
    clear_error: extern "C" fn(),
    /// The bootstrap's function that records the segments. Only CPython looks into it.
    send_segments: usize,
    helper: Thread,
}

static INTERPRETER: OnceLock<Interpreter> = OnceLock::new();
/// The process in which looks may be taken, or 0. A forked child has no helper.
static PROCESS: AtomicI32 = AtomicI32::new(0);
static MAIN_ASKED: AtomicBool = AtomicBool::new(false);
static HELPER_ASKED: AtomicBool = AtomicBool::new(false);
/// The helper has been asked, and does not have the GIL yet.
static HELPER_IS_COMING: AtomicBool = AtomicBool::new(false);

const LONGEST_WAIT_FOR_HELPER: Duration = Duration::from_millis(25);
const POLL_INTERVAL: Duration = Duration::from_micros(100);

/// A second call does nothing.
///
/// # Safety
/// This thread holds the GIL, and `send_segments` is a Python object.
pub unsafe fn start(send_segments: usize) -> Option<()> {
    if INTERPRETER.get().is_some() {
        return Some(());
    }
    let python = Library::GLOBAL;
    // SAFETY: the signatures are CPython's, and the caller promises the rest.
    let interpreter = unsafe {
        python.function::<extern "C" fn(usize)>(c"Py_IncRef")?(send_segments);
        Interpreter {
            add_pending_call: python.function(c"Py_AddPendingCall")?,
            take_gil: python.function(c"PyGILState_Ensure")?,
            drop_gil: python.function(c"PyGILState_Release")?,
            save_thread: python.function(c"PyEval_SaveThread")?,
            restore_thread: python.function(c"PyEval_RestoreThread")?,
            call: python.function(c"PyObject_CallNoArgs")?,
            release: python.function(c"Py_DecRef")?,
            clear_error: python.function(c"PyErr_Clear")?,
            send_segments,
            helper: threads::spawn(help)?,
        }
    };
    INTERPRETER.set(interpreter).ok()?;
    PROCESS.store(std::process::id() as i32, SeqCst);
    Some(())
}

fn current() -> Option<&'static Interpreter> {
    INTERPRETER.get().filter(|_| PROCESS.load(SeqCst) == std::process::id() as i32)
}

/// For the allocator hook. It does not take the GIL.
pub fn request() {
    let Some(interpreter) = current() else { return };
    if threads::own_id() != PROCESS.load(SeqCst) {
        if !HELPER_ASKED.swap(true, SeqCst) {
            HELPER_IS_COMING.store(true, SeqCst);
            interpreter.helper.unpark();
        }
    } else if !MAIN_ASKED.swap(true, SeqCst) && (interpreter.add_pending_call)(on_main_thread, 0) != 0 {
        MAIN_ASKED.store(false, SeqCst);
    }
}

/// For a thread that is about to take the GIL back. On a busy machine its whole loop could otherwise end before the
/// helper gets a processor, and the job's findings would depend on that.
#[inline]
pub fn let_helper_go_first() {
    if HELPER_IS_COMING.load(SeqCst) {
        wait_for_helper();
    }
}

#[cold]
#[inline(never)]
fn wait_for_helper() {
    let deadline = Instant::now() + LONGEST_WAIT_FOR_HELPER;
    while HELPER_IS_COMING.load(SeqCst) && Instant::now() < deadline {
        thread::sleep(POLL_INTERVAL);
    }
    HELPER_IS_COMING.store(false, SeqCst);
}

extern "C-unwind" fn on_main_thread(_: usize) -> c_int {
    // SAFETY: a pending call has the GIL.
    let raised = current().is_some_and(|interpreter| unsafe { look(interpreter) });
    MAIN_ASKED.store(false, SeqCst);
    // What was raised is the job's own, from one of its signal handlers.
    -c_int::from(raised)
}

fn help() {
    loop {
        thread::park();
        let is_ending = python::find_is_finalizing().is_none_or(|is_finalizing| is_finalizing() != 0);
        if let Some(interpreter) = current().filter(|_| HELPER_ASKED.load(SeqCst) && !is_ending) {
            let state = (interpreter.take_gil)();
            HELPER_IS_COMING.store(false, SeqCst);
            // SAFETY: it has just taken the GIL.
            if current().is_some() && unsafe { look(interpreter) } {
                (interpreter.clear_error)();
            }
            (interpreter.drop_gil)(state);
        }
        HELPER_IS_COMING.store(false, SeqCst);
        HELPER_ASKED.store(false, SeqCst);
    }
}

/// Returns whether an exception is set.
///
/// # Safety
/// This thread holds the GIL.
unsafe fn look(interpreter: &Interpreter) -> bool {
    // SAFETY: the caller promises the GIL, and `on_trigger` runs no bytecode.
    guarded(|| super::on_trigger(unsafe { Gil::assume() }?));
    if !scan_trigger::take_segments_due() {
        return false;
    }
    let result = (interpreter.call)(interpreter.send_segments);
    (interpreter.release)(result);
    result == 0
}

/// CPython ends a thread that asks for the GIL while it is finalizing, so the helper must be idle by then.
///
/// # Safety
/// This thread holds the GIL.
pub unsafe fn stop() {
    let Some(interpreter) = current() else { return };
    PROCESS.store(0, SeqCst);
    if HELPER_ASKED.load(SeqCst) {
        let state = (interpreter.save_thread)();
        let deadline = Instant::now() + Duration::from_secs(5);
        while HELPER_ASKED.load(SeqCst) && Instant::now() < deadline {
            thread::sleep(Duration::from_micros(200));
        }
        (interpreter.restore_thread)(state);
    }
}
