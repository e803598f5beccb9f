//! The allocator hook's part: it counts, and asks for a look when one is due. It never waits for one.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use gpuleak_format::Device;

use crate::backward;

/// Less memory than this is not worth a look.
const NOTABLE_BYTES: u64 = 16 << 20;

/// A device's are written under its allocator's lock, so they need no atomic addition.
#[repr(align(64))]
struct Counters {
    allocations: AtomicU64,
    frees: AtomicU64,
    live: AtomicU64,
    /// The count of allocations from which the schedule runs, and that at which a scan is due.
    origin: AtomicU64,
    scan_at: AtomicU64,
    /// More than this live makes a scan due too: a short phase late in a job has few of its allocations.
    live_at: AtomicU64,
    /// A reserve beyond this, most of it not live, makes a look at the segments due.
    segments_at: AtomicU64,
}

static DEVICES: [Counters; 64] = [const {
    Counters {
        allocations: AtomicU64::new(0),
        frees: AtomicU64::new(0),
        live: AtomicU64::new(0),
        origin: AtomicU64::new(0),
        scan_at: AtomicU64::new(u64::MAX),
        live_at: AtomicU64::new(u64::MAX),
        segments_at: AtomicU64::new(0),
    }
}; 64];

static WANTS_SCAN: AtomicBool = AtomicBool::new(false);
static WANTS_CENSUS: AtomicBool = AtomicBool::new(false);
static MAY_ASK_FOR_CENSUS: AtomicBool = AtomicBool::new(false);
static WANTS_SEGMENTS: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn count(device: Device, size: i64, live: u64, reserved: u64) {
    let Some(counters) = DEVICES.get(usize::from(device)) else { return };
    counters.live.store(live, Relaxed);
    let counter = if size > 0 { &counters.allocations } else { &counters.frees };
    let count = counter.load(Relaxed) + 1;
    counter.store(count, Relaxed);
    if size > 0 {
        let scan = count >= counters.scan_at.load(Relaxed) || live > counters.live_at.load(Relaxed);
        let segments = reserved > counters.segments_at.load(Relaxed)
            && reserved.saturating_sub(live) >= live.max(NOTABLE_BYTES);
        if scan || segments {
            ask_for_scan(counters, scan, segments.then_some(reserved));
        }
    }
}

#[cold]
fn ask_for_scan(counters: &Counters, scan: bool, reserved: Option<u64>) {
    // The look stays due until the pass is over.
    if backward::is_running() {
        return;
    }
    WANTS_SCAN.fetch_or(scan, Relaxed);
    if let Some(reserved) = reserved {
        WANTS_SEGMENTS.store(true, Relaxed);
        counters.segments_at.store(reserved + reserved / 16, Relaxed);
    }
    super::scan_request::request();
}

/// The hook has met a module that has no name yet.
pub fn ask_for_census() {
    if MAY_ASK_FOR_CENSUS.load(Relaxed) && !backward::is_running() {
        WANTS_CENSUS.store(true, Relaxed);
        super::scan_request::request();
    }
}

pub fn allow_census(is_allowed: bool) {
    MAY_ASK_FOR_CENSUS.store(is_allowed, Relaxed);
}

pub fn take_census_due() -> bool {
    WANTS_CENSUS.swap(false, Relaxed)
}

pub fn take_scan_due() -> bool {
    WANTS_SCAN.swap(false, Relaxed)
}

pub fn take_segments_due() -> bool {
    WANTS_SEGMENTS.swap(false, Relaxed)
}

/// Blocks and bytes, on all devices.
pub fn live() -> (u64, u64) {
    DEVICES.iter().fold((0, 0), |(blocks, bytes), device| {
        let alive = device.allocations.load(Relaxed).saturating_sub(device.frees.load(Relaxed));
        (blocks + alive, bytes + device.live.load(Relaxed))
    })
}

/// `gap` turns the number of allocations since the schedule began into the number to wait for.
pub fn set(gap: impl Fn(u64) -> u64) {
    for device in &DEVICES {
        let count = device.allocations.load(Relaxed);
        let was_due = count >= device.scan_at.load(Relaxed);
        let gap = gap(count.saturating_sub(device.origin.load(Relaxed)));
        device.scan_at.store(count.saturating_add(gap), Relaxed);
        let known =
            Some(device.live_at.load(Relaxed)).filter(|&level| level != u64::MAX).unwrap_or(NOTABLE_BYTES);
        // A passing peak, as from autotuning, must not keep later growth from asking for scans.
        let known = if was_due { (known / 8 * 7).max(NOTABLE_BYTES) } else { known };
        device.live_at.store(known.max(device.live.load(Relaxed) / 2 * 3), Relaxed);
    }
}

pub fn stop_scans() {
    allow_census(false);
    for device in &DEVICES {
        device.scan_at.store(u64::MAX, Relaxed);
        device.live_at.store(u64::MAX, Relaxed);
    }
}

/// A new phase of the job has begun, so scans come close together again.
pub fn restart() {
    for device in &DEVICES {
        device.origin.store(device.allocations.load(Relaxed), Relaxed);
    }
}
