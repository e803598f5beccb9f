//! `gpuleak trace`: runs the job, and ends as it did.

pub mod folder;
mod job;
mod payload;
pub mod results;
pub mod signals;
mod witness;

use std::io::ErrorKind;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use folder::RunFolder;
use gpuleak_analysis::Severity;
use gpuleak_format::Ending;
use job::Job;
use payload::Payload;
use signals::Inherited;
use witness::Witness;

use crate::cli::{Backend, Threshold, TraceArguments};
use crate::collect::{Collector, Inputs, Mailbox, Probes};
use crate::view::say;

pub fn trace(arguments: &TraceArguments) -> Result<ExitCode> {
    ensure!(!arguments.command.is_empty(), "no command to trace; try: gpuleak trace -- python train.py");
    // Both come before any thread: threads inherit the blocked signals, and the witness is a fork.
    let inherited = Inherited::take_over()?;
    let witness = Witness::start()?;

    let payload = Payload::unpack()?;
    let mailbox = Mailbox::open(&payload.socket())?;
    let folder = RunFolder::claim(arguments.output.as_deref())?;
    let backend = choose_backend(arguments.backend);
    let job = match Job::start(&arguments.command, payload.environment(arguments, backend), inherited) {
        Ok(job) => job,
        Err(error) => {
            folder.give_up();
            let (cause, status) = match error.kind() {
                ErrorKind::NotFound => ("command not found".into(), 127),
                _ => (error.to_string(), 126),
            };
            say(format!("cannot run {}: {cause}", arguments.command[0].display()));
            return Ok(ExitCode::from(status));
        }
    };

    // From here on nothing that fails may change how the job runs or ends.
    let probes = (backend == Some("ebpf")).then(Probes::start);
    let collector = Collector::start(
        Inputs { mailbox: Some(mailbox), probes, payload: payload.folder().into(), job: job.pid() },
        folder.clone(),
    );
    let ending = job.wait(witness)?;
    let outcome = collector.finish(ending);
    drop(payload);
    inherited.allow_interruption();
    let worst = outcome.and_then(|outcome| results::deliver(&folder, outcome)).unwrap_or_else(|error| {
        say(format!("{error:#}"));
        Severity::Info
    });
    if ending == Ending::Status(0)
        && arguments.fail_on.is_some_and(|threshold| threshold.is_reached_by(worst))
    {
        return Ok(ExitCode::from(Threshold::STATUS));
    }
    Ok(signals::end_as(ending))
}

/// What the agent is told. Without a word, it uses CUPTI.
fn choose_backend(wanted: Backend) -> Option<&'static str> {
    match (wanted, gpuleak_bpf::check_privilege()) {
        (Backend::Auto, Ok(())) => Some("auto"),
        (Backend::Ebpf, Ok(())) => Some("ebpf"),
        (Backend::Ebpf, Err(error)) => {
            say(format!("only PyTorch's allocator is traced: {error:#}"));
            Some("none")
        }
        (Backend::Auto, Err(_)) | (Backend::Cupti, _) => None,
    }
}
