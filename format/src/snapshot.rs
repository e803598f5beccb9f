//! The caching allocator's own account of its segments.

use serde::{Deserialize, Serialize};

use crate::{Device, GENERAL_POOL, MarkKind, PoolId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The kind of the mark that it was taken for. Without one, the cache had grown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mark: Option<MarkKind>,
    pub segments: Vec<Segment>,
    /// For a failed allocation. Release 0.1 did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub room: Option<Room>,
}

/// What PyTorch knew of a device when it gave up on an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Room {
    /// The most that it may reserve: the card, or the process's fraction of it.
    pub limit_bytes: u64,
    /// What the driver had left.
    pub free_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    pub device: Device,
    pub address: u64,
    pub stream: u64,
    pub pool: PoolId,
    /// It serves requests of at most 1 MiB.
    pub small: bool,
    pub expandable: bool,
    /// Sizes and states in address order, with no gaps.
    pub blocks: Vec<(u64, BlockState)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BlockState {
    Live,
    /// Freed, but waiting for another stream.
    Deferred,
    Free,
}

impl Segment {
    pub fn size(&self) -> u64 {
        self.blocks.iter().fold(0, |sum, (size, _)| sum.saturating_add(*size))
    }

    pub fn bytes_in(&self, state: BlockState) -> u64 {
        self.pieces(state).fold(0, |sum, (_, size)| sum.saturating_add(size))
    }

    /// It belongs to a CUDA graph or a `MemPool`.
    pub fn is_private(&self) -> bool {
        self.pool != GENERAL_POOL
    }

    /// The address and size of each block in `state`.
    pub fn pieces(&self, state: BlockState) -> impl Iterator<Item = (u64, u64)> {
        let mut next = self.address;
        self.blocks.iter().filter_map(move |&(size, found)| {
            let address = next;
            next = next.saturating_add(size);
            (found == state).then_some((address, size))
        })
    }
}

impl Snapshot {
    pub fn on(&self, device: Device) -> impl Iterator<Item = &Segment> + Clone {
        self.segments.iter().filter(move |segment| segment.device == device)
    }
}
