//! The facts that a finding rests on.

use gpuleak_format::{Device, Unused};
use gpuleak_libraries::Phase;

use crate::ModuleName;
use crate::paths::Tensor;

#[derive(Clone, Debug, PartialEq)]
pub enum Evidence {
    Rose {
        rises: u64,
        iterations: u64,
    },
    DriverRose {
        call: Option<String>,
        rises: u64,
        iterations: u64,
    },
    /// One tensor is replaced by a longer one.
    Enlarged,
    /// An iteration is a call of this function, or with a line, one that reaches it.
    CountsCalls {
        function: String,
        line: Option<u32>,
    },
    FillsCard {
        capacity_bytes: u64,
        iterations: u64,
    },
    /// Its container has a limit, which the card cannot hold.
    LimitExceedsCard {
        entries: u64,
        bytes: u64,
    },
    HolderNeedsTrace,
    HolderNotSeen,
    Uncertain(Uncertainty),
    OnlyScalars,
    /// It goes when its loop's call returns.
    EndsWithCall,
    GraphsWithoutBackward,
    GraphOutlivedIteration,
    /// The graph that was being built at a failure.
    GraphNeverUsed {
        is_eval: bool,
    },
    WaitedForCollector,
    Unused(Unused),
    /// A line reads it again, but not the running loop.
    UnusedUntilLater,
    LeftFromEvaluation,
    /// The optimizer has stepped with these gradients, and what failed builds no graph.
    GradientsAlreadyApplied,
    TrainingIsOver,
    ModelUnusedUntilLater,
    /// The line that failed had put this many blocks into one container.
    Gathered {
        blocks: u64,
    },
    EarlierModel,
    OptimizerWithoutModel,
    CastsOfEveryWeight,
    SeparatePools {
        pools: u64,
        largest_bytes: u64,
    },
    RepeatsLiveState,
    StayedForSteps(u64),
    StayedForIterations(u64),
    LiveAtFailure,
    /// Once these references have gone, a dead cycle still holds it.
    AlsoInCycle,
    SurvivedTest,
    WorkspacePerStream {
        streams: u64,
    },
    ReserveAboveLive {
        reserved_bytes: u64,
        live_bytes: u64,
    },
    LoadSetPeak {
        peak_bytes: u64,
        loaded_bytes: u64,
        otherwise_bytes: u64,
    },
    /// In a comparison of two runs.
    PeakAboveSameFloor,
    WaitedForStream {
        blocks: u64,
    },
    OnWrongDevice {
        own: Device,
        allocations: u64,
    },
    NoRoom {
        requested_bytes: u64,
        live_bytes: Option<u64>,
    },
    NoFreePiece {
        requested_bytes: u64,
        free_bytes: u64,
        scatter: Scatter,
    },
    FailedIn {
        phase: Phase,
        is_in_loss: bool,
        module: Option<ModuleName>,
    },
    /// Weights, gradients and optimizer state, with those that were still to come.
    StateNeeds {
        bytes: u64,
        limit_bytes: Option<u64>,
    },
    /// The request is as large as this live tensor.
    RequestLike(Tensor),
    /// What was live at a failure: weights, their gradients and optimizer state, and the rest.
    LiveParts {
        weights_bytes: u64,
        training_state_bytes: u64,
        other_bytes: u64,
    },
    Survived {
        failures: u64,
    },
    OnlyInRanks {
        ranks: Vec<u32>,
        rank_count: usize,
    },
    WorstRank {
        rank: u32,
        median_bytes: u64,
    },
}

/// Why growth may not be what it seems.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uncertainty {
    ReplacesEarlierBlocks,
    EmptiedInThinnedPart,
    FreesMayBeLost,
    MayHaveWaitedForStream,
    PinnedCache,
}

/// Why free memory could not serve a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scatter {
    SmallPieces { largest_bytes: u64 },
    PrivatePools,
    OtherStream,
}
