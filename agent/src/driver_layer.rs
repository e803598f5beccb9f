//! Chooses where the driver layer comes from: CUPTI, or the gpuleak process's uprobes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gpuleak_format::wire::{BACKEND_VARIABLE, INJECTION_VARIABLE, Message};
use gpuleak_format::{Fact, Layer, Obstacle};

use crate::channel::Channel;
use crate::{cupti, exit, settings};

const PATIENCE: Duration = Duration::from_secs(10);
const EMPTIED_ENVIRONMENT: &str = "the job had removed CUDA_INJECTION64_PATH from its environment when CUDA \
    started, so its first driver calls were not seen";

static STARTED: AtomicBool = AtomicBool::new(false);

/// From inside the first `cuInit`.
pub fn start(channel: Channel) {
    STARTED.store(true, Relaxed);
    choose_source(channel, true);
}

/// For a process in which CUDA has started, and may not have loaded the agent.
pub fn start_late(channel: Channel) {
    if STARTED.swap(true, Relaxed) {
        return;
    }
    if std::env::var_os(INJECTION_VARIABLE).is_none() && settings::variable(INJECTION_VARIABLE).is_some() {
        choose_source(channel, false);
        channel.state(Fact::DriverPartial(EMPTIED_ENVIRONMENT.into()));
    } else if matches!(backend().as_deref(), Some("ebpf" | "auto")) {
        // Another tool has taken that way in, and CUPTI is left to it.
        ask_for_probes(channel, false, Some(Obstacle::NotInjected));
    }
}

fn backend() -> Option<String> {
    settings::variable(BACKEND_VARIABLE)?.into_string().ok()
}

fn choose_source(channel: Channel, from_start: bool) {
    let state = |blind| channel.state(Fact::Sight { layer: Layer::Driver, blind });
    match backend().as_deref() {
        Some("ebpf") => ask_for_probes(channel, from_start, None),
        Some("none") => state(Some(Obstacle::NoPrivilege)),
        backend => match cupti::subscribe() {
            Err(failure) if backend == Some("auto") => ask_for_probes(channel, from_start, Some(failure)),
            result => state(result.err()),
        },
    }
}

fn ask_for_probes(channel: Channel, from_start: bool, cupti_failure: Option<Obstacle>) {
    channel.tell(&Message::WantProbes { from_start, cupti_failure });
    let deadline = Instant::now() + PATIENCE;
    while !channel.is_answered() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    if !channel.is_answered() {
        channel.state(Fact::DriverPartial("the job went on before the eBPF probes were in place".into()));
    }
    exit::note_probed();
    if from_start {
        cupti::watcher::start_unprompted();
    }
}
