//! Holds the ledger against the allocator's own figures, and sets it right.

use gpuleak_format::wire::Report;
use gpuleak_format::{BlockState, Change, Device, NO_STACK, Snapshot};
use rustc_hash::FxHashMap;

use super::Recorder;

impl Recorder {
    /// Sets the ledger's totals to the allocator's, and says whether its live total was right already.
    #[inline]
    pub(super) fn align(&mut self, device: Device, live: u64, reserved: u64) -> bool {
        let totals = self.journal.ledger.totals(device);
        if totals.reserved != reserved {
            self.record(device, Change::Reserved { bytes: reserved });
        }
        if totals.live != live {
            self.record(device, Change::Live { bytes: live });
        }
        totals.live == live
    }

    /// The check on every event. A device's first total is no mismatch, but what was live before the hook.
    #[inline]
    pub(super) fn check(&mut self, offset: u64, report: &Report, live: u64) {
        self.advance(report.time_ns);
        let first = self.last_block[usize::from(report.device)].replace(offset).is_none();
        self.mismatches += u64::from(!self.align(report.device, live, report.total_reserved) && !first);
    }

    /// Whether the allocator was asked after the device's last event, so that its answer holds now.
    pub(super) fn is_quiet(&self, device: Device, since: u64) -> bool {
        self.last_block[usize::from(device)].is_some_and(|offset| offset < since)
    }

    /// Makes the ledger's blocks those of the snapshot. They differ only after lost events.
    pub(super) fn reconcile(&mut self, device: Device, snapshot: &Snapshot) {
        let mut missing: FxHashMap<_, _> =
            snapshot.on(device).flat_map(|segment| segment.pieces(BlockState::Live)).collect();
        let live = missing.values().sum::<u64>();
        let reserved = snapshot.on(device).map(|segment| segment.size()).sum();
        let mut dead = Vec::new();
        for block in self.journal.ledger.device(device).into_iter().flat_map(|ledger| ledger.blocks()) {
            if missing.get(&block.address) == Some(&block.size) {
                missing.remove(&block.address);
            } else {
                dead.push(block.address);
            }
        }
        self.mismatches += u64::from(!dead.is_empty());
        // What was there before the trace began stays unlisted.
        missing.retain(|_, _| self.journal.process.before_attach.is_none());
        for address in dead {
            self.record(device, Change::Free { address });
        }
        self.align(device, live - missing.values().sum::<u64>(), reserved);
        for (address, size) in missing {
            self.record(
                device,
                Change::Alloc { address, size, stack: NO_STACK, details: Default::default() },
            );
        }
    }
}
