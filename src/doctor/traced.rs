//! Runs a small program under gpuleak, and holds its trace against what it says of itself.

use std::env;
use std::ffi::OsStr;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use gpuleak_report::live_set::{LiveSet, MemoryFilter};
use gpuleak_report::text::size;
use gpuleak_trace::{Moment, Trace, TraceSet};
use serde::de::DeserializeOwned;

use super::Outcome::{self, Fails, Works};
use crate::output::ProgressLine;

pub struct Traced<T> {
    pub said: Result<T, String>,
    pub trace: Option<Trace>,
}

/// The program gets the folder of its trace as a last argument.
pub fn traced<T: DeserializeOwned>(
    backend: &str,
    command: &[&OsStr],
    prefix: Option<&String>,
) -> Result<Traced<T>> {
    let folder = tempfile::tempdir().context("cannot make a temporary folder; set TMPDIR")?;
    let mut gpuleak = Command::new(env::current_exe()?);
    gpuleak
        .args(["trace", "--backend", backend, "-o"])
        .arg(folder.path())
        .arg("--")
        .args(command)
        .arg(folder.path())
        .stdin(Stdio::null());
    // The job's CUPTI is the one in its environment.
    let output = gpuleak.envs(prefix.map(|prefix| ("VIRTUAL_ENV", prefix))).output()?;
    let last_line = |bytes: &[u8]| {
        String::from_utf8_lossy(bytes)
            .lines()
            .last()
            .unwrap_or_default()
            .trim_start_matches("gpuleak: ")
            .to_owned()
    };
    Ok(Traced {
        said: serde_json::from_str(&last_line(&output.stdout))
            .map_err(|_| format!("{} ({})", last_line(&output.stderr), output.status)),
        trace: TraceSet::open::<ProgressLine>(&[folder.path().into()])
            .ok()
            .and_then(|mut set| set.traces.pop()),
    })
}

pub fn bytes_at_exit(trace: &Trace, shown: MemoryFilter) -> Option<u64> {
    Some(
        LiveSet::in_trace(trace, *trace.devices().first()?, Moment::last_of(trace), None, shown)
            .ok()?
            .usage
            .bytes(),
    )
}

pub fn agreement(what: &str, seen: Option<u64>, expected: u64) -> Outcome {
    match seen {
        Some(seen) if seen == expected => Works(format!("{what}: {}", size(seen))),
        Some(seen) => {
            Fails(format!("gpuleak saw {seen} bytes where there were {expected}; please report this"))
        }
        None => {
            Fails(format!("gpuleak did not see the test allocation of {expected} bytes; please report this"))
        }
    }
}
