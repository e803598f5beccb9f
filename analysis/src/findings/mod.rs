//! What the rules return: findings, dismissals and doubts, with typed evidence and fixes.

mod dismissal;
mod evidence;
mod fix;

use std::cmp::Reverse;

pub use dismissal::{Dismissal, Doubt, Reason};
pub use evidence::{Evidence, Scatter, Uncertainty};
pub use fix::{Fix, NativeOwner, ReserveSetting};
use gpuleak_format::{Device, Memory, StackId};
use serde::Serialize;

use crate::paths::{Path, Tensor};
use crate::what_if::{Blocks, Excess, Inexactness, PeakEffect, SufficientFixes, Until};
use crate::{Case, FrameId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Growth,
    RetainedGraph,
    Stale,
    Cycle,
    HeldNatively,
    NativeLeak,
    Fragmentation,
    DeferredFree,
    PeakShift,
    WrongDevice,
    Oom,
}

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Leak,
    Waste,
    Info,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum HeldBy {
    Path(Path),
    /// A scan met every tensor, and none of these blocks' had a path.
    NoPath(NativeOwner),
    /// A scan reads no graph while one runs.
    RunningBackward,
}

/// What became of the job after a failed allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureOutcome {
    Fatal,
    Survived,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    pub device: Device,
    /// What its fixes free.
    pub bytes: u64,
    pub bytes_per_iteration: Option<u64>,
    /// At the average pace of its loop.
    pub bytes_per_second: Option<f64>,
    /// Its loop runs no model and keeps most of what it makes, as one that loads a dataset does.
    pub may_be_setup: bool,
    /// At the latest, counted from the end of the trace.
    pub iterations_until_full: Option<u64>,
    pub seconds_until_full: Option<f64>,
    /// With the bytes of each, the largest first.
    pub sites: Vec<(Option<FrameId>, u64)>,
    /// The frame in a library, below the first site, that says most about the allocation.
    pub library_site: Option<FrameId>,
    /// As `named_modules()` gives it.
    pub module: Option<String>,
    /// Every reference that has to go, the one that holds most first.
    pub holders: Vec<HeldBy>,
    /// The largest of those that they hold.
    pub tensor: Option<Tensor>,
    /// These three for driver allocations: a typical stack, the library that called, and the kind.
    pub stack: Option<StackId>,
    pub library: Option<String>,
    pub memory: Option<Memory>,
    pub evidence: Vec<Evidence>,
    pub fixes: Vec<Fix>,
    /// Set if it stands for a failed allocation.
    pub(crate) failure: Option<FailureOutcome>,
    /// It took the room that a fatal allocation needed.
    pub caused_failure: bool,
    pub(crate) excess: Vec<Excess>,
    /// These three come from a replay. The first is for an effect on the reserve.
    pub inexactness: Vec<Inexactness>,
    pub peak_effect: Option<PeakEffect>,
    pub sufficient_fixes: Option<SufficientFixes>,
}

impl Kind {
    pub const ALL: [Self; 11] = [
        Self::Growth,
        Self::RetainedGraph,
        Self::Stale,
        Self::Cycle,
        Self::HeldNatively,
        Self::NativeLeak,
        Self::Fragmentation,
        Self::DeferredFree,
        Self::PeakShift,
        Self::WrongDevice,
        Self::Oom,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Growth => "growth",
            Self::RetainedGraph => "retained-graph",
            Self::Stale => "stale",
            Self::Cycle => "cycle",
            Self::HeldNatively => "held-natively",
            Self::NativeLeak => "native-leak",
            Self::Fragmentation => "fragmentation",
            Self::DeferredFree => "deferred-free",
            Self::PeakShift => "peak-shift",
            Self::WrongDevice => "wrong-device",
            Self::Oom => "oom",
        }
    }
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Leak => "leak",
            Self::Waste => "waste",
            Self::Info => "info",
        }
    }

    pub(crate) fn waste_if(is_waste: bool) -> Self {
        if is_waste { Self::Waste } else { Self::Info }
    }
}

impl HeldBy {
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Path(path) => Some(path),
            _ => None,
        }
    }
}

impl Finding {
    pub(crate) fn new(kind: Kind, severity: Severity, device: Device, bytes: u64) -> Self {
        Self {
            kind,
            severity,
            device,
            bytes,
            bytes_per_iteration: None,
            bytes_per_second: None,
            may_be_setup: false,
            iterations_until_full: None,
            seconds_until_full: None,
            sites: Vec::new(),
            library_site: None,
            module: None,
            holders: Vec::new(),
            tensor: None,
            stack: None,
            library: None,
            memory: None,
            evidence: Vec::new(),
            fixes: Vec::new(),
            failure: None,
            caused_failure: false,
            excess: Vec::new(),
            inexactness: Vec::new(),
            peak_effect: None,
            sufficient_fixes: None,
        }
    }

    /// Sets its sites, from the stack and the size of each of its blocks.
    pub(crate) fn made_at(mut self, case: &Case, blocks: impl IntoIterator<Item = (StackId, u64)>) -> Self {
        let stacks = &case.process.stacks;
        let blocks = Vec::from_iter(blocks);
        self.sites = case.sites(blocks.iter().copied());
        let at_site = blocks.iter().filter(|(stack, _)| stacks.site(*stack) == self.site());
        let largest = at_site.max_by_key(|&&(stack, size)| (size, Reverse(stack)));
        self.library_site = largest.and_then(|&(stack, _)| stacks.library_site(stack));
        self
    }

    /// Once it is fixed, these blocks last only so long.
    pub(crate) fn add_excess(&mut self, blocks: Blocks, until: Until) {
        self.excess.push(Excess { blocks, until });
    }

    pub(crate) fn add_fixes(&mut self, fixes: impl IntoIterator<Item = Fix>) {
        for fix in fixes {
            if !self.fixes.contains(&fix) {
                self.fixes.push(fix);
            }
        }
    }

    pub fn site(&self) -> Option<FrameId> {
        self.sites.first()?.0
    }

    /// Whether it stands for a failed allocation.
    pub fn is_failure(&self) -> bool {
        self.failure.is_some()
    }

    pub fn is_fatal_failure(&self) -> bool {
        self.failure == Some(FailureOutcome::Fatal)
    }

    /// Whether it blames the same line and holder. A failure only names what was in its way.
    pub(crate) fn overrules(&self, dismissal: &Dismissal) -> bool {
        let Some(dismissed) = dismissal.holder.as_ref().and_then(HeldBy::path) else { return false };
        !self.is_failure()
            && self.device == dismissal.device
            && self.sites.iter().any(|(site, _)| *site == dismissal.site)
            && self.holders.iter().filter_map(HeldBy::path).any(|path| path == dismissed)
    }

    /// Sorts the worst first.
    pub fn order(&self) -> impl Ord + use<> {
        (!self.caused_failure, self.severity, Reverse(self.bytes), self.device, self.site())
    }
}
