//! The `gpuleak` command: runs a job under the agent, collects its events, and shows traces.

mod attach;
mod cli;
mod collect;
mod commands;
mod diff;
mod export;
mod launch;
mod moment;
mod pickle;
mod quantities;
mod symbols;
mod trace;
mod view;

use std::process::ExitCode;

use clap::Parser;
use cli::{Cli, Command};

/// gpuleak itself could not do what was asked. Clap uses the same status for bad arguments.
const FAILED: u8 = 2;

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Trace(arguments) => launch::trace(&arguments),
        Command::Attach(arguments) => attach::attach(&arguments),
        Command::Report(arguments) => commands::report(&arguments),
        Command::Flamegraph(arguments) => commands::flamegraph(&arguments),
        Command::Diff(arguments) => diff::diff(&arguments),
        Command::Export(arguments) => commands::export(&arguments),
    };
    result.unwrap_or_else(|error| {
        view::say(format!("{error:#}"));
        ExitCode::from(FAILED)
    })
}
