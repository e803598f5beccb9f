//! Changes to a job, as edits of its requests. They rest on roles and modules, so their results are estimates.

mod batch;
mod checkpointing;
mod loss;
mod no_grad;
mod optimizers;
mod precision;

pub use batch::Batch;
pub(super) use batch::{batch_size, scale_batch, split_into_chunks};
pub use checkpointing::LayerNames;
pub(super) use checkpointing::{Layers, checkpoint};
use gpuleak_format::Frame;
pub(super) use loss::chunk_loss;
pub(super) use no_grad::disable_grad;
pub(super) use optimizers::{fuse_optimizer, is_sharded, quantize_optimizer, shard_optimizer, uses_adam};
pub(super) use precision::convert_to_bfloat16;

use super::workload::Request;
use crate::allocator::AllocatorSettings;
use crate::{Case, Finding, FrameId, Kind};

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
    Checkpointing(LayerNames),
    ChunkedLoss(u64),
    EightBitOptimizer,
    Bfloat16,
    ShardedOptimizer {
        ranks: u64,
    },
}

impl JobChange {
    pub(super) fn fixing(finding: &Finding) -> Self {
        Self::FixFinding { kind: finding.kind, site: finding.site() }
    }
}

fn has_frame(case: &Case, request: &Request, wanted: impl Fn(&Frame) -> bool) -> bool {
    case.process.stacks.innermost_first(request.stack).any(wanted)
}

/// It is unknown for a tensor that got its memory by being resized.
fn dtype_of<'a>(case: &Case<'a>, request: &Request) -> Option<&'a str> {
    let shape = case.process.catalog.shape(request.details())?;
    Some(shape.dtype.as_str()).filter(|dtype| !dtype.is_empty())
}
