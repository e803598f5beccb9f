//! Why a large rise or holding is no finding, and why a run may not show enough.

use gpuleak_format::{Device, Position, Role};

use super::HeldBy;
use crate::FrameId;

#[derive(Clone, Debug)]
pub struct Dismissal {
    pub device: Device,
    pub bytes: u64,
    pub site: Option<FrameId>,
    pub holder: Option<HeldBy>,
    pub reason: Reason,
    /// Of one of its blocks, which a later rule may find at fault.
    pub(crate) born: Option<Position>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    // For a rise.
    Emptied {
        times: u64,
    },
    LevelledOff {
        rises: u64,
        quiet_iterations: u64,
    },
    Bounded {
        entries: u64,
    },
    Setup,
    Preparation,
    Replacement,
    EndsWithCall,
    OneGeneration,
    OneForward,
    AwaitsBackward,
    Occasional,
    Temporary,
    UsedByBackward,
    LongerInputs,
    PrivatePool,
    Bursts,
    TooSmall,
    // For a holding.
    Expected(Role),
    InUse,
    Recent,
    NoPythonPath,
    HolderUnknown,
    CudaGraphMayRead,
    LeftFromTraining,
    LeftFromLoop,
    /// Nothing reads it again, but it is too small a part of the peak.
    UnusedButMinor,
    /// `gc.collect()` would free it.
    Garbage,
    SecondDevice,
    ReserveBesideFault,
}

impl Reason {
    /// It is about what every job has, and not about something that looked like a fault.
    pub fn is_routine(self) -> bool {
        matches!(
            self,
            Self::Expected(_) | Self::InUse | Self::Recent | Self::Setup | Self::Temporary | Self::TooSmall
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    NoStacks,
    TooFewIterations,
    FailedEarly {
        iterations: u64,
    },
    Imported,
    Attached,
    NoScans,
    ScansCutShort,
    /// No scan saw this much that lasted.
    ScansTooSparse {
        bytes: u64,
    },
    /// The floor rose by this much more than findings and dismissals account for.
    UnexplainedRise {
        bytes: u64,
    },
    UncertainGrowth,
}

impl Doubt {
    /// Whether it bars a clean verdict even if another process of the run had enough evidence.
    pub fn concerns_the_run(self) -> bool {
        matches!(self, Self::ScansTooSparse { .. } | Self::UnexplainedRise { .. } | Self::UncertainGrowth)
    }
}
