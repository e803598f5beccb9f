//! `gpuleak attach`: traces a running job with uprobes, and leaves it as it was.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use gpuleak_bpf::Scope;
use gpuleak_format::Ending;

use super::results;
use crate::cli::AttachArguments;
use crate::collect::{Collector, Inputs, Liveness, Probes, Update};
use crate::launch::signals::{self, Inherited};
use crate::monitor::{Metrics, Reporter};
use crate::output::say;
use crate::run_folder::RunFolder;
use crate::settings::Settings;
use crate::watch;

pub fn attach(arguments: &AttachArguments) -> Result<ExitCode> {
    let settings = Settings::load(&arguments.own.packages, &arguments.ignore.patterns)?;
    let pid = process_of(arguments.pid)?;
    if arguments.tui {
        watch::check_terminal()?;
    }
    gpuleak_bpf::check_privilege()?;
    let inherited = Inherited::take_over()?;
    let liveness = Liveness::of(pid);
    ensure!(liveness.is_running(), "process {pid} has ended");
    let metrics = Metrics::open(&arguments.metrics)?;
    let folder = RunFolder::claim(arguments.output.as_deref(), &[], arguments.limit.max_size)?;
    let (probes, has_probes) = follow(pid).inspect_err(|_| folder.give_up())?;
    let collector = Collector::start(
        Inputs {
            mailbox: None,
            probes: Some(probes),
            payload: PathBuf::new(),
            job: pid,
            own: settings.own.clone(),
            status: metrics.status(),
        },
        folder.clone(),
    );
    let reporter = Reporter::start(&folder, &settings, &metrics);
    let waiting = if has_probes { "" } else { ", which has not loaded CUDA yet" };
    let began = Instant::now();
    let wait_for_end = |is_told_to_end: &AtomicBool| {
        let ending = loop {
            let is_stopped = is_told_to_end.fetch_or(signals::take_ending(), Ordering::SeqCst);
            if !liveness.is_running() {
                break Ending::Gone;
            } else if is_stopped || arguments.duration.is_some_and(|duration| began.elapsed() >= duration) {
                break Ending::Detached;
            }
        };
        drop(reporter);
        collector.finish(ending)
    };
    let outcome = if arguments.tui {
        watch::beside_attached(folder.path(), &settings.ignore, wait_for_end)
    } else {
        say(format!(
            "attached to process {pid}{waiting}; Ctrl-C gives the report and leaves the job running"
        ));
        wait_for_end(&AtomicBool::new(false))
    }?;
    inherited.allow_interruption();
    if !outcome.used_gpu && folder.untraced_notices().is_empty() {
        folder.give_up();
        say("the job allocated no GPU memory while gpuleak was attached; nothing was written");
        return Ok(ExitCode::SUCCESS);
    }
    results::deliver(&folder, outcome, &settings, &metrics).map(|_| ExitCode::SUCCESS)
}

/// A thread's id stands for its process.
fn process_of(id: u32) -> Result<u32> {
    let Ok(status) = fs::read(format!("/proc/{id}/status")) else {
        bail!(
            "there is no process {id}; give the id that ps shows here, which in a container is not the host's"
        )
    };
    let status = String::from_utf8_lossy(&status);
    let pid = status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok()).unwrap_or(id);
    ensure!(pid != std::process::id(), "process {id} is gpuleak itself");
    Ok(pid)
}

fn follow(pid: u32) -> Result<(Probes, bool)> {
    let probes = Probes::start();
    probes.follow(pid, Scope::Whole);
    // Nothing but the time comes before the answer.
    let answer = probes.updates.iter().find_map(|update| match update {
        Update::Followed(_, result) => Some(result),
        Update::News(_) => None,
    });
    let has_probes = answer.context("the thread that reads the eBPF probes failed")??;
    Ok((probes, has_probes))
}
