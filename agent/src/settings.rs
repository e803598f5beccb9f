//! The environment variables that steer the agent. They outlast a job that empties its environment.

use std::env;
use std::ffi::{OsStr, OsString};
use std::sync::RwLock;

static AT_START: RwLock<Vec<(OsString, OsString)>> = RwLock::new(Vec::new());

pub fn remember(name: &OsStr, value: &OsStr) -> Option<()> {
    AT_START.try_write().ok()?.push((name.into(), value.into()));
    Some(())
}

/// As it is now, or else as it was when Python started.
pub fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).or_else(|| {
        let at_start = AT_START.try_read().ok()?;
        at_start.iter().find(|(known, _)| known == name).map(|(_, value)| value.clone())
    })
}
