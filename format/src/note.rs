//! Everything in a trace that is rare enough to store as JSON: facts, stacks and marks.

use serde::{Deserialize, Serialize};

use crate::{
    Context, Device, DryRunFact, Mark, Membership, Module, ModuleId, PlacedCall, PoolSpan, Position, Segment,
    Shape, StackId, Unallocated,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    Fact(Fact),
    /// Frames are numbered from 0 in the order of their notes.
    Frame(Frame),
    /// A caller's stack and the frame that it called. Stacks are numbered from 1.
    Stack(StackId, u32),
    Mark(Mark),
    Reading(Reading),
    /// These two are numbered from 1.
    Context(Context),
    Shape(Shape),
}

/// NVML's figure for the process has changed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub time_us: u64,
    pub device: Device,
    pub used_bytes: u64,
}

/// Something learned about the process. A later fact replaces an earlier one on the same subject.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    Started(Identity),
    Rank(u32),
    /// Among the ranks of its machine.
    LocalRank(u32),
    Device(DeviceInfo),
    Package(Package),
    /// PyTorch has initialised CUDA with this allocator.
    Allocator(Allocator),
    /// Whether a layer can be seen from here on; if not, why.
    Sight {
        layer: Layer,
        blind: Option<Obstacle>,
    },
    /// Something that the user should know about the trace. It is only shown.
    Notice(String),
    /// Running totals.
    Faults {
        lost_events: u64,
        ledger_mismatches: u64,
    },
    /// Running totals, of the uprobes.
    Losses(Losses),
    /// The trace began in mid-run. What was live then is shown under this stack.
    Attached(StackId),
    /// Why the driver layer's totals are unknown, although its calls are seen.
    DriverPartial(String),
    /// Its driver is gpusim's, whether or not a device gets a name.
    Simulated,
    DryRun(DryRunFact),
    /// It was made from a snapshot of PyTorch's, which has no marks and no holders.
    Imported,
    /// The frees of a snapshot are known only from their completion.
    LateFrees,
    Module(Module),
    /// Calls that had a number of their own have turned out to be those of a known module.
    ModuleAlias {
        id: ModuleId,
        same_as: ModuleId,
    },
    /// A new module has taken the address of another. Blocks from this position on that name the old one are its.
    ModuleReplaced {
        id: ModuleId,
        by: ModuleId,
        from: Position,
    },
    Members(Vec<Membership>),
    Unallocated(Unallocated),
    /// From here on, the spans in which private pools are filled are recorded.
    PoolsWatched,
    /// The user's frames have a `branch_line` if they are in a branch.
    BranchesKnown,
    /// Memory with live blocks in it was unmapped, as vLLM's sleep mode does. PyTorch still counts it.
    SegmentsUnmapped,
    PoolSpan(PoolSpan),
    AllocatorCall(PlacedCall),
    /// Those from before a snapshot's history.
    FirstSegments(Vec<Segment>),
    Sum(Sum),
    /// Why NVML gave no sum.
    Unmeasured(String),
    Ended(Ending),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Losses {
    pub full_ring: u64,
    pub too_many_calls: u64,
    /// Events that came without their stack, as the ring was nearly full. They are not lost events.
    pub stacks: u64,
}

/// What keeps a layer from being seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    /// The process has not loaded PyTorch's CUDA allocator.
    NoPytorch,
    /// Its build of PyTorch does not report blocks.
    SilentPytorch,
    /// The process has not loaded the driver.
    NoDriver,
    /// CUDA did not load the agent.
    NotInjected,
    /// Uprobes were asked for, and gpuleak may not set them.
    NoPrivilege,
    /// Uprobes cannot tell the blocks of `cudaMallocAsync` from other allocations.
    PoolWithoutAgent,
    /// A snapshot has no driver layer.
    Snapshot,
    /// Nor has `gpuleak.track()`.
    Tracking,
    AgentFailed,
    CuptiNotFound,
    /// Another tool had subscribed first.
    CuptiTaken,
    CuptiLeftToProfiler,
    /// The agent could not arrange to give CUPTI up when the job asks for it.
    CuptiCannotGiveWay,
    CuptiTurnedOff,
    CuptiCallFailed {
        function: String,
        error: i32,
    },
    /// A message, such as the kernel's, that is only shown.
    Other(String),
}

/// What stands in a stack for frames that could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remark {
    UnwindingStopped,
    TooDeep,
    SeveralCallers,
    Unreadable,
    OutsideLibraries,
    BeforeHistory,
    BeforeTracking,
    BeforeAttach,
}

impl Remark {
    const ALL: [Self; 8] = [
        Self::UnwindingStopped,
        Self::TooDeep,
        Self::SeveralCallers,
        Self::Unreadable,
        Self::OutsideLibraries,
        Self::BeforeHistory,
        Self::BeforeTracking,
        Self::BeforeAttach,
    ];

    /// What its frame has for a function, in the ring and in the file.
    pub const fn code(self) -> &'static str {
        match self {
            Self::UnwindingStopped => "unwinding_stopped",
            Self::TooDeep => "too_deep",
            Self::SeveralCallers => "several_callers",
            Self::Unreadable => "unreadable",
            Self::OutsideLibraries => "outside_libraries",
            Self::BeforeHistory => "before_history",
            Self::BeforeTracking => "before_tracking",
            Self::BeforeAttach => "before_attach",
        }
    }
}

/// What one device's memory was made of at one moment. `None` is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sum {
    pub device: Device,
    pub live_bytes: Option<u64>,
    pub cached_bytes: Option<u64>,
    pub other_driver_bytes: Option<u64>,
    pub unattributed_bytes: Option<u64>,
    /// What NVML says that the process takes.
    pub used_bytes: Option<u64>,
    /// It moves between host and device, so the part of it that is on the device is unattributed.
    pub managed_bytes: Option<u64>,
    pub pinned_bytes: Option<u64>,
    /// The part of live and cached that was given back to the driver behind PyTorch's back. It is not used.
    #[serde(default)]
    pub unmapped_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub pid: u32,
    pub command: Vec<String>,
    pub folder: String,
    /// These two are kept so that a report can leave them out.
    #[serde(default)]
    pub home: String,
    #[serde(default)]
    pub host: String,
    /// The same in all traces of one `gpuleak trace`.
    pub run: String,
    pub started_unix_ms: i64,
    pub gpuleak: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceInfo {
    pub device: Device,
    pub name: String,
    pub total_bytes: u64,
    #[serde(default)]
    pub uuid: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Package {
    pub name: String,
    pub version: String,
    pub folder: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allocator {
    pub backend: String,
    /// The text of `PYTORCH_CUDA_ALLOC_CONF` or `PYTORCH_ALLOC_CONF`.
    pub settings: String,
}

impl Allocator {
    /// Its blocks are the driver's stream-ordered allocations.
    pub fn uses_pool(&self) -> bool {
        self.backend == "cudaMallocAsync"
    }

    /// Only PyTorch's own caching allocator reports its blocks.
    pub fn bypasses_hook(&self) -> bool {
        self.backend != "native"
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layer {
    Live,
    Driver,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Status(i32),
    Signal(i32),
    /// It has ended, and only its parent knows how.
    Gone,
    /// It was still running when the job ended.
    Outlived,
    /// gpuleak left it running.
    Detached,
    /// The block of `gpuleak.track()` has ended.
    Tracked {
        raised: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// As the interpreter has it.
    pub path: String,
    /// Short, for people: relative to the job's folder or to the package's.
    pub file: String,
    pub line: Option<u32>,
    pub function: String,
    /// The class that defines the function, from Python 3.11 on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    pub origin: Origin,
    /// The line's text, for the user's own code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The line of the innermost `for` or `while` around it, for the user's own code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loop_line: Option<u32>,
    /// The line that decides whether it runs, within that loop or else its function: the innermost `if`, `else`,
    /// `except` or `case` around it, or a `return`, `raise`, `break` or `continue` that can come before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch_line: Option<u32>,
    /// Where its statement starts, if that is on an earlier line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub statement_line: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub native: Option<Native>,
}

impl Frame {
    /// It has nothing that comes from reading the source or the binary.
    pub fn new(path: String, file: String, line: Option<u32>, function: String, origin: Origin) -> Self {
        Self {
            path,
            file,
            line,
            function,
            class: None,
            origin,
            source: None,
            loop_line: None,
            branch_line: None,
            statement_line: None,
            native: None,
        }
    }

    /// "GPT2MLP.forward", if it has a class.
    pub fn method(&self) -> Option<String> {
        self.class.as_ref().map(|class| format!("{class}.{}", self.function))
    }

    pub fn remark(&self) -> Option<Remark> {
        Remark::ALL.into_iter().find(|remark| self.origin == Origin::Remark && self.function == remark.code())
    }
}

/// Where a native frame's code is. Without debug information, the frame's file is the library.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Native {
    /// The file's name, without its folder.
    pub library: String,
    pub build_id: String,
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    User,
    /// PyTorch or Lightning.
    Framework,
    /// Any other installed package.
    Library,
    Standard,
    Generated,
    /// No code, but a remark of gpuleak's in the place of frames that it could not read.
    Remark,
}
