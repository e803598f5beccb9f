//! `gpuleak dry-run`: traces the job on gpusim, where it can change no file.

use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::results;
use crate::cli::DryRunArguments;
use crate::dry_run::Trials;
use crate::launcher::NotStarted;
use crate::run_folder::RunFolder;

pub fn dry_run(arguments: &DryRunArguments) -> Result<ExitCode> {
    let trace = &arguments.trace;
    ensure!(!trace.command.is_empty(), "no command to run; try: gpuleak dry-run -- python train.py");
    let mut trials = Trials::new(arguments)?;
    let folder = RunFolder::claim(trace.output.as_deref(), &trace.command, trace.limit.max_size)?;
    let ran = match &arguments.search {
        None => trials.run_once(&folder),
        Some(range) => trials.search(range, &folder),
    };
    Ok(match ran.inspect_err(|_| folder.give_up())? {
        Ok(ended) => results::conclude(&folder, ended, trials.launcher.finish(), trace.fail_on),
        Err(NotStarted(status)) => ExitCode::from(status),
    })
}
