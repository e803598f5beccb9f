//! Which files are the user's, by the collector's rule. What it has learned from the disk outlasts a scan.

use std::cell::RefCell;
use std::ffi::CStr;
use std::sync::{Mutex, MutexGuard};

use gpuleak_libraries::ownership::{Job, Owner, Ownership};

use crate::python::Object;

/// Only a scan locks it, and that keeps the GIL.
static KNOWN: Mutex<Known> = Mutex::new(None);

type Known = Option<(Job, Ownership)>;

pub struct UsersFiles(RefCell<MutexGuard<'static, Known>>);

impl UsersFiles {
    pub fn new(scan_inputs: Object) -> Option<Self> {
        let texts = |name: &CStr| {
            Some(scan_inputs.entry(name)?.items().filter_map(Object::text).map(Into::into).collect())
        };
        let job = Job {
            own: texts(c"own")?,
            command: texts(c"command")?,
            folder: scan_inputs.entry(c"folder")?.text().unwrap_or_default().into(),
            pid: Some(std::process::id()),
            root: None,
        };
        let mut known = KNOWN.try_lock().ok()?;
        // Each `gpuleak.track()` reads the settings anew.
        if known.as_ref().is_none_or(|(before, _)| before.own != job.own) {
            let mut ownership = Ownership::new(job.clone());
            for (name, folder) in scan_inputs.entry(c"packages")?.entries() {
                ownership.add_package(name.text()?, folder.text().unwrap_or_default());
            }
            *known = Some((job, ownership));
        }
        Some(Self(known.into()))
    }

    pub fn contains(&self, path: &str) -> bool {
        self.0.borrow_mut().as_mut().is_some_and(|(_, ownership)| ownership.classify(path).0 == Owner::User)
    }
}
