//! What CUDA and the Python bootstrap call.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpuleak_format::wire::{Message, NO_KEY};
use gpuleak_format::{Fact, Layer, MarkKind};

use crate::channel::{Channel, guarded};
use crate::{allocator, backward, cupti, devices, python, stacks};

/// The bootstrap has seen CUDA start, so it describes the devices and marks the exit.
static BOOTSTRAPPED: AtomicBool = AtomicBool::new(false);

/// CUDA calls this as it starts, in any program, because `CUDA_INJECTION64_PATH` names the agent.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    guarded(|| {
        let channel = Channel::open()?;
        hook_allocator(channel);
        channel.state(Fact::Sight { layer: Layer::Driver, blind: cupti::subscribe().err() });
        // SAFETY: the agent is never unloaded.
        unsafe { libc::atexit(at_exit) };
        Some(())
    });
    1
}

fn hook_allocator(channel: Channel) {
    if let Err(reason) = python::attach() {
        channel.state(Fact::Notice(reason));
    }
    channel.state(Fact::Sight { layer: Layer::Live, blind: allocator::hook().err().map(Into::into) });
}

extern "C" fn at_exit() {
    guarded(|| {
        let channel = Channel::current().filter(|_| !BOOTSTRAPPED.load(Relaxed) && devices::used() != 0)?;
        devices::describe(channel);
        channel.tell(&Message::Mark { kind: MarkKind::Exit, since: 0, counters: Vec::new() });
        Some(())
    });
}

/// PyTorch has been imported.
///
/// # Safety
/// As for [`backward::hook`].
#[unsafe(no_mangle)]
unsafe extern "C" fn gpuleak_torch_imported(engine_type: usize) -> bool {
    guarded(|| {
        // If it fails, `hook_allocator` says why, once there is a trace to say it in.
        let _ = python::attach();
        // SAFETY: the caller promises the same.
        unsafe { backward::hook(engine_type) }
    })
    .is_some()
}

/// PyTorch has initialised CUDA, and has allocated nothing yet.
#[unsafe(no_mangle)]
extern "C" fn gpuleak_cuda_started() {
    guarded(|| {
        let channel = Channel::open()?;
        BOOTSTRAPPED.store(true, Relaxed);
        channel.warm_up();
        hook_allocator(channel);
        devices::describe(channel)
    });
}

#[unsafe(no_mangle)]
extern "C" fn gpuleak_offset() -> u64 {
    Channel::current().map_or(0, Channel::offset)
}

#[unsafe(no_mangle)]
extern "C" fn gpuleak_used_devices() -> u64 {
    devices::used()
}

/// Sends a [`Message`].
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
    guarded(|| {
        let blind = Some(cupti::release().then_some(cupti::LEFT_TO_PROFILER)?.into());
        Channel::current().map(|channel| channel.state(Fact::Sight { layer: Layer::Driver, blind }))
    });
}

/// The interpreter is about to free its threads' frames.
#[unsafe(no_mangle)]
extern "C" fn gpuleak_python_ending() {
    python::stop_reading();
}
