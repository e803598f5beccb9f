//! The records that the agent writes into the ring.

mod encoding;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::census::Census;
use crate::{Device, Fact, Flags, MarkKind, Memory, Obstacle, PoolSegment, Scan, Snapshot};

/// The environment variable that names the collector's socket.
pub const SOCKET_VARIABLE: &str = "GPULEAK_SOCKET";
/// CUDA loads the library that it names.
pub const INJECTION_VARIABLE: &str = "CUDA_INJECTION64_PATH";
/// If it is set, the bootstrap starts no holder scans.
pub const NO_HOLDERS_VARIABLE: &str = "GPULEAK_NO_HOLDERS";
/// If it is set, blocks get native frames too.
pub const NATIVE_VARIABLE: &str = "GPULEAK_NATIVE";
/// The packages that the user has called their own, with commas between them.
pub const OWN_VARIABLE: &str = "GPULEAK_OWN";
/// `ebpf` if the driver layer is to come from uprobes, `auto` if it may, and `none` if it is not to be traced.
pub const BACKEND_VARIABLE: &str = "GPULEAK_BACKEND";
/// A [`crate::DryRunSetup`] as JSON, under `gpuleak dry-run`.
pub const DRY_RUN_VARIABLE: &str = "GPULEAK_DRY_RUN";

/// The body of the message that hands over a ring: who sends it, by the ids of its own pid namespace.
#[derive(Clone, Copy)]
pub struct SenderIds {
    pub process: u32,
    pub thread: u32,
}

impl SenderIds {
    pub const SIZE: usize = 8;

    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        (u64::from(self.process) << 32 | u64::from(self.thread)).to_ne_bytes()
    }

    pub fn from_bytes(bytes: [u8; Self::SIZE]) -> Self {
        let word = u64::from_ne_bytes(bytes);
        Self { process: (word >> 32) as u32, thread: word as u32 }
    }
}

/// The agent's name for a frame or a stack: a hash, so that threads need no lock to agree on it.
pub type Key = u64;
pub const NO_KEY: Key = 0;

/// What the caching allocator reports, in its own terms.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Report {
    pub time_ns: u64,
    pub device: Device,
    pub address: u64,
    /// Negative for a free.
    pub size: i64,
    pub total_live: u64,
    pub total_reserved: u64,
    pub stack: Key,
}

/// A tensor with more dimensions has an unknown shape.
pub const MOST_DIMENSIONS: usize = 8;

/// What the agent knows of a request besides the allocator's report.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Request<'a> {
    pub bytes: u64,
    pub stream: u64,
    /// The keys of a [`Record::Module`] and a [`Record::Node`].
    pub module: Key,
    pub node: Key,
    pub flags: Flags,
    /// The number of its `c10::ScalarType`, and its sizes.
    pub tensor: Option<(u8, &'a [u64])>,
}

/// A call of the driver's that has returned.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DriverCall {
    pub time_ns: u64,
    pub device: Device,
    pub action: Action,
    /// Or a handle.
    pub address: u64,
    pub size: u64,
    /// What a mapping maps.
    pub handle: u64,
    pub context: u64,
    /// The ring's offset when the call began. Another thread may have been given the same address since.
    pub entered_at: u64,
    pub stack: Key,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Alloc(Memory),
    /// For lack of memory.
    Refused(Memory),
    /// Virtual memory, which has a handle and no address.
    Create(Memory),
    /// From the pool that the device has at the time.
    DevicePoolAlloc,
    HostPoolAlloc,
    Free,
    FreeArray,
    Retain,
    Release,
    Map,
    Unmap,
    EndContext,
}

impl Action {
    pub fn has_stack(self) -> bool {
        matches!(
            self,
            Self::Alloc(_) | Self::Refused(_) | Self::Create(_) | Self::DevicePoolAlloc | Self::HostPoolAlloc
        )
    }
}

impl DriverCall {
    pub fn of(action: Action) -> Self {
        Self {
            time_ns: 0,
            device: 0,
            action,
            address: 0,
            size: 0,
            handle: 0,
            context: 0,
            entered_at: 0,
            stack: NO_KEY,
        }
    }
}

/// What a device's pools and graphs keep, whether or not it is in use.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reserves {
    pub device: Device,
    pub default_pool: u64,
    pub other_pools: u64,
    pub graphs: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Record<'a> {
    Block(Report, Option<Request<'a>>),
    OutOfMemory(Report, Option<Request<'a>>),
    /// Autograd has made the block at `address` the gradient of the tensor at `weight`.
    Gradient {
        address: u64,
        weight: u64,
    },
    /// A running `nn.Module`.
    Module {
        key: Key,
        address: u64,
        /// A census has met it, under its present caller.
        is_listed: bool,
        class: Cow<'a, str>,
    },
    /// A class of autograd nodes, by its mangled name.
    Node {
        key: Key,
        class: Cow<'a, str>,
    },
    Driver(DriverCall),
    /// With an empty `path`, `function` is a [`crate::Remark`]'s code. `qualified` is `co_qualname`, or empty.
    Frame {
        key: Key,
        line: Option<u32>,
        path: Cow<'a, str>,
        function: Cow<'a, str>,
        qualified: Cow<'a, str>,
    },
    /// Stands for all the frames inside the driver.
    DriverFrame {
        key: Key,
        name: Cow<'a, str>,
    },
    Library {
        key: Key,
        path: Cow<'a, str>,
        build_id: Cow<'a, str>,
    },
    /// `offset` is an address in the library's file.
    NativeFrame {
        key: Key,
        library: Key,
        offset: u64,
    },
    /// `frames` start with the innermost, and were all called by the stack `caller`.
    Stack {
        key: Key,
        caller: Key,
        frames: &'a [Key],
    },
    /// An optimizer's step, before which the allocator's totals were as its last report had them.
    Step {
        time_ns: u64,
        stack: Key,
    },
    /// A [`Message`] as JSON.
    Message {
        time_ns: u64,
        stack: Key,
        json: Cow<'a, str>,
    },
}

impl Record<'_> {
    /// A definition has none.
    pub fn time_ns(&self) -> Option<u64> {
        match self {
            Self::Block(report, _) | Self::OutOfMemory(report, _) => Some(report.time_ns),
            Self::Driver(DriverCall { time_ns, .. }) => Some(*time_ns),
            Self::Step { time_ns, .. } | Self::Message { time_ns, .. } => Some(*time_ns),
            _ => None,
        }
    }
}

/// As a [`Record::Library`] has it.
pub fn build_id_text(build_id: &[u8]) -> String {
    build_id.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// What the agent and the Python bootstrap have to say besides events. `since` is the ring's offset
/// before the allocator was asked, which shows whether another thread's event came in between.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    Hello {
        command: Vec<String>,
        folder: String,
        /// If it is not gpuleak's own.
        home: Option<String>,
    },
    /// The message's stack stands for what was live before.
    Attached {
        has_own_root: bool,
    },
    /// The agent waits for the ring's answer, by when the uprobes are in place or have failed.
    WantProbes {
        from_start: bool,
        /// Unless the user chose uprobes.
        cupti_failure: Option<Obstacle>,
    },
    Fact(Fact),
    Mark {
        kind: MarkKind,
        since: u64,
        counters: Vec<Counters>,
        #[serde(default)]
        name: Option<String>,
    },
    Snapshot {
        since: u64,
        snapshot: Snapshot,
    },
    Scan(Scan),
    Census(Census),
    /// Allocations may go to a private pool from here on.
    PoolBegins,
    PoolEnds {
        segments: Option<Vec<PoolSegment>>,
    },
    AllocatorCall(crate::AllocatorCall),
    Reserves(Vec<Reserves>),
    /// The file of the driver's library, beside which NVML's lies.
    DriverPath(String),
    /// A notebook's cell, whose code has this path but is in no file.
    Cell {
        path: String,
        name: String,
        source: String,
    },
}

/// A device, with the allocator's live and reserved bytes if it keeps them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counters(pub Device, pub Option<(u64, u64)>);
