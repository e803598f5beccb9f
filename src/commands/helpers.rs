//! The processes that gpuleak and its Python package start.

use std::io;
use std::os::unix::process::parent_id;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use gpuleak_analysis::HolderPath;
use gpuleak_format::{Ending, Holder, Scan};
use serde_json::json;

use crate::cli::Helper;
use crate::collect::{Collector, Inputs, Mailbox};
use crate::doctor;
use crate::dry_run::scratch::namespace;
use crate::launch::payload::Payload;
use crate::launch::signals::Inherited;
use crate::launch::terminal;
use crate::monitor::interim;
use crate::output::print;
use crate::run_folder::RunFolder;
use crate::settings::Settings;

pub fn run_helper(helper: Helper) -> Result<ExitCode> {
    match helper {
        Helper::CopyOutput => return Ok(terminal::copy_output()),
        Helper::SelfTest { folder } => doctor::self_test::run(&folder),
        Helper::Collect { folder, limit } => collect(&folder, limit.max_size),
        Helper::InterimReport { untraced, ignore, traces } => {
            interim::print(&traces, untraced, &ignore.patterns)
        }
        Helper::Paths => paths(),
        Helper::MakeScratch { layers, shared, allow_writes, command } => {
            namespace::make(&layers, &shared, allow_writes, &command)
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

/// Prints where the agent and the socket are, and ends at a line that says how the tracked block ended.
fn collect(folder: &Path, max_size: u64) -> Result<()> {
    let own = Settings::load(&[], &[])?.own;
    Inherited::take_over()?;
    let payload = Payload::unpack()?;
    let mailbox = Mailbox::open(&payload.socket())?;
    let folder = RunFolder::claim(Some(folder), &[], max_size)?;
    let inputs = Inputs {
        mailbox: Some(mailbox),
        probes: None,
        payload: payload.folder().into(),
        job: parent_id(),
        own: own.clone(),
        status: Default::default(),
    };
    let collector = Collector::start(inputs, folder.clone());
    let mut line = String::new();
    print(&format!("{}\n", json!({"payload": payload.folder(), "socket": payload.socket(), "own": own})))?;
    let ending = match io::stdin().read_line(&mut line) {
        Ok(1..) => Ending::Tracked { raised: line.trim() == "raised" },
        _ => Ending::Gone,
    };
    if collector.finish(ending)?.traces.is_empty() {
        folder.give_up();
    } else {
        folder.leave();
    }
    Ok(())
}

fn paths() -> Result<()> {
    let scan: Scan = serde_json::from_reader(io::stdin().lock())?;
    let texts = |holders: &[Holder]| -> Vec<_> {
        holders
            .iter()
            .map(|holder| {
                gpuleak_report::text::inert(&gpuleak_report::wording::path(&HolderPath::of(holder)))
            })
            .collect()
    };
    let complete = !scan.cut_short && !scan.without_graphs;
    print(&json!({"paths": texts(&scan.holders), "other_paths": texts(&scan.other_holders), "complete": complete}).to_string())
}
