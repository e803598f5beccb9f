//! Chooses where the driver layer comes from: CUPTI, or the gpuleak process's uprobes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gpuleak_format::wire::{BACKEND_VARIABLE, Message};
use gpuleak_format::{Fact, Layer, NO_PRIVILEGE, NOT_INJECTED};

use crate::channel::Channel;
use crate::cupti;

const PATIENCE: Duration = Duration::from_secs(10);

static STARTED: AtomicBool = AtomicBool::new(false);
static PROBED: AtomicBool = AtomicBool::new(false);

pub fn is_probed() -> bool {
    PROBED.load(Relaxed)
}

/// From inside the first `cuInit`.
pub fn start(channel: Channel) {
    STARTED.store(true, Relaxed);
    let state = |blind| channel.state(Fact::Sight { layer: Layer::Driver, blind });
    match std::env::var(BACKEND_VARIABLE).as_deref() {
        Ok("ebpf") => ask_for_probes(channel, true, None),
        Ok("none") => state(Some(NO_PRIVILEGE.into())),
        backend => match cupti::subscribe() {
            Err(failure) if backend == Ok("auto") => ask_for_probes(channel, true, Some(failure)),
            result => state(result.err()),
        },
    }
}

/// If CUDA has started and has not loaded the agent, another tool has taken that way in.
pub fn start_late(channel: Channel) {
    if !STARTED.swap(true, Relaxed)
        && matches!(std::env::var(BACKEND_VARIABLE).as_deref(), Ok("ebpf" | "auto"))
    {
        ask_for_probes(channel, false, Some(NOT_INJECTED.into()));
    }
}

fn ask_for_probes(channel: Channel, from_start: bool, cupti_failure: Option<String>) {
    channel.tell(&Message::WantProbes { from_start, cupti_failure });
    let deadline = Instant::now() + PATIENCE;
    while !channel.is_answered() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    if !channel.is_answered() {
        channel.state(Fact::DriverPartial("the job went on before the uprobes were in place".into()));
    }
    PROBED.store(true, Relaxed);
    if from_start {
        cupti::watcher::start_unprompted();
    }
}
