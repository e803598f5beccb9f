//! What a trace cannot tell, and why.

use gpuleak_analysis::{Blindness, DriverGap, Process};
use gpuleak_format::{Layer, Losses, Obstacle};
use gpuleak_trace::Trace;

use super::dry_run;
use super::text::count;

const UNMARKED: &str = "there are no step, load or Lightning marks: gpuleak did not see this process import \
    PyTorch. That happens under python -I, -E or -S, if the job replaces PYTHONPATH, or if it loads torch \
    with exec_module";

const LATE_FREES: &str = "the history has no free_requested events (skip_actions), so a block that waited for \
    another stream counts as live until its free completed, or is left out if it still waited at the end";

pub fn obstacle(obstacle: &Obstacle) -> String {
    let sentence = match obstacle {
        Obstacle::NoPytorch => "the process had not loaded PyTorch's CUDA allocator",
        Obstacle::SilentPytorch => "this build of PyTorch does not report its blocks",
        Obstacle::NotInjected => "CUDA did not load gpuleak through CUDA_INJECTION64_PATH",
        Obstacle::NoPrivilege => {
            "gpuleak could not use the eBPF probes of --backend ebpf; leave that flag out"
        }
        Obstacle::NoDriver => "the process had not loaded libcuda.so",
        Obstacle::PoolWithoutAgent => {
            "with backend:cudaMallocAsync, gpuleak attach cannot see tensors; use gpuleak trace"
        }
        Obstacle::Snapshot => "a snapshot covers only PyTorch's allocator",
        Obstacle::Tracking => "gpuleak.track() follows only PyTorch's allocator",
        Obstacle::AgentFailed => {
            "gpuleak's library in the job failed and turned itself off; please report this"
        }
        Obstacle::CuptiNotFound => "CUPTI was not found; set GPULEAK_CUPTI to the path of libcupti.so",
        Obstacle::CuptiTaken => "another profiler or a debugger holds CUPTI; run the job without it",
        Obstacle::CuptiLeftToProfiler => {
            "gpuleak left CUPTI to the job's profiler, as only one tool can use it; trace without the \
             profiler"
        }
        Obstacle::CuptiCannotGiveWay => {
            "gpuleak may not change CUPTI's code here, so it could not hand CUPTI over if the job started a \
             profiler; use --backend ebpf"
        }
        Obstacle::CuptiTurnedOff => {
            "CUPTI failed and turned itself off; set GPULEAK_CUPTI to a libcupti.so that fits the driver"
        }
        Obstacle::CuptiCallFailed { function, error } => &format!(
            "{function} failed with error {error}; check that NVIDIA's driver is installed, and set \
             GPULEAK_CUPTI to a libcupti.so that is no newer than it"
        ),
        Obstacle::Other(message) => message,
    };
    sentence.into()
}

/// Why a layer cannot be seen, or `None` if it can.
pub fn blindness(process: &Process, layer: Layer) -> Option<String> {
    Some(match process.blindness(layer)? {
        Blindness::Obstacle(cause) => obstacle(cause),
        Blindness::NoCaching => {
            "PYTORCH_NO_CUDA_MEMORY_CACHING bypasses PyTorch's caching allocator; unset it to trace tensors"
                .into()
        }
        Blindness::Backend(backend) => {
            format!(
                "the {backend} allocator backend does not report its blocks; use backend:native to trace \
                 tensors"
            )
        }
        Blindness::PoolUnseen(cause) => {
            format!(
                "with backend:cudaMallocAsync, gpuleak needs CUPTI to see tensors, and {}",
                obstacle(cause)
            )
        }
    })
}

/// The notice that says why the driver layer, or its totals, are unknown.
pub fn about_driver(process: &Process) -> Option<String> {
    if let Some(reason) = blindness(process, Layer::Driver) {
        return Some(format!("driver memory is unknown: {reason}"));
    }
    let reason = match process.driver_partial.as_ref()? {
        DriverGap::BeforeAttach => "gpuleak did not see what the process allocated before the attach",
        DriverGap::Stated(reason) => reason,
    };
    Some(format!("the driver's totals are unknown: {reason}"))
}

pub fn notices(trace: &Trace) -> Vec<String> {
    trace.shortfall.iter().cloned().chain(notices_so_far(trace)).collect()
}

/// For a trace that is still being written, whose lack of an end is no fault.
pub fn notices_so_far(trace: &Trace) -> Vec<String> {
    let process = &trace.process;
    let mut notices = Vec::from_iter(process.dry_run.setup.as_ref().map(|_| dry_run::NOTICE.to_owned()));
    if let Some(reason) = blindness(process, Layer::Live).filter(|_| process.has_pytorch()) {
        notices.push(format!("live memory is unknown: {reason}"));
    }
    notices.extend(about_driver(process));
    if process.sees(Layer::Live) && process.allocator.is_none() && process.before_attach.is_none() {
        notices.push(UNMARKED.into());
    }
    notices.extend(process.losses.map(|Losses { full_ring, too_many_calls, stacks }| {
        format!(
            "the eBPF probes lost {} to a full buffer and {too_many_calls} to too many calls at once, and \
             left out {}; gpuleak was stopped or had too little CPU",
            count(full_ring, "event"),
            count(stacks, "stack")
        )
    }));
    if let thinned @ 1.. = trace.thinned_events() {
        notices.push(format!(
            "{} were thinned out, to keep the trace under --max-size. Marks, peaks and live blocks are exact; \
             findings and loop marks count only the iterations that were kept, and miss growth that is rare in those",
            count(thinned, "old event")
        ));
    }
    if process.has_late_frees {
        notices.push(LATE_FREES.into());
    }
    notices.extend(process.notices.iter().cloned());
    notices
}
