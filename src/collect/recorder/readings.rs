//! A process's figures for each device: what NVML is asked, what is kept of its answers, and the present sums.

use std::cmp::Reverse;
use std::path::PathBuf;

use gpuleak_analysis::{MarkBook, RoleBytes};
use gpuleak_format::{Device, DeviceInfo, Fact, Note, Reading, Sum};

use super::Recorder;
use crate::collect::gauge::Cards;
use crate::collect::journal::Journal;
use crate::collect::status::DeviceStatus;

impl Recorder {
    /// The driver's path, and each device in use with its UUID. After an attach, NVML has to find those.
    pub fn devices_to_measure(&self) -> Option<(Option<String>, Cards)> {
        let Journal { process, ledger, .. } = &self.journal;
        let mut devices: Vec<_> = ledger.devices().map(|(device, _)| device).collect();
        if devices.is_empty() && process.devices.len() == 1 {
            devices.extend(process.devices.keys());
        }
        let uuid = |device| process.devices.get(&device).and_then(|info| info.uuid.clone());
        let devices = devices.into_iter().map(|device| (device, uuid(device)));
        let devices: Vec<_> =
            devices.filter(|(_, uuid)| uuid.is_some() || process.before_attach.is_some()).collect();
        (!devices.is_empty()).then(|| (self.driver_path.clone(), devices))
    }

    /// Keeps the sum at which most was used, and of those, most was live. A pool's reserve can come late.
    pub fn note_used(&mut self, device: Device, bytes: u64) {
        let sum = MarkBook::sum(&self.journal.process, &self.journal.ledger, device, Some(bytes));
        let rank = |sum: &Sum| (sum.used_bytes, sum.live_bytes, Reverse(sum.unattributed_bytes));
        if sum.used_bytes.is_some() && self.used.insert(device, bytes) != Some(bytes) {
            self.journal.note(Note::Reading(Reading { time_us: self.time_us, device, used_bytes: bytes }));
        }
        if sum.used_bytes.is_some()
            && self.journal.process.sums.get(&device).is_none_or(|best| rank(&sum) > rank(best))
        {
            self.journal.state(Fact::Sum(sum));
        }
    }

    pub fn trace(&self) -> Option<&PathBuf> {
        self.journal.path.as_ref()
    }

    pub fn device_statuses(&self) -> impl Iterator<Item = DeviceStatus> {
        let Journal { process, ledger, .. } = &self.journal;
        ledger.devices().map(|(device, on_device)| {
            let sum = MarkBook::sum(process, ledger, device, self.used.get(&device).copied());
            DeviceStatus {
                pid: process.identity.pid,
                ending: process.ending,
                rank: process.rank,
                card: process.devices.get(&device).cloned(),
                sum,
                roles: sum.live_bytes.map(|_| RoleBytes::at_present(process, ledger, device)),
                peak_live_bytes: on_device.totals.peak_live,
                lost_events: process.lost_events,
            }
        })
    }

    pub fn note_device(&mut self, info: DeviceInfo) {
        self.journal.state(Fact::Device(info));
    }

    pub fn note_unmeasured(&mut self, reason: String) {
        if self.journal.process.unmeasured.is_none() {
            self.journal.state(Fact::Unmeasured(reason));
        }
    }
}
