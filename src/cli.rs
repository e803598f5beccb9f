//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use gpuleak_format::Device;

use crate::moment::Moment;

/// Shows which GPU memory a job keeps alive, and which line made it.
#[derive(Parser)]
#[command(version, after_help = "Start with: gpuleak trace -- python train.py")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a job, unchanged, and trace its GPU memory
    Trace(TraceArguments),
    /// Print the report of a trace
    Report(ReportArguments),
    /// Draw what was live at one moment, by stack
    Flamegraph(FlamegraphArguments),
    /// Write a trace in another tool's format
    Export(ExportArguments),
}

#[derive(Args)]
pub struct TraceArguments {
    /// The folder for traces and flamegraphs [default: gpuleak-DATE-TIME]
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// The job and its arguments
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct ReportArguments {
    /// A run's folder, or one process's file
    #[arg(required = true, value_name = "TRACE")]
    pub traces: Vec<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    pub format: ReportFormat,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum ReportFormat {
    #[default]
    Text,
    Json,
}

/// The live blocks of one device of one process, at one moment.
#[derive(Args)]
pub struct Selection {
    /// A run's folder, or one process's file
    pub trace: PathBuf,
    /// A mark such as fabric:2, step:100 or oom (the last of its kind), or peak or end [default: exit]
    #[arg(long, value_name = "MARK")]
    pub at: Option<Moment>,
    /// Show only what was born after this mark
    #[arg(long, value_name = "MARK")]
    pub since: Option<Moment>,
    /// The process with this rank [default: the first]
    #[arg(long, value_name = "N")]
    pub rank: Option<u32>,
    /// The process with this id
    #[arg(long, value_name = "N", conflicts_with = "rank")]
    pub pid: Option<u32>,
    /// The CUDA device with this index [default: the one with the highest peak]
    #[arg(long, value_name = "N")]
    pub device: Option<Device>,
}

#[derive(Args)]
pub struct FlamegraphArguments {
    #[command(flatten)]
    pub selection: Selection,
    #[arg(short, long, value_name = "FILE.svg")]
    pub output: PathBuf,
}

#[derive(Args)]
pub struct ExportArguments {
    #[command(flatten)]
    pub selection: Selection,
    #[arg(long, value_enum)]
    pub format: ExportFormat,
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ExportFormat {
    /// One line for each stack: all its frames, and its live bytes
    Folded,
}
