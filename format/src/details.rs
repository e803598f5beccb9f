//! What format 2 knows of a block besides its size and stack.

use serde::{Deserialize, Serialize};

use crate::{Device, Position};

/// Contexts, shapes and modules are numbered from 1, and 0 is unknown.
pub type ContextId = u32;
pub type ShapeId = u32;
pub type ModuleId = u32;
pub const NO_MODULE: ModuleId = 0;

/// The default has every field unknown, as in format 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    /// What the allocator was asked for, before it rounded up. 0 is unknown.
    pub requested: u64,
    pub context: ContextId,
    pub shape: ShapeId,
}

impl Details {
    pub fn is_unknown(&self) -> bool {
        *self == Self::default()
    }

    pub fn requested_bytes(&self) -> Option<u64> {
        (self.requested > 0).then_some(self.requested)
    }
}

/// What a thread was doing when it allocated. Many blocks share one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Context {
    /// The `cudaStream_t`. The default stream's is 0.
    pub stream: u64,
    /// The innermost that was being called; in backward, the one whose forward made the running node; for a
    /// gradient, its weight's.
    pub module: ModuleId,
    /// The class of the autograd node that was running, such as `AddmmBackward0`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// `None` if only the stream is known, as in a snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flags: Option<Flags>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Flags {
    /// One of PyTorch's kernels asked for plain bytes, and not for a tensor.
    pub is_scratch: bool,
    pub is_autocast_copy: bool,
    /// The thread had made an autograd node since its last allocation.
    pub is_differentiable: bool,
    pub is_grad_disabled: bool,
    /// Autograd has made it a `.grad`.
    pub is_gradient: bool,
}

/// Of the tensor that a block was allocated for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    pub dtype: String,
    pub sizes: Vec<u64>,
}

/// An `nn.Module`. A later fact with the same number replaces this one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Module {
    pub id: ModuleId,
    pub class: String,
    /// As its outermost module's `named_modules()` gives it. `None` until a census has met it.
    pub name: Option<String>,
    pub parent: ModuleId,
}

impl Module {
    /// Its index in a `Sequential` or a `ModuleList`.
    pub fn number(&self) -> Option<u64> {
        self.name.as_ref()?.rsplit('.').next()?.parse().ok()
    }
}

/// What a model or an optimizer keeps in a block. Of several, the first counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Member {
    Weight,
    Buffer,
    /// An optimizer updates it, and no module is known to have it.
    Optimized,
    Gradient,
    OptimizerState,
    /// An argument of the outermost running module.
    Input,
}

/// It holds for the whole life of the block that was born at this position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub born: Position,
    pub member: Member,
    pub module: ModuleId,
}

/// What the optimizers' weights on a device still lacked when an allocation failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Unallocated {
    pub position: Position,
    pub device: Device,
    pub gradient_bytes: u64,
    /// `None` if gpuleak does not know how much state one of the optimizers keeps.
    pub state_bytes: Option<u64>,
    /// What a step takes for a moment, besides that state.
    pub step_bytes: u64,
    /// Their classes.
    pub optimizers: Vec<String>,
}

/// `(0, 0)` is the general pool; others belong to a CUDA graph or a `MemPool`.
pub type PoolId = (u64, u64);
pub const GENERAL_POOL: PoolId = (0, 0);

/// A stretch of the run in which allocations could go to a private pool. It replaces one with the same start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolSpan {
    pub from: Position,
    pub to: Position,
    /// The private pools' segments at its end, or `None` if it has not ended or there was no time to ask.
    pub segments: Option<Vec<PoolSegment>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolSegment {
    pub device: Device,
    pub address: u64,
    pub size: u64,
    pub pool: PoolId,
}
