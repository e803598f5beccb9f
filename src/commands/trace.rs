//! `gpuleak trace`: runs the job, and ends as it did.

use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::results;
use crate::cli::TraceArguments;
use crate::launch::payload::Payload;
use crate::launcher::{Launcher, NotStarted};
use crate::run_folder::RunFolder;

pub fn trace(arguments: &TraceArguments) -> Result<ExitCode> {
    ensure!(!arguments.command.is_empty(), "no command to trace; try: gpuleak trace -- python train.py");
    let mut launcher = Launcher::new("trace", arguments)?;
    launcher.reports_while_running = true;
    let payload = Payload::unpack()?;
    let folder = RunFolder::claim(arguments.output.as_deref(), &arguments.command, arguments.limit.max_size)?;
    let ran = launcher.run(&arguments.command, &payload, &folder, |_| Ok(()))?;
    drop(payload);
    Ok(match ran {
        Ok(ended) => results::conclude(&folder, ended, launcher.finish(), arguments.fail_on),
        Err(NotStarted(status)) => ExitCode::from(status),
    })
}
