//! What the collector knows of the run right now, for the threads that tell others of it.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use gpuleak_analysis::RoleBytes;
use gpuleak_format::{DeviceInfo, Ending, Sum};

#[derive(Clone, Default)]
pub struct Status {
    /// Those of ended processes too.
    pub traces: Vec<PathBuf>,
    /// If metrics are wanted: of the running processes, and of the last ones that have ended.
    pub devices: Vec<DeviceStatus>,
}

/// One process's use of one device.
#[derive(Clone)]
pub struct DeviceStatus {
    pub pid: u32,
    pub ending: Option<Ending>,
    pub rank: Option<u32>,
    pub card: Option<DeviceInfo>,
    pub sum: Sum,
    /// Unknown if the live bytes are.
    pub roles: Option<RoleBytes>,
    pub peak_live_bytes: u64,
    pub lost_events: u64,
}

/// The lock is held only to swap or copy a pointer, so no reader can hold the collector up.
#[derive(Clone, Default)]
pub struct SharedStatus {
    latest: Arc<Mutex<Arc<Status>>>,
    pub wants_devices: bool,
}

impl SharedStatus {
    pub fn with_devices() -> Self {
        Self { wants_devices: true, ..Self::default() }
    }

    pub(super) fn publish(&self, status: Status) {
        if let Ok(mut latest) = self.latest.lock() {
            *latest = Arc::new(status);
        }
    }

    pub fn latest(&self) -> Arc<Status> {
        self.latest.lock().map(|latest| Arc::clone(&latest)).unwrap_or_default()
    }
}
