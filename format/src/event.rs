//! Changes to GPU memory, and the state that they add up to.

use serde::Serialize;

use crate::{ContextId, Details};

/// A node of the trace's stack tree. [`NO_STACK`] is its root.
pub type StackId = u32;
pub const NO_STACK: StackId = 0;

/// A place in a trace: the number of events before it.
pub type Position = u64;

/// A CUDA device's index, as the traced process numbers it.
pub type Device = u8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    /// Since the process first reported.
    pub time_us: u64,
    pub device: Device,
    pub change: Change,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The caching allocator handed out a block.
    Alloc {
        address: u64,
        size: u64,
        stack: StackId,
        details: Details,
    },
    Free {
        address: u64,
    },
    /// A live block has another context from here on, as autograd has made it a gradient.
    Relabel {
        address: u64,
        context: ContextId,
    },
    /// The allocator's reserve is now this large.
    Reserved {
        bytes: u64,
    },
    /// The allocator's live total is this, whatever the known blocks add up to.
    Live {
        bytes: u64,
    },
    /// The process took memory from the driver.
    DriverAlloc {
        address: u64,
        size: u64,
        stack: StackId,
        memory: Memory,
    },
    DriverFree {
        address: u64,
        /// Nobody freed it, but its context was destroyed.
        with_context: bool,
    },
}

/// What kind of memory the driver gave.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Memory {
    #[default]
    Device,
    Managed,
    Array,
    Virtual,
    /// Within a pool's reserve.
    StreamOrdered,
    /// On the host.
    Pinned,
    /// Another process's. Its size is unknown, and given as 0.
    Imported,
    /// These two are no allocations, but a device's totals. Each replaces the last at its address.
    PoolReserve,
    GraphReserve,
}

impl Memory {
    /// In the order of their numbers in a file.
    pub const ALL: [Self; 9] = [
        Self::Device,
        Self::Managed,
        Self::Array,
        Self::Virtual,
        Self::StreamOrdered,
        Self::Pinned,
        Self::Imported,
        Self::PoolReserve,
        Self::GraphReserve,
    ];

    pub fn is_allocation(self) -> bool {
        !matches!(self, Self::PoolReserve | Self::GraphReserve)
    }
}

/// A live block or driver allocation, and where it came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Block {
    pub address: u64,
    pub size: u64,
    pub stack: StackId,
    pub memory: Memory,
    /// The position of the event that allocated it.
    pub born: Position,
    pub born_us: u64,
    pub details: Details,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub live: u64,
    pub reserved: u64,
    pub peak_live: u64,
    /// The first position at which `peak_live` bytes were live.
    pub peak_position: Position,
    pub allocations: u64,
    pub frees: u64,
    /// Allocations and frees in the driver layer.
    pub driver_calls: u64,
}

/// Everything that is live at one position, so that a reader can start there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Keyframe {
    pub position: Position,
    pub time_us: u64,
    pub devices: Vec<DeviceKeyframe>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceKeyframe {
    pub device: Device,
    pub totals: Totals,
    pub blocks: Vec<Block>,
    pub driver: Vec<Block>,
}

/// What a replay comes to next.
pub enum Stretch<'a> {
    Events(&'a [Event]),
    /// The events up to this keyframe were thinned out.
    Leap(Keyframe),
}
