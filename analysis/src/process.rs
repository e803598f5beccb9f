//! What a trace's notes say about its process.

use std::collections::BTreeMap;

use gpuleak_format::{
    Allocator, Device, DeviceInfo, Ending, Fact, Identity, Layer, Losses, Note, Obstacle, Package,
    PlacedCall, Segment, StackId, Sum,
};

use crate::{Catalog, DryRunNotes, Stacks};

const SIMULATOR: &str = "gpusim";
const MOST_NOTICES: usize = 100;

/// Why a layer cannot be seen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blindness<'a> {
    Obstacle(&'a Obstacle),
    /// PyTorch's cache is turned off, and the hook with it.
    NoCaching,
    /// This allocator backend does not call the hook.
    Backend(&'a str),
    /// The blocks are driver allocations, and the driver layer cannot be seen.
    PoolUnseen(&'a Obstacle),
}

/// Why the driver layer's totals are unknown, although its calls are seen.
#[derive(Clone, Debug, PartialEq)]
pub enum DriverGap {
    BeforeAttach,
    /// The trace's own words.
    Stated(String),
}

#[derive(Clone, Debug, Default)]
pub struct Process {
    pub identity: Identity,
    pub rank: Option<u32>,
    pub local_rank: Option<u32>,
    pub devices: BTreeMap<Device, DeviceInfo>,
    pub packages: BTreeMap<String, Package>,
    pub allocator: Option<Allocator>,
    pub notices: Vec<String>,
    pub lost_events: u64,
    pub ledger_mismatches: u64,
    pub losses: Option<Losses>,
    /// For a trace that began in mid-run: the stack that stands for what was live then.
    pub before_attach: Option<StackId>,
    pub driver_partial: Option<DriverGap>,
    pub ending: Option<Ending>,
    /// It is known to have no ending because it goes on.
    pub is_running: bool,
    /// At NVML's highest reading of each device.
    pub sums: BTreeMap<Device, Sum>,
    pub unmeasured: Option<String>,
    /// It comes from a snapshot of PyTorch's.
    pub is_imported: bool,
    /// Its frees are known only from their completion, so a block that waited for a stream counts as live.
    pub has_late_frees: bool,
    /// Not all of PyTorch's reserve need be on the device.
    pub unmaps_segments: bool,
    /// In order.
    pub allocator_calls: Vec<PlacedCall>,
    /// Those from before a snapshot's history.
    pub first_segments: Option<Vec<Segment>>,
    pub dry_run: DryRunNotes,
    pub stacks: Stacks,
    pub catalog: Catalog,
    has_simulated_driver: bool,
    sight: BTreeMap<Layer, Option<Obstacle>>,
}

impl Process {
    /// Takes in facts and stacks. Returns false for a stack that refers to nothing or is too deep.
    pub fn learn(&mut self, note: Note) -> bool {
        match note {
            Note::Fact(fact) => self.learn_fact(fact),
            Note::Frame(frame) => self.stacks.add_frame(frame),
            Note::Stack(caller, frame) => return self.stacks.add_stack(caller, frame),
            Note::Context(context) => self.catalog.add_context(context),
            Note::Shape(shape) => self.catalog.add_shape(shape),
            Note::Mark(_) | Note::Reading(_) => {}
        }
        true
    }

    fn learn_fact(&mut self, fact: Fact) {
        match fact {
            Fact::Started(identity) => self.identity = identity,
            Fact::Rank(rank) => self.rank = Some(rank),
            Fact::LocalRank(rank) => self.local_rank = Some(rank),
            Fact::Device(info) => _ = self.devices.insert(info.device, info),
            Fact::Package(package) => _ = self.packages.insert(package.name.clone(), package),
            Fact::Allocator(allocator) => self.allocator = Some(allocator),
            Fact::Sight { layer, blind } => _ = self.sight.insert(layer, blind),
            Fact::Notice(text) if self.notices.len() >= MOST_NOTICES || self.notices.contains(&text) => {}
            Fact::Notice(text) => self.notices.push(text),
            Fact::Faults { lost_events, ledger_mismatches } => {
                (self.lost_events, self.ledger_mismatches) = (lost_events, ledger_mismatches);
            }
            Fact::Losses(losses) => self.losses = Some(losses),
            Fact::Attached(stack) => {
                self.before_attach = Some(stack);
                self.driver_partial = Some(DriverGap::BeforeAttach);
            }
            Fact::DriverPartial(reason) => _ = self.driver_partial.get_or_insert(DriverGap::Stated(reason)),
            Fact::Simulated => self.has_simulated_driver = true,
            Fact::DryRun(fact) => self.dry_run.learn(fact),
            Fact::Imported => self.is_imported = true,
            Fact::SegmentsUnmapped => self.unmaps_segments = true,
            Fact::BranchesKnown => self.stacks.knows_branches = true,
            Fact::LateFrees => self.has_late_frees = true,
            Fact::Module(_)
            | Fact::ModuleAlias { .. }
            | Fact::ModuleReplaced { .. }
            | Fact::Members(_)
            | Fact::Unallocated(_)
            | Fact::PoolsWatched
            | Fact::PoolSpan(_) => self.catalog.learn(fact),
            Fact::AllocatorCall(call) => self.allocator_calls.push(call),
            Fact::FirstSegments(segments) => self.first_segments = Some(segments),
            Fact::Sum(sum) => _ = self.sums.insert(sum.device, sum),
            Fact::Unmeasured(reason) => self.unmeasured = Some(reason),
            Fact::Ended(ending) => self.ending = Some(ending),
        }
    }

    pub fn pid(&self) -> Option<u32> {
        (!self.is_imported).then_some(self.identity.pid)
    }

    /// Unknown until the driver has named a device.
    pub fn simulated(&self) -> Option<bool> {
        let is_simulated = self.has_simulated_driver
            || self.dry_run.setup.is_some()
            || self.devices.values().any(|info| info.name.starts_with(SIMULATOR));
        (is_simulated || !self.devices.is_empty()).then_some(is_simulated)
    }

    /// Why a layer cannot be seen, or `None` if it can.
    pub fn blindness(&self, layer: Layer) -> Option<Blindness<'_>> {
        let bypassing =
            self.allocator.as_ref().filter(|allocator| layer == Layer::Live && allocator.bypasses_hook());
        match bypassing {
            None => self.obstacle(layer).map(Blindness::Obstacle),
            Some(allocator) if allocator.uses_pool() => {
                self.obstacle(Layer::Driver).map(Blindness::PoolUnseen)
            }
            Some(allocator) if allocator.backend == "uncached" => Some(Blindness::NoCaching),
            Some(allocator) => Some(Blindness::Backend(&allocator.backend)),
        }
    }

    fn obstacle(&self, layer: Layer) -> Option<&Obstacle> {
        self.sight.get(&layer).map_or(Some(&Obstacle::NotInjected), Option::as_ref)
    }

    /// Whether the driver layer's allocations add up to all that the process took.
    pub fn has_driver_totals(&self) -> bool {
        self.sees(Layer::Driver) && self.lost_events == 0 && self.driver_partial.is_none()
    }

    pub fn pools_make_blocks(&self) -> bool {
        self.allocator.as_ref().is_some_and(Allocator::uses_pool)
    }

    pub fn has_pytorch(&self) -> bool {
        self.sight.get(&Layer::Live).is_none_or(|blind| *blind != Some(Obstacle::NoPytorch))
    }

    /// Whether a driver allocation with this stack is taken for one of PyTorch's segments.
    pub fn is_segment(&self, stack: StackId) -> bool {
        self.stacks.may_be_in_allocator(stack) && self.has_pytorch()
    }

    /// Whether the layer that has the job's own allocations can be seen.
    pub fn is_seen(&self) -> bool {
        self.sees(if self.has_pytorch() { Layer::Live } else { Layer::Driver })
    }

    pub fn sees(&self, layer: Layer) -> bool {
        self.blindness(layer).is_none()
    }
}
