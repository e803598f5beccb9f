//! Changes to a job, as edits of its requests. They rest on roles and modules, so their results are estimates.

mod batch;
mod checkpointing;
mod no_grad;

pub use batch::Batch;
pub(super) use batch::{batch_size, scale_batch, split_into_chunks};
pub(super) use checkpointing::{Layers, checkpoint};
use gpuleak_format::Frame;
use gpuleak_libraries::training::{ADAM_FILES, FEWEST_QUANTIZED_ELEMENTS, FLOAT32_LOSSES, SHARDING_FOLDERS};
pub(super) use no_grad::disable_grad;
use rustc_hash::FxHashSet;

use super::workload::{Request, Workload};
use crate::allocator::AllocatorSettings;
use crate::{Case, FrameId, Kind, ModuleName, Part, Phase, Role};

const FLOAT32: &str = "float32";
const FLOAT32_BYTES: u64 = 4;
/// bitsandbytes keeps a float32 scale for each block of this many 8-bit values.
const QUANTIZED_BLOCK: u64 = 256;

/// In the order in which they are offered: the smallest edits first, and last those that change the results.
#[derive(Clone, Debug, PartialEq)]
pub enum JobChange {
    Setting(AllocatorSettings),
    FixFinding {
        kind: Kind,
        site: Option<FrameId>,
    },
    NoGrad,
    FusedOptimizer,
    Batch(Batch),
    /// Of the tensor that failed.
    Chunks(u64),
    Checkpointing {
        layers: ModuleName,
        count: usize,
    },
    ChunkedLoss(u64),
    EightBitOptimizer,
    Bfloat16,
    ShardedOptimizer {
        ranks: u64,
    },
}

fn has_frame(case: &Case, request: &Request, wanted: impl Fn(&Frame) -> bool) -> bool {
    case.process.stacks.innermost_first(request.stack).any(wanted)
}

fn is_float32(case: &Case, request: &Request) -> bool {
    case.process.catalog.shape(request.details()).is_some_and(|shape| shape.dtype == FLOAT32)
}

fn is_temporary_of_step(request: &Request) -> bool {
    request.used.role == Role::Temporaries && request.used.is_in(Phase::Optimizer)
}

/// Whether PyTorch's own Adam or AdamW has stepped, or was about to.
pub(super) fn uses_adam(case: &Case, workload: &Workload, waiting_optimizers: &[String]) -> bool {
    let is_adams =
        |request: &Request| has_frame(case, request, |frame| ADAM_FILES.contains(&frame.file.as_str()));
    let mut in_steps = workload.requests.iter().filter(|request| request.used.is_in(Phase::Optimizer));
    waiting_optimizers.iter().any(|class| class == "Adam" || class == "AdamW") || in_steps.any(is_adams)
}

/// A fused step works in place.
pub(super) fn fuse_optimizer(workload: &mut Workload) {
    for request in workload.requests.iter_mut().filter(|request| is_temporary_of_step(request)) {
        request.remove();
    }
}

pub(super) fn quantize_optimizer(case: &Case, workload: &mut Workload) {
    fuse_optimizer(workload);
    let is_state =
        |request: &&mut Request| request.used.role == Role::OptimizerState && request.used.part.is_none();
    for request in workload.requests.iter_mut().filter(is_state) {
        let shape = case.process.catalog.shape(request.details());
        let is_half = shape.is_some_and(|shape| shape.dtype.ends_with("float16"));
        let elements = request.bytes / if is_half { FLOAT32_BYTES / 2 } else { FLOAT32_BYTES };
        if elements >= FEWEST_QUANTIZED_ELEMENTS {
            request.resize(elements + elements.div_ceil(QUANTIZED_BLOCK) * FLOAT32_BYTES);
        }
    }
}

pub(super) fn shard_optimizer(workload: &mut Workload, ranks: u64) {
    for request in &mut workload.requests {
        if request.used.role == Role::OptimizerState || is_temporary_of_step(request) {
            request.scale(1, ranks);
        }
    }
}

/// The model's own dtype. A job under autocast has its activations in half precision already, and is left as it is.
pub(super) fn convert_to_bfloat16(case: &Case, workload: &mut Workload) {
    if workload.requests.iter().any(|request| request.used.part == Some(Part::AutocastCopies)) {
        return;
    }
    let mut in_loss = workload.requests.iter().filter(|request| request.used.is_in_loss);
    let keeps_loss =
        in_loss.any(|request| has_frame(case, request, |frame| frame.file.starts_with(FLOAT32_LOSSES)));
    for request in workload.requests.iter_mut().filter(|request| is_float32(case, request)) {
        if !(matches!(request.used.role, Role::Workspaces | Role::Other)
            || keeps_loss && request.used.is_in_loss)
        {
            request.scale(1, 2);
        }
    }
}

/// The output layer and the loss see one chunk of the rows at a time, so all that has the logits' shape shrinks.
pub(super) fn chunk_loss(case: &Case, workload: &mut Workload, chunks: u64) -> Option<()> {
    let width_of = |request: &Request| {
        case.process.catalog.shape(request.details()).and_then(|shape| shape.sizes.last())
    };
    let in_loss =
        workload.requests.iter().filter(|request| request.used.is_in_loss && request.used.follows_batch);
    let logits = *in_loss.max_by_key(|request| request.bytes)?;
    let is_like_logits = |request: &Request| match width_of(&logits) {
        Some(width) => width_of(request) == Some(width),
        None => request.bytes == logits.bytes,
    };
    // An output as wide as the layers before it is no larger than theirs, and cannot be told from them.
    let is_in_layer = |request: &Request| {
        let catalog = &case.process.catalog;
        let is_inner = catalog.modules_outwards(request.used.module).count() > 1;
        is_inner && request.used.is_in(Phase::Forward) && !request.used.is_in_loss
    };
    let alike =
        workload.requests.iter().filter(|request| request.used.follows_batch && is_like_logits(request));
    let mut makers = alike.filter(|request| is_in_layer(request)).map(|request| request.used.module);
    let first_maker = makers.next();
    makers.all(|maker| Some(maker) == first_maker).then_some(())?;
    for request in
        workload.requests.iter_mut().filter(|request| request.used.follows_batch && is_like_logits(request))
    {
        request.scale(1, chunks);
    }
    Some(())
}

/// Whether a library has spread the optimizer's state over the ranks already.
pub(super) fn is_sharded(case: &Case, workload: &Workload) -> bool {
    let stacks = FxHashSet::from_iter(workload.requests.iter().map(|request| request.stack));
    let mut frames = stacks.into_iter().flat_map(|stack| case.process.stacks.innermost_first(stack));
    frames.any(|frame| SHARDING_FOLDERS.iter().any(|folder| frame.file.starts_with(folder)))
}
