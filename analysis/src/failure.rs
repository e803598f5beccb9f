//! The state of a device when an allocation failed.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use gpuleak_format::{BlockState, Device, Ending, Mark, MarkKind, Segment};
use gpuleak_libraries::Activity;

use crate::holdings::Holding;
use crate::scans::PlacedScan;
use crate::{Breakdown, Case, ModuleName, Phase, Role, Work};

const MOST_PINNED: usize = 8;

pub struct Failure<'a> {
    pub mark: &'a Mark,
    pub(crate) scan: Option<&'a PlacedScan>,
    pub device: Device,
    pub requested_bytes: u64,
    /// The job did no more work, and failed.
    pub is_fatal: bool,
    /// On this device, with this one.
    pub count: usize,
    pub live_bytes: Option<u64>,
    /// What the device could still have given.
    pub unreserved_bytes: u64,
    /// The most that PyTorch could have reserved, if the trace says.
    pub limit_bytes: Option<u64>,
    pub cache: Option<Cache>,
    /// By site and holder, if there was a scan.
    pub live: Vec<Holding>,
    pub work: Work,
    /// `None` if that moment was thinned out.
    pub breakdown: Option<Breakdown>,
    pub to_come: Option<ToCome>,
}

/// What the iteration that failed had yet to allocate, whatever its batch.
pub struct ToCome {
    pub gradient_bytes: u64,
    /// `None` if gpuleak does not know how much the optimizer keeps.
    pub state_bytes: Option<u64>,
    /// Their classes.
    pub optimizers: Vec<String>,
}

/// What PyTorch had reserved and could not use.
pub struct Cache {
    pub free_bytes: u64,
    /// Of that, what does not lie in the segments for small requests.
    pub usable_bytes: u64,
    pub largest_free_bytes: u64,
    pub deferred_bytes: u64,
    pub private_free_bytes: u64,
    pub is_expandable: bool,
    /// The segments with the most free memory.
    pub pinned: Vec<Pinned>,
}

pub struct Pinned {
    pub bytes: u64,
    pub free_bytes: u64,
    pub stream: u64,
    pub is_private: bool,
    /// The live blocks that keep it from going back to the driver, if there was a scan.
    pub pins: Vec<Holding>,
}

impl<'a> Case<'a> {
    /// The device's last failed allocation, if the job died of it.
    pub fn fatal_failure_on(&self, device: Device) -> Option<&'a Mark> {
        self.marks.iter().rfind(|mark| mark.is_failure_on(device)).filter(|mark| self.ended_after(mark))
    }

    fn ended_after(&self, failure: &Mark) -> bool {
        let afterwards = failure.position + 1..self.survey.end;
        let went_on = self.survey.iterations_in(afterwards.clone()) > 0 || self.steps_in(afterwards) > 0;
        let ended_well =
            matches!(self.process.ending, Some(Ending::Status(0) | Ending::Tracked { raised: false }));
        !went_on && !ended_well && !self.process.is_running
    }
}

impl<'a> Failure<'a> {
    /// The last on each device.
    pub fn all(case: &Case<'a>) -> Vec<Self> {
        let requests = || case.marks.iter().filter_map(|mark| Some((mark, mark.request?)));
        let last_on = |device| {
            let (mark, request) = requests().rfind(|(_, request)| request.device == device)?;
            let is_here = |position| position == mark.position;
            let scan = case
                .survey
                .scans
                .iter()
                .find(|scan| is_here(scan.position) && scan.scan.is_final)
                .or(case.survey.at_failure.get(&device));
            let mut snapshots =
                case.survey.snapshots.iter().filter(|placed| placed.snapshot.mark == Some(MarkKind::Oom));
            let snapshot = snapshots.rfind(|placed| is_here(placed.position)).map(|placed| &placed.snapshot);
            let segments = snapshot.map(|snapshot| Vec::from_iter(snapshot.on(device)));
            let reserved = mark.figures(device).and_then(|figures| figures.reserved_bytes).unwrap_or(0);
            let unreserved_bytes = match snapshot.and_then(|snapshot| snapshot.room) {
                Some(room) => room.free_bytes.min(room.limit_bytes.saturating_sub(reserved)),
                // The reserve has been this much larger, so the device had that to give.
                None => case
                    .survey
                    .peaks
                    .get(&device)
                    .map_or(0, |peaks| peaks.peak_reserved.saturating_sub(reserved)),
            };
            let mut work = case.work(mark.stack, request.details, mark.position);
            work.module = work.module.or_else(|| scanned_module(case, mark, scan?));
            Some(Self {
                to_come: ToCome::of(case, device, mark, work.phase),
                breakdown: case
                    .survey
                    .ledger_at_failure
                    .get(&device)
                    .filter(|ledger| ledger.position() == mark.position)
                    .map(|ledger| case.breakdown(ledger, device)),
                work,
                mark,
                scan,
                device,
                requested_bytes: request.bytes,
                is_fatal: case.ended_after(mark),
                count: requests().filter(|(_, request)| request.device == device).count(),
                live_bytes: mark.figures(device).and_then(|figures| figures.live_bytes),
                unreserved_bytes,
                limit_bytes: snapshot
                    .and_then(|snapshot| snapshot.room)
                    .map(|_| reserved.saturating_add(unreserved_bytes)),
                cache: segments.map(|segments| Cache::of(segments, scan, case)),
                live: scan.map_or(Vec::new(), |scan| case.holdings(scan, device, |_| true)),
            })
        };
        let devices: BTreeSet<_> = requests().map(|(_, request)| request.device).collect();
        devices.into_iter().filter_map(last_on).collect()
    }

    /// Whether the cache had what the request lacked, in pieces or waiting for a stream, in a job that could fit.
    pub fn do_gaps_matter(&self) -> bool {
        let Some(cache) = &self.cache else { return false };
        let unused = cache.free_bytes.saturating_add(cache.deferred_bytes);
        unused > 0
            && unused.saturating_add(self.unreserved_bytes) >= self.requested_bytes
            && !self.never_fits()
    }

    /// With any batch, and any layout of the segments.
    pub(crate) fn never_fits(&self) -> bool {
        self.state_bytes().zip(self.limit_bytes).is_some_and(|(needed, limit)| needed > limit)
    }

    /// Weights, gradients and optimizer state, with those that were still to come.
    pub fn state_bytes(&self) -> Option<u64> {
        let to_come =
            self.to_come.iter().flat_map(|more| [more.gradient_bytes, more.state_bytes.unwrap_or(0)]);
        Some(crate::total(to_come.chain([self.breakdown.as_ref()?.requested.sum_of(&Role::MODEL_STATE)])))
    }
}

/// In format 1, only the scan knows which module was running.
fn scanned_module(case: &Case, mark: &Mark, scan: &PlacedScan) -> Option<ModuleName> {
    let running = scan.scan.running_module.as_ref()?;
    let is_in_module = case.process.stacks.is_in(mark.stack, Activity::Forward);
    is_in_module.then(|| ModuleName {
        name: Some(running.name.clone()),
        class: running.class.clone(),
        model: String::new(),
    })
}

impl ToCome {
    fn of(case: &Case, device: Device, mark: &Mark, phase: Option<Phase>) -> Option<Self> {
        let found = case.process.catalog.unallocated_at(device, mark.position)?;
        let gradient_bytes = match phase? {
            Phase::Forward | Phase::Backward => found.gradient_bytes,
            Phase::Optimizer => 0,
            _ => return None,
        };
        let to_come =
            Self { gradient_bytes, state_bytes: found.state_bytes, optimizers: found.optimizers.clone() };
        (gradient_bytes > 0 || to_come.state_bytes != Some(0)).then_some(to_come)
    }
}

impl Cache {
    fn of(mut segments: Vec<&Segment>, scan: Option<&PlacedScan>, case: &Case) -> Self {
        segments.sort_by_key(|segment| Reverse(segment.bytes_in(BlockState::Free)));
        let with_room = || segments.iter().filter(|segment| segment.bytes_in(BlockState::Free) > 0);
        let total = |state, wanted: fn(&Segment) -> bool| {
            segments
                .iter()
                .filter(|segment| wanted(segment))
                .fold(0u64, |sum, segment| sum.saturating_add(segment.bytes_in(state)))
        };
        let pinned = with_room().take(MOST_PINNED).map(|segment| {
            let span = segment.address..segment.address.saturating_add(segment.size());
            let pins = scan.map(|scan| {
                case.holdings(scan, segment.device, |scanned| span.contains(&scanned.block.address))
            });
            Pinned {
                bytes: segment.size(),
                free_bytes: segment.bytes_in(BlockState::Free),
                stream: segment.stream,
                is_private: segment.is_private(),
                pins: pins.unwrap_or_default(),
            }
        });
        let pieces = with_room().flat_map(|segment| segment.pieces(BlockState::Free));
        Self {
            free_bytes: total(BlockState::Free, |_| true),
            usable_bytes: total(BlockState::Free, |segment| !segment.small),
            largest_free_bytes: pieces.map(|(_, size)| size).max().unwrap_or(0),
            deferred_bytes: total(BlockState::Deferred, |_| true),
            private_free_bytes: total(BlockState::Free, Segment::is_private),
            is_expandable: segments.iter().any(|segment| segment.expandable),
            pinned: pinned.collect(),
        }
    }
}
