//! Why an allocation failed: `fragmentation`, or a plain `oom`.

use super::{Case, Finding, Kind, Severity};
use crate::failure::{Cache, Failure};
use crate::units::{count, size};

/// Under a Trainer they all have one site, so the inner frames tell them apart.
const PHASES: [(&str, &str); 3] = [
    ("torch/autograd/graph.py", "backward"),
    ("torch/nn/modules/", "a forward"),
    ("torch/optim/", "the optimizer"),
];

/// `others` are the findings so far, one of which may be the cause.
pub fn judge(case: &Case, failure: &Failure, others: &[Finding]) -> Finding {
    let (device, request) = (failure.device, failure.requested_bytes);
    // The reserve has been this much larger, so the device had that to give.
    let reserved = failure.mark.figures(device).and_then(|figures| figures.reserved_bytes).unwrap_or(0);
    let headroom =
        case.survey.peaks.get(&device).map_or(0, |peaks| peaks.peak_reserved.saturating_sub(reserved));
    let free = failure.cache.as_ref().map_or(0, |cache| cache.free_bytes);
    let is_cause = |other: &&Finding| {
        other.device == device
            && other.severity != Severity::Info
            && other.bytes
                >= if other.severity == Severity::Leak {
                    free.max(request / 2)
                } else {
                    request.saturating_sub(headroom).max(free)
                }
    };
    let cause = others.iter().find(is_cause);
    let severity = Severity::waste_if(failure.is_fatal && cause.is_none());
    let is_fragmented = |cache: &&Cache| {
        cause.is_none()
            && cache.free_bytes.saturating_add(headroom) >= request
            && cache.free_bytes >= request / 4
    };
    let mut finding = match failure.cache.as_ref().filter(is_fragmented) {
        Some(cache) => fragmentation(case, failure, cache, severity),
        None => {
            let advice = match cause {
                _ if !failure.is_fatal => "Nothing to change, if the job expects this error.".into(),
                Some(cause) => format!("Fix the {} finding first: its {} took the room.", cause.kind.name(), size(cause.bytes)),
                None if failure.live_bytes.is_some_and(|live| request > live) => {
                    "Make this one tensor smaller: work on it in chunks, or bound the size of its input.".into()
                }
                None => "What was live does not fit: use a smaller batch, mixed precision or activation checkpointing.".into(),
            };
            let mut finding = Finding::new(Kind::Oom, severity, device, request, advice);
            let live = failure.live_bytes.map_or(String::new(), |live| format!(", with {} live", size(live)));
            finding.evidence.push(format!("There was no room for {}{live}.", size(request)));
            finding
        }
    };
    finding.sites = case.sites([(failure.mark.stack, request)].into_iter());
    let frames = || case.process.stacks.innermost_first(failure.mark.stack);
    let phase =
        PHASES.iter().find(|(folder, _)| frames().take(8).any(|frame| frame.file.starts_with(folder)));
    finding.evidence.extend(phase.map(|(_, phase)| format!("It failed in {phase}.")));
    if !failure.is_fatal {
        finding.evidence.push(format!("The job survived {}.", count(failure.count as u64, "such error")));
    }
    finding
}

fn fragmentation(case: &Case, failure: &Failure, cache: &Cache, severity: Severity) -> Finding {
    let is_private = cache.private_free_bytes > cache.free_bytes / 2;
    let advice = match () {
        () if is_private => {
            "Share one pool among the CUDA graphs with pool=, or delete the graphs and pools that are done."
        }
        () if cache.is_expandable => {
            "The segments are expandable already: allocate what lasts first, and on one stream."
        }
        () if case.process.packages.get("torch").is_some_and(|torch| torch.version.starts_with("2.0.")) => {
            "Try PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:32, or PyTorch 2.1 or later, which has expandable segments."
        }
        () => "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which lets PyTorch use the pieces.",
    };
    let mut finding = Finding::new(Kind::Fragmentation, severity, failure.device, cache.free_bytes, advice);
    let why = match () {
        () if cache.largest_free_bytes < failure.requested_bytes => {
            format!("the largest piece was {}", size(cache.largest_free_bytes))
        }
        () if is_private => "most of it belongs to private pools".into(),
        () => "the large pieces belong to another stream or pool".into(),
    };
    finding.evidence.push(format!(
        "There was no room for {} although {} were reserved and free: {why}.",
        size(failure.requested_bytes),
        size(cache.free_bytes)
    ));
    finding
}
