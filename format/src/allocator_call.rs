//! What a replay of the allocator needs to know besides the blocks.

use serde::{Deserialize, Serialize};

use crate::{Device, Position};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AllocatorCall {
    EmptyCache,
    SetFraction {
        device: Device,
        fraction: f64,
    },
    /// In the form of `PYTORCH_CUDA_ALLOC_CONF`.
    SetSettings(String),
    /// A block that waited for another stream can be used again. Only snapshots say so.
    CompleteFree {
        device: Device,
        address: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlacedCall {
    pub position: Position,
    pub call: AllocatorCall,
}
