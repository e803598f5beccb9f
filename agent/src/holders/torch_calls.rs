//! Knows whether a thread is in the middle of something in PyTorch's C++, where the GIL protects nothing.
//!
//! PyTorch lets go of the GIL for every operator, and its destructors take the GIL to free Python objects while
//! pointers to what they destroy are still set. So its calls of the CPython functions for both are redirected.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

use crate::got::Image;
use crate::loader::Library;
use crate::main_thread::PerThread;
use crate::threads;

// They may unwind: CPython ends a daemon thread with `pthread_exit`.
type SaveThread = unsafe extern "C-unwind" fn() -> usize;
type TakesPointer = unsafe extern "C-unwind" fn(usize);
type EnsureGil = unsafe extern "C-unwind" fn() -> c_int;

const SAVE_THREAD: &CStr = c"PyEval_SaveThread";
const RESTORE_THREAD: &CStr = c"PyEval_RestoreThread";
const ACQUIRE_THREAD: &CStr = c"PyEval_AcquireThread";
const ENSURE_GIL: &CStr = c"PyGILState_Ensure";
const DEALLOC: &CStr = c"_Py_Dealloc";

struct Real {
    save_thread: SaveThread,
    restore_thread: TakesPointer,
    acquire_thread: TakesPointer,
    ensure_gil: EnsureGil,
    dealloc: TakesPointer,
    thread_state: unsafe extern "C" fn() -> usize,
}

struct ThreadStatus {
    id: libc::pid_t,
    /// It has let go of the GIL, and its call has not ended.
    is_in_call: AtomicBool,
}

static REAL: OnceLock<Real> = OnceLock::new();
static IS_WATCHING: AtomicBool = AtomicBool::new(false);
/// Only a thread with the GIL locks it.
static THREADS: Mutex<Vec<Arc<ThreadStatus>>> = Mutex::new(Vec::new());
/// Threads that have stopped halfway through C++ code to wait for the GIL.
static WAITING: AtomicUsize = AtomicUsize::new(0);
/// Python objects that PyTorch is freeing. It changes only under the GIL.
static DEALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

/// It is one variable with no destructor, as every operator looks it up twice.
struct ThisThread {
    /// That of `REGISTRATION`, while that lives.
    status: Cell<*const ThreadStatus>,
    keeps_gil: Cell<bool>,
}

struct Registration(Arc<ThreadStatus>);

thread_local! {
    static THIS_THREAD: ThisThread = const { ThisThread { status: Cell::new(ptr::null()), keeps_gil: Cell::new(false) } };
    static REGISTRATION: Registration = register();
}

#[inline(always)]
fn this_thread() -> &'static ThisThread {
    static OF_THREAD: PerThread<ThisThread> = PerThread::new(&THIS_THREAD);
    OF_THREAD.get()
}

/// A second call does nothing.
pub fn watch() -> Option<()> {
    let python = Library::GLOBAL;
    // SAFETY: the signatures are CPython's, each replacement has its original's, and PyTorch is never unloaded.
    unsafe {
        let real = Real {
            save_thread: python.function(SAVE_THREAD)?,
            restore_thread: python.function(RESTORE_THREAD)?,
            acquire_thread: python.function(ACQUIRE_THREAD)?,
            ensure_gil: python.function(ENSURE_GIL)?,
            dealloc: python.function(DEALLOC)?,
            thread_state: python.function(c"PyThreadState_Get")?,
        };
        let image = Image::find("libtorch_python")?;
        REAL.set(real).ok()?;
        // Not every release calls this one.
        image.redirect(ENSURE_GIL, ensure_gil as EnsureGil as usize);
        // The end of a call is seen before any start is.
        let is_watching = image.redirect(RESTORE_THREAD, restore_thread as TakesPointer as usize)
            && image.redirect(SAVE_THREAD, save_thread as SaveThread as usize)
            && image.redirect(ACQUIRE_THREAD, acquire_thread as TakesPointer as usize)
            && image.redirect(DEALLOC, dealloc as TakesPointer as usize);
        IS_WATCHING.store(is_watching, Relaxed);
    }
    Some(())
}

pub fn is_watching() -> bool {
    IS_WATCHING.load(Relaxed)
}

/// Whether a thread, this one too, is stopped in what may be a destructor. It stays so while this one has the GIL.
pub fn is_any_interrupted() -> bool {
    DEALLOCATIONS.load(Relaxed) != 0 || WAITING.load(Acquire) != 0
}

/// Whether another thread is running PyTorch's C++. One that sleeps there, as in a barrier, is not.
pub fn is_any_running() -> bool {
    let Ok(all) = THREADS.try_lock() else { return true };
    let own_id = threads::own_id();
    let in_calls = || {
        let others = all.iter().filter(|thread| thread.id != own_id && thread.is_in_call.load(Acquire));
        Vec::from_iter(others.map(|thread| thread.id))
    };
    // One that ends its call meanwhile may have woken another, by letting go of a lock.
    let before = in_calls();
    before.iter().any(|&id| threads::is_running(id)) || in_calls() != before
}

/// While it lives, PyTorch cannot let go of the GIL on this thread, as it does to free a tensor.
pub struct GilKept(());

impl GilKept {
    pub fn new() -> Self {
        this_thread().keeps_gil.set(true);
        Self(())
    }
}

impl Drop for GilKept {
    fn drop(&mut self) {
        this_thread().keeps_gil.set(false);
    }
}

impl ThisThread {
    /// Only under the GIL. It fails while the thread ends.
    #[cold]
    fn look_up_status(&self) {
        self.status.set(REGISTRATION.try_with(|found| Arc::as_ptr(&found.0)).unwrap_or(ptr::null()));
    }

    #[inline]
    fn set_in_call(&self, is_in_call: bool) {
        // SAFETY: the pointer is null, or its registration is still there.
        if let Some(status) = unsafe { self.status.get().as_ref() } {
            status.is_in_call.store(is_in_call, Release);
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        this_thread().status.set(ptr::null());
    }
}

fn register() -> Registration {
    let status = Arc::new(ThreadStatus { id: threads::own_id(), is_in_call: AtomicBool::new(false) });
    if let Ok(mut all) = THREADS.try_lock() {
        all.retain(|thread| Arc::strong_count(thread) > 1);
        all.push(status.clone());
    }
    Registration(status)
}

fn real() -> &'static Real {
    // SAFETY: it was set before any replacement was installed.
    unsafe { REAL.get().unwrap_unchecked() }
}

unsafe extern "C-unwind" fn save_thread() -> usize {
    let thread = this_thread();
    if thread.keeps_gil.get() {
        // SAFETY: the caller has the GIL.
        return unsafe { (real().thread_state)() };
    }
    if thread.status.get().is_null() {
        thread.look_up_status();
    }
    thread.set_in_call(true);
    // SAFETY: this is the call that PyTorch meant to make.
    unsafe { (real().save_thread)() }
}

unsafe extern "C-unwind" fn restore_thread(state: usize) {
    let thread = this_thread();
    if thread.keeps_gil.get() {
        return;
    }
    thread.set_in_call(false);
    super::scan_request::let_helper_go_first();
    // SAFETY: this is the call that PyTorch meant to make.
    unsafe { (real().restore_thread)(state) }
}

fn while_waiting<T>(take_gil: impl FnOnce() -> T) -> T {
    WAITING.fetch_add(1, Release);
    let result = take_gil();
    WAITING.fetch_sub(1, Release);
    result
}

unsafe extern "C-unwind" fn acquire_thread(state: usize) {
    // SAFETY: this is the call that PyTorch meant to make.
    while_waiting(|| unsafe { (real().acquire_thread)(state) })
}

unsafe extern "C-unwind" fn ensure_gil() -> c_int {
    // SAFETY: this is the call that PyTorch meant to make.
    while_waiting(|| unsafe { (real().ensure_gil)() })
}

unsafe extern "C-unwind" fn dealloc(object: usize) {
    DEALLOCATIONS.store(DEALLOCATIONS.load(Relaxed) + 1, Relaxed);
    // SAFETY: this is the call that PyTorch meant to make.
    unsafe { (real().dealloc)(object) };
    DEALLOCATIONS.store(DEALLOCATIONS.load(Relaxed) - 1, Relaxed);
}
