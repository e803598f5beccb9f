//! Changes that a user can carry out.

use gpuleak_format::Device;
use gpuleak_libraries::LibraryFix;

use super::Kind;
use crate::allocator::AllocatorSettings;
use crate::paths::Path;

/// A path in a fix leads to the container, variable or object that the fix is about.
#[derive(Clone, Debug, PartialEq)]
pub enum Fix {
    StoreOnCpu(Path),
    StoreNumbers,
    CloneViews(Path),
    DropModels(Path),
    Truncate(Path),
    Detach(Path),
    /// For a forward whose graph no backward uses.
    DisableGrad,
    NoMutableDefault,
    UnregisterAtexit,
    LowerLimit(Path),
    /// What the table of libraries has for an object, or for the entries of the user's container.
    Library(LibraryFix, Path),
    /// For a library's container that the table lacks. The path leads to its object, if that has a name.
    ReleaseLibraryObject {
        object: Path,
        class: Option<String>,
        package: String,
    },
    /// The attribute that closes the cycle, if it is the user's.
    BreakCycle {
        link: Option<String>,
    },
    CollectCycle {
        class: String,
        package: String,
    },
    SaveForBackward,
    Native(NativeOwner),
    Delete {
        variables: Vec<Path>,
        then_collect: bool,
    },
    LoadOnCpu {
        holders: Vec<Path>,
    },
    ClearAttribute(Path),
    ClearAfterEvaluation(Path),
    ClearGradients,
    MoveModelToCpu(Path),
    DropOptimizer(Path),
    DropEarlierModel,
    DropOptimizerState(Path),
    DisableAutocastCache,
    LeaveExceptBlock,
    DeleteFinishedTrainer(Path),
    MoveToCpuUntilNeeded(Path),
    ClearAfterTest(Path),
    FindHolder,
    TraceLonger,
    TraceAgain,
    RecordRequestedFrees,
    RaiseMaxSize,
    ReuseStream,
    ReusePinnedBuffers,
    FreeInOwnCode,
    ReleaseFromLibrary(Option<String>),
    WaitForStream,
    LoadOnOwnDevice(Device),
    SetDeviceFirst {
        own: Device,
        in_thread: bool,
    },
    LargestBatchFirst,
    Allocator(ReserveSetting),
    /// A replay has shown that it helps.
    Setting {
        settings: Box<AllocatorSettings>,
        recorded: Box<AllocatorSettings>,
    },
    DelayOptimizerState,
    FreeBeforePeak,
    // For a failed allocation.
    NothingIfExpected,
    /// It follows the fixes that no replay could check.
    NotReplayed,
    FixCauseFirst {
        kind: Kind,
        bytes: u64,
    },
    ShrinkRequest,
    ShrinkWeights,
    ShrinkOptimizerState,
    ShrinkLogits,
    ShrinkActivations,
    ShrinkBatch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReserveSetting {
    /// A replay puts the setting that helps in its place.
    BestByReplay,
    AlreadyExpandable,
    SharePool,
}

/// Who is likely to keep blocks that have no Python path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NativeOwner {
    Unknown,
    CustomFunction,
    GradientCycle,
    AutocastCache,
    ProcessGroup,
    Workspaces,
    GraphOrExtension,
}
