//! The `gpuleak` command: runs a job under the agent, collects its events, and shows traces.

mod cli;
mod collect;
mod commands;
mod doctor;
mod dry_run;
mod launch;
mod launcher;
mod monitor;
mod output;
mod run_folder;
mod settings;
mod symbols;
mod system;
mod watch;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use cli::{Cli, Command, Helper};
use settings::Settings;

/// gpuleak itself could not do what was asked. Clap uses the same status for bad arguments.
const FAILED: u8 = 2;

fn main() -> ExitCode {
    // Helpers are parsed apart, so that no completion or suggestion names them.
    let is_helper =
        std::env::args_os().nth(1).is_some_and(|word| word.to_str().is_some_and(Helper::has_subcommand));
    let result =
        if is_helper { commands::run_helper(Helper::parse()) } else { run(Cli::parse_in_any_case().command) };
    result.unwrap_or_else(|error| {
        output::say(format!("{error:#}"));
        ExitCode::from(FAILED)
    })
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Trace(arguments) => commands::trace(&arguments),
        Command::DryRun(arguments) => commands::dry_run(&arguments),
        Command::Attach(arguments) => commands::attach(&arguments),
        Command::Report(arguments) => commands::report(&arguments),
        Command::Flamegraph(arguments) => commands::flamegraph(&arguments),
        Command::Tui { trace } => watch::tui(&trace, &Settings::load(&[], &[])?.ignore),
        Command::Diff(arguments) => commands::diff(&arguments),
        Command::WhatIf(arguments) => commands::what_if(&arguments),
        Command::Export(arguments) => commands::export(&arguments),
        Command::Doctor { python } => doctor::doctor(python),
        Command::Completions { shell } => commands::completions(shell),
    }
}
