//! What CUDA and the Python bootstrap call.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gpuleak_format::wire::{Message, NO_KEY};
use gpuleak_format::{Fact, Layer, Obstacle};

use crate::channel::{self, Channel, guarded};
use crate::holders::{self, Occasion};
use crate::python::{self, Gil};
use crate::{
    allocator, backward, backward_hook, cupti, details, device_info, devices, driver_layer, dry_run, exit,
    main_thread, native, pools, settings, stacks, steps,
};

/// CUDA calls this as it starts, in any program, because `CUDA_INJECTION64_PATH` names the agent.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    guarded(|| {
        let channel = Channel::open()?;
        hook_allocator(channel);
        driver_layer::start(channel);
        exit::watch();
        Some(())
    });
    1
}

fn hook_allocator(channel: Channel) {
    native::find_interpreter();
    dry_run::start(channel);
    if let Err(reason) = python::attach() {
        channel.state(Fact::Notice(reason));
    }
    channel.state(Fact::Sight { layer: Layer::Live, blind: allocator::hook().err() });
}

/// PyTorch has been imported.
///
/// # Safety
/// As for [`backward_hook::hook`].
#[unsafe(no_mangle)]
unsafe extern "C" fn gpuleak_torch_imported(engine_type: usize) -> bool {
    guarded(|| {
        main_thread::note();
        // If it fails, `hook_allocator` says why, once there is a trace to say it in.
        let _ = python::attach();
        // SAFETY: the caller promises the same.
        unsafe { backward_hook::hook(engine_type) }
    })
    .is_some()
}

/// PyTorch has initialised CUDA, and has allocated nothing yet.
#[unsafe(no_mangle)]
extern "C" fn gpuleak_cuda_started(pools_make_blocks: bool) {
    cupti::POOLS_MAKE_BLOCKS.store(pools_make_blocks, Relaxed);
    guarded(|| {
        let channel = Channel::open()?;
        exit::leave_to_bootstrap();
        channel.warm_up();
        hook_allocator(channel);
        driver_layer::start_late(channel);
        device_info::describe(channel)
    });
}

/// For a release of PyTorch that gpuleak knows. `module_call` is the code of `Module.__call__`, or `None`.
///
/// # Safety
/// This thread holds the GIL, and `module_call` is a Python object.
#[unsafe(no_mangle)]
unsafe extern "C" fn gpuleak_watch_details(module_call: usize) {
    guarded(|| {
        details::watch();
        // SAFETY: the caller promises both.
        let code = unsafe { Gil::assume()?.object(module_call) }?;
        (!code.is_none()).then(|| python::watch_calls_of(code))
    });
}

/// An optimizer has made a step.
///
/// # Safety
/// This thread holds the GIL, and `optimizer` is a Python object.
#[unsafe(no_mangle)]
unsafe extern "C" fn gpuleak_take_census(optimizer: usize) {
    guarded(|| {
        // SAFETY: the caller promises both.
        let optimizer = unsafe { Gil::assume()?.object(optimizer) }?;
        holders::take_census(optimizer.gil(), Some(optimizer))
    });
}

/// `gpuleak.track()` begins or ends. With `in_mid_run`, the process has used the GPU already.
///
/// # Safety
/// `socket` is a C string or null.
#[unsafe(no_mangle)]
unsafe extern "C" fn gpuleak_switch(socket: *const c_char, in_mid_run: bool) -> bool {
    guarded(|| {
        // SAFETY: the caller promises it.
        let socket = (!socket.is_null())
            .then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(socket) }.to_bytes()).into());
        let channel = channel::switch(socket)?;
        channel.state(Fact::Sight { layer: Layer::Driver, blind: Some(Obstacle::Tracking) });
        if in_mid_run {
            let message = serde_json::to_string(&Message::Attached { has_own_root: false }).ok()?;
            channel.send_json(stacks::of_remark(channel, stacks::BEFORE_TRACKING)?, &message);
        }
        Some(())
    })
    .is_some()
}

/// Writes a [`gpuleak_format::Scan`] with the paths to one block, and returns its length or 0.
///
/// # Safety
/// As for [`gpuleak_start_scans`], and `out` has room for `room` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn gpuleak_paths_to(
    scan_inputs: usize,
    address: u64,
    limit_ms: u64,
    out: *mut u8,
    room: usize,
) -> usize {
    guarded(|| {
        python::attach().ok()?;
        // SAFETY: the caller promises all three.
        let (scan_inputs, out) =
            unsafe { (Gil::assume()?.object(scan_inputs)?, std::slice::from_raw_parts_mut(out, room)) };
        let scan = holders::paths_to(scan_inputs, address, Duration::from_millis(limit_ms))?;
        let json = serde_json::to_vec(&scan).ok()?;
        out.get_mut(..json.len())?.copy_from_slice(&json);
        Some(json.len())
    })
    .unwrap_or(0)
}

/// The user has asked for a look at everything, outside any budget.
///
/// # Safety
/// This thread holds the GIL.
#[unsafe(no_mangle)]
unsafe extern "C" fn gpuleak_scan_all(limit_ms: u64) {
    // SAFETY: the caller promises it.
    guarded(|| holders::look_everywhere(unsafe { Gil::assume() }?, Duration::from_millis(limit_ms)));
}

/// Marks a step, unless the allocator has to be asked for its counters.
#[unsafe(no_mangle)]
extern "C" fn gpuleak_mark_quiet_step() -> bool {
    guarded(steps::mark_if_quiet).is_some()
}

/// See [`steps::mark_if_repeated`]. It returns 0 if it has made no mark.
#[unsafe(no_mangle)]
extern "C" fn gpuleak_mark_repeated_step(may_mark: bool) -> u64 {
    guarded(|| steps::mark_if_repeated(may_mark)).unwrap_or(0)
}

/// A mark is coming.
#[unsafe(no_mangle)]
extern "C" fn gpuleak_poll_pools() {
    guarded(|| Channel::current().map(pools::poll));
}

#[unsafe(no_mangle)]
extern "C" fn gpuleak_offset() -> u64 {
    Channel::current().map_or(0, Channel::offset)
}

#[unsafe(no_mangle)]
extern "C" fn gpuleak_used_devices() -> u64 {
    devices::used()
}

/// Sends a [`gpuleak_format::wire::Message`].
///
/// # Safety
/// `json` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn gpuleak_send(json: *const c_char, with_stack: bool) {
    guarded(|| {
        let channel = Channel::open()?;
        // SAFETY: the caller promises it.
        let json = unsafe { CStr::from_ptr(json) }.to_str().ok()?;
        channel.send_json(if with_stack { stacks::current(channel) } else { NO_KEY }, json);
        Some(())
    });
}

/// The job's own profiler is about to ask for CUPTI.
#[unsafe(no_mangle)]
extern "C" fn gpuleak_release_cupti() {
    guarded(cupti::give_way);
}

/// From now on, `send_segments` is called when the cache has grown far beyond what is live.
///
/// # Safety
/// As for [`holders::scan_request::start`].
#[unsafe(no_mangle)]
unsafe extern "C" fn gpuleak_start_looking(send_segments: usize) {
    // SAFETY: the caller promises it.
    guarded(|| unsafe { holders::scan_request::start(send_segments) });
}

/// It fails in an interpreter whose objects the agent cannot read.
///
/// # Safety
/// This thread holds the GIL, and `scan_inputs` is the dict that `holders.py` makes.
#[unsafe(no_mangle)]
unsafe extern "C" fn gpuleak_start_scans(scan_inputs: usize) -> bool {
    // SAFETY: the caller promises both.
    guarded(|| holders::start(unsafe { Gil::assume()?.object(scan_inputs) }?)).is_some()
}

/// Whether a thread is in the middle of something that would keep a scan from reading everything.
///
/// # Safety
/// As for [`gpuleak_start_scans`].
#[unsafe(no_mangle)]
unsafe extern "C" fn gpuleak_should_scan_wait(scan_inputs: usize) -> bool {
    guarded(|| {
        python::attach().ok()?;
        // SAFETY: the caller promises both.
        holders::should_wait(unsafe { Gil::assume()?.object(scan_inputs) }?)
    })
    .unwrap_or(false)
}

/// An allocation has failed, or the job is ending.
///
/// # Safety
/// This thread holds the GIL.
#[unsafe(no_mangle)]
unsafe extern "C" fn gpuleak_scan_now(is_exit: bool) {
    let occasion = if is_exit { Occasion::Exit } else { Occasion::FailedAllocation };
    // SAFETY: the caller promises it.
    guarded(|| holders::look(unsafe { Gil::assume() }?, occasion));
}

/// How many calls of `backward()` have begun.
#[unsafe(no_mangle)]
extern "C" fn gpuleak_backward_calls() -> u64 {
    backward::calls_begun()
}

/// On all devices.
#[unsafe(no_mangle)]
extern "C" fn gpuleak_live_blocks() -> u64 {
    holders::scan_trigger::live().0
}

/// The job may empty its environment at any time, so the bootstrap passes on how it was at the start.
///
/// # Safety
/// Both are C strings.
#[unsafe(no_mangle)]
unsafe extern "C" fn gpuleak_remember_variable(name: *const c_char, value: *const c_char) {
    // SAFETY: the caller promises it.
    let text = |pointer| OsStr::from_bytes(unsafe { CStr::from_ptr(pointer) }.to_bytes());
    guarded(|| settings::remember(text(name), text(value)));
}

#[unsafe(no_mangle)]
extern "C" fn gpuleak_begin_phase() {
    guarded(holders::begin_phase);
}

/// The interpreter is about to free its threads' frames.
///
/// # Safety
/// This thread holds the GIL.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn gpuleak_python_ending() {
    // SAFETY: the caller promises it.
    unsafe { holders::scan_request::stop() };
    python::stop_reading();
}
