//! Numbers the marks of a process, and works out each one's figures.

use std::collections::{BTreeMap, BTreeSet};

use gpuleak_format::{Block, Device, Figures, FiguresByDevice, Layer, MarkKind, Memory, Sum};

use crate::{Ledger, Process};

#[derive(Default)]
pub struct MarkBook {
    counts: BTreeMap<MarkKind, u64>,
    /// By device: the peak since the last mark of any kind.
    recent_peaks: Vec<u64>,
    /// Up to that last mark, the peak since the previous mark of each kind.
    peaks: BTreeMap<(MarkKind, Device), u64>,
}

impl MarkBook {
    /// To be told after every event.
    #[inline]
    pub fn note_live(&mut self, device: Device, live: u64) {
        let device = usize::from(device);
        if device >= self.recent_peaks.len() {
            self.recent_peaks.resize(device + 1, 0);
        }
        self.recent_peaks[device] = self.recent_peaks[device].max(live);
    }

    /// The next mark's index, and its figures for the ledger's devices and for `others`.
    pub fn next(
        &mut self,
        kind: MarkKind,
        process: &Process,
        ledger: &Ledger,
        others: impl Iterator<Item = Device>,
    ) -> (u64, FiguresByDevice) {
        let devices: BTreeSet<_> = ledger.devices().map(|(device, _)| device).chain(others).collect();
        let figures = devices.into_iter().map(|device| {
            let peak = self.take_peak(kind, device, ledger.totals(device).live);
            Self::figures(process, ledger, device, peak)
        });
        let figures = Vec::from_iter(figures).into();
        let count = self.counts.entry(kind).or_default();
        *count += 1;
        (*count, figures)
    }

    fn take_peak(&mut self, kind: MarkKind, device: Device, live: u64) -> u64 {
        self.note_live(device, live);
        let recent = std::mem::replace(&mut self.recent_peaks[usize::from(device)], live);
        for kind in MarkKind::ALL {
            let peak = self.peaks.entry((kind, device)).or_default();
            *peak = recent.max(*peak);
        }
        self.peaks.insert((kind, device), live).unwrap_or(recent)
    }

    /// A device's figures now, with `None` for what cannot be seen.
    pub fn figures(process: &Process, ledger: &Ledger, device: Device, peak: u64) -> Figures {
        let totals = ledger.totals(device);
        let seen = process.sees(Layer::Live);
        let driver =
            ledger.device(device).map_or(0, |ledger| ledger.driver_bytes(process.pools_make_blocks()));
        // Less than the reserve means that segments came by a call that is not traced.
        let mapped = totals.reserved - unmapped_bytes(process, ledger, device);
        let driver_seen = process.has_driver_totals() && driver >= mapped;
        let reserve_seen = seen && !(process.pools_make_blocks() && process.driver_partial.is_some());
        Figures {
            device,
            live_bytes: seen.then_some(totals.live),
            peak_live_bytes: seen.then_some(peak),
            reserved_bytes: reserve_seen.then_some(totals.reserved),
            driver_bytes: driver_seen.then_some(driver),
            pinned_bytes: driver_seen.then(|| bytes_of(ledger, device, Memory::Pinned)),
        }
    }

    /// live + cached - unmapped + other + unattributed = used. A `used` below what is known is of another moment.
    pub fn sum(process: &Process, ledger: &Ledger, device: Device, used: Option<u64>) -> Sum {
        let Figures { live_bytes, reserved_bytes, driver_bytes, pinned_bytes, .. } =
            Self::figures(process, ledger, device, 0);
        let [live, reserved] =
            [live_bytes, reserved_bytes].map(|bytes| if process.has_pytorch() { bytes } else { Some(0) });
        let managed = driver_bytes.map(|_| bytes_of(ledger, device, Memory::Managed));
        let resident = driver_bytes.zip(managed).map(|(driver, managed)| driver.saturating_sub(managed));
        let unmapped_bytes = unmapped_bytes(process, ledger, device);
        let mapped = reserved.map(|reserved| reserved.saturating_sub(unmapped_bytes));
        let used = used.filter(|&used| used >= resident.or(mapped).unwrap_or(0));
        let less = |whole: Option<u64>, part: Option<u64>| whole?.checked_sub(part?);
        Sum {
            device,
            live_bytes: live,
            cached_bytes: less(reserved, live),
            other_driver_bytes: less(resident, mapped),
            unattributed_bytes: less(used, resident),
            used_bytes: used,
            managed_bytes: managed,
            pinned_bytes,
            unmapped_bytes,
        }
    }
}

/// The part of PyTorch's reserve that the driver has taken back.
fn unmapped_bytes(process: &Process, ledger: &Ledger, device: Device) -> u64 {
    let is_known = process.unmaps_segments && process.has_driver_totals();
    let Some(ledger) = ledger.device(device).filter(|_| is_known) else { return 0 };
    let is_segment = |found: &&Block| found.memory != Memory::Pinned && process.is_segment(found.stack);
    let mapped = crate::total(ledger.driver_allocations().filter(is_segment).map(|segment| segment.size));
    ledger.totals.reserved.saturating_sub(mapped)
}

fn bytes_of(ledger: &Ledger, device: Device, memory: Memory) -> u64 {
    ledger.device(device).map_or(0, |ledger| ledger.bytes_of(memory))
}
