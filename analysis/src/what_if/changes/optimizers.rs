//! A fused, an 8-bit or a sharded optimizer.

use std::cmp::Reverse;

use gpuleak_libraries::training::{ADAM_FILES, FEWEST_QUANTIZED_ELEMENTS, SHARDING_FOLDERS};
use rustc_hash::FxHashSet;

use super::{dtype_of, has_frame};
use crate::what_if::workload::{NEVER, Request, Workload};
use crate::{Case, Part, Phase, Role, total};

const FLOAT32_BYTES: u64 = 4;
/// bitsandbytes keeps a float32 scale for each block of this many 8-bit values.
const QUANTIZED_BLOCK: u64 = 256;

fn is_temporary_of_step(request: &Request) -> bool {
    request.used.role == Role::Temporaries && request.used.is_in(Phase::Optimizer)
}

fn is_state(request: &Request) -> bool {
    request.used.role == Role::OptimizerState && request.used.part.is_none()
}

/// Whether PyTorch's own Adam or AdamW has stepped, or was about to.
pub fn uses_adam(case: &Case, workload: &Workload, waiting_optimizers: &[String]) -> bool {
    let is_adams =
        |request: &Request| has_frame(case, request, |frame| ADAM_FILES.contains(&frame.file.as_str()));
    let mut in_steps = workload.requests.iter().filter(|request| request.used.is_in(Phase::Optimizer));
    waiting_optimizers.iter().any(|class| class == "Adam" || class == "AdamW") || in_steps.any(is_adams)
}

/// Whether a library has spread the optimizer's state over the ranks already.
pub fn is_sharded(case: &Case, workload: &Workload) -> bool {
    let stacks = FxHashSet::from_iter(workload.requests.iter().map(|request| request.stack));
    let mut frames = stacks.into_iter().flat_map(|stack| case.process.stacks.innermost_first(stack));
    frames.any(|frame| SHARDING_FOLDERS.iter().any(|folder| frame.file.starts_with(folder)))
}

/// A fused step works in place.
pub fn fuse_optimizer(workload: &mut Workload) {
    for request in workload.requests.iter_mut().filter(|request| is_temporary_of_step(request)) {
        request.remove();
    }
}

pub fn quantize_optimizer(case: &Case, workload: &mut Workload) {
    fuse_optimizer(workload);
    for request in workload.requests.iter_mut().filter(|request| is_state(request)) {
        let is_half = dtype_of(case, request).is_some_and(|dtype| dtype.ends_with("float16"));
        let elements = request.bytes / if is_half { FLOAT32_BYTES / 2 } else { FLOAT32_BYTES };
        if elements >= FEWEST_QUANTIZED_ELEMENTS {
            request.resize(elements + elements.div_ceil(QUANTIZED_BLOCK) * FLOAT32_BYTES);
        }
    }
}

/// Each weight goes whole to the rank that has least, the largest first. The fullest rank counts.
pub fn shard_optimizer(workload: &mut Workload, ranks: u64, is_parallel: bool) {
    if !is_parallel && !workload.requests.iter().any(|request| request.used.part == Some(Part::DdpBuckets)) {
        add_ddp_buckets(workload);
    }
    let state_sizes = FxHashSet::from_iter(
        workload.requests.iter().filter(|request| is_state(request)).map(|request| request.bytes),
    );
    let weights = workload.requests.iter().filter(|request| request.used.role == Role::Weights);
    let mut sizes =
        Vec::from_iter(weights.map(|request| request.bytes).filter(|bytes| state_sizes.contains(bytes)));
    sizes.sort_unstable_by_key(|&bytes| Reverse(bytes));
    let mut shares = vec![0u64; sizes.len().min(ranks as usize)];
    for &bytes in &sizes {
        if let Some(least) = shares.iter_mut().min() {
            *least = least.saturating_add(bytes);
        }
    }
    let Some(&fullest) = shares.iter().max() else { return };
    let all = total(sizes.into_iter());
    for request in
        workload.requests.iter_mut().filter(|request| is_state(request) || is_temporary_of_step(request))
    {
        request.scale(fullest, all);
    }
}

/// A job of one process needs DDP first, which keeps a copy of the gradients.
fn add_ddp_buckets(workload: &mut Workload) -> Option<()> {
    let step = workload.requests.iter().find(|request| is_state(request))?.born;
    let start = workload.requests.iter().find(|request| request.used.is_in(Phase::Forward))?.born;
    let gradients = workload
        .requests
        .iter()
        .filter(|request| request.used.role == Role::Gradients && request.is_live_at(step));
    let buckets = Vec::from_iter(gradients.map(|gradient| gradient.copy_at(start, NEVER)));
    workload.requests.extend(buckets);
    Some(())
}
