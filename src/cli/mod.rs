//! The command line.

mod dry_run;
mod quantities;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
pub use dry_run::DryRunArguments;
use gpuleak_analysis::Severity;
use gpuleak_format::Device;
use gpuleak_report::budget::Increase;
use gpuleak_report::ignore::Pattern;
use gpuleak_report::live_set::MemoryFilter;
use gpuleak_trace::Moment;

use crate::settings;

/// Shows which GPU memory a job keeps alive, and which line made it.
#[derive(Parser)]
#[command(version, after_help = "Start with: gpuleak trace -- python train.py")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

impl Cli {
    /// Every choice among words, in every command, ignores case.
    pub fn parse_in_any_case() -> Self {
        let ignore_case = |argument: clap::Arg| {
            let takes_values = argument.get_action().takes_values();
            argument.ignore_case(takes_values)
        };
        let command = Self::command().mut_subcommands(|command| command.mut_args(ignore_case));
        Self::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a job, unchanged, and trace its GPU memory
    Trace(TraceArguments),
    /// Run a job on a simulated GPU, and say whether it fits and whether it leaks
    DryRun(DryRunArguments),
    /// Trace a job that is running already, with eBPF, and leave it as it was
    Attach(AttachArguments),
    /// Print the report of a trace
    Report(ReportArguments),
    /// Draw what was live at one moment, by stack
    Flamegraph(FlamegraphArguments),
    /// Browse a trace in the terminal, even one that is still being written
    Tui {
        /// A run's folder, one process's file, a PyTorch snapshot, or a folder of those
        trace: PathBuf,
    },
    /// Say how a bad run differs from a good one
    Diff(DiffArguments),
    /// Replay a trace under another allocator setting, on another card, or with a finding fixed
    WhatIf(WhatIfArguments),
    /// Write a trace in another tool's format
    Export(ExportArguments),
    /// Check what gpuleak needs on this machine, and say how to get what is missing
    Doctor {
        /// The job's Python [default: the first python or python3 in PATH]
        #[arg(long, value_name = "PATH")]
        python: Option<PathBuf>,
    },
    /// Print a script that makes the shell complete gpuleak's commands
    Completions { shell: clap_complete::Shell },
}

/// What gpuleak and its Python package start. These are no part of the interface.
#[derive(Parser)]
pub enum Helper {
    CopyOutput,
    SelfTest {
        folder: PathBuf,
    },
    /// Collects from the parent process until the standard input ends.
    Collect {
        folder: PathBuf,
        #[command(flatten)]
        limit: Limit,
    },
    /// Prints a report on traces that are still being written.
    InterimReport {
        #[arg(long)]
        untraced: Vec<String>,
        #[command(flatten)]
        ignore: Ignore,
        traces: Vec<PathBuf>,
    },
    /// Reads a holder scan, and prints its paths.
    Paths,
    /// Makes the namespace of a dry run, and keeps it until the standard input ends.
    MakeScratch {
        layers: PathBuf,
        shared: PathBuf,
        #[arg(long)]
        allow_writes: bool,
        command: Vec<OsString>,
    },
}

#[derive(Args)]
pub struct Limit {
    /// Thin out old events when a process's trace grows past this, as in 500MiB or 2GiB
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = quantities::trace_size, allow_hyphen_values = true)]
    pub max_size: u64,
}

#[derive(Args)]
pub struct MetricsArguments {
    /// Keep Prometheus metrics up to date in this file, as for node_exporter
    #[arg(long = "metrics", value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// Serve Prometheus metrics on this port of 127.0.0.1. Give 0.0.0.0:PORT to let other machines in
    #[arg(long = "metrics-port", value_name = "PORT", value_parser = quantities::listening_address, allow_hyphen_values = true)]
    pub address: Option<SocketAddr>,
}

#[derive(Args)]
pub struct Own {
    /// Treat this package as your code, wherever it is installed. Can be repeated
    #[arg(long = "own", value_name = "PACKAGE", value_parser = settings::package_name)]
    pub packages: Vec<String>,
}

#[derive(Args)]
pub struct Ignore {
    /// Set aside findings of this kind, site or holder, as in growth, train.py:41 or '*.cache'. Can be repeated
    #[arg(long = "ignore", value_name = "PATTERN")]
    pub patterns: Vec<Pattern>,
}

#[derive(Args)]
pub struct TraceArguments {
    /// The folder for traces and flamegraphs [default: gpuleak-DATE-TIME]
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Watch it live in this terminal
    #[arg(long)]
    pub tui: bool,
    #[command(flatten)]
    pub limit: Limit,
    /// Record Rust and C++ frames for PyTorch's blocks too, not only for driver calls
    #[arg(long)]
    pub native: bool,
    /// Do not look for what holds each tensor
    #[arg(long)]
    pub no_holders: bool,
    /// How to trace CUDA driver calls
    #[arg(long, value_enum, default_value_t)]
    pub backend: Backend,
    /// End with status 3 if the job succeeds and has a finding of this severity or worse
    #[arg(long, value_enum, value_name = "SEVERITY")]
    pub fail_on: Option<Threshold>,
    #[command(flatten)]
    pub own: Own,
    #[command(flatten)]
    pub ignore: Ignore,
    #[command(flatten)]
    pub metrics: MetricsArguments,
    /// The job and its arguments
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Backend {
    /// CUPTI, or eBPF if CUPTI is unavailable and gpuleak has the privilege
    #[default]
    Auto,
    Cupti,
    /// eBPF probes, which leave CUPTI free for another profiler
    Ebpf,
}

#[derive(Args)]
pub struct AttachArguments {
    /// The job's process. Its children are traced too
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    pub pid: u32,
    /// The folder for traces and flamegraphs [default: gpuleak-DATE-TIME]
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Watch it live in this terminal
    #[arg(long)]
    pub tui: bool,
    #[command(flatten)]
    pub limit: Limit,
    /// Stop after this long, as in 30s, 500ms, 5m or 1h [default: at Ctrl-C, or when the job ends]
    #[arg(long, value_parser = quantities::duration, allow_hyphen_values = true)]
    pub duration: Option<Duration>,
    #[command(flatten)]
    pub metrics: MetricsArguments,
    #[command(flatten)]
    pub own: Own,
    #[command(flatten)]
    pub ignore: Ignore,
}

#[derive(Args)]
pub struct ReportArguments {
    /// A run's folder, one process's file, a PyTorch snapshot, or a folder of those
    #[arg(required = true, value_name = "TRACE")]
    pub traces: Vec<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    pub format: ReportFormat,
    /// End with status 3 if the trace has a finding of this severity or worse
    #[arg(long, value_enum, value_name = "SEVERITY")]
    pub fail_on: Option<Threshold>,
    /// End with status 3 if more than this was ever live on one device, as in 20GiB
    #[arg(long, value_name = "SIZE", value_parser = quantities::budget, allow_hyphen_values = true)]
    pub max_peak: Option<u64>,
    #[command(flatten)]
    pub ignore: Ignore,
    /// For the pytest plugin: the trace is of one test, which must leave nothing behind.
    #[arg(long, hide = true)]
    pub test: bool,
    /// The function of a fixture that outlasts that test.
    #[arg(long, hide = true)]
    pub lasting_fixture: Vec<String>,
}

#[derive(Args)]
pub struct DiffArguments {
    /// The good run: its folder, one process's file, or a PyTorch snapshot
    pub good: PathBuf,
    /// The bad run
    pub bad: PathBuf,
    #[arg(long, value_enum, default_value_t)]
    pub format: PlainFormat,
    /// End with status 3 if any rank's peak has risen by more than this, as in 100MiB or 5%
    #[arg(long, value_name = "SIZE|PERCENT", value_parser = quantities::increase, allow_hyphen_values = true)]
    pub max_increase: Option<Increase>,
    /// Also draw the differential flamegraph
    #[arg(short, long, value_name = "FILE.svg")]
    pub output: Option<PathBuf>,
    /// The processes with this rank [default: the first of each run]
    #[arg(long, value_name = "N")]
    pub rank: Option<u32>,
    /// The CUDA device with this index, as in 0 or cuda:0 [default: the one with the highest peak]
    #[arg(long, value_name = "N", value_parser = quantities::device)]
    pub device: Option<Device>,
}

#[derive(Args)]
#[command(
    mut_arg("rank", |rank| rank.help("The process with this rank [default: the one that ran out of memory, or has the highest peak]")),
    mut_arg("device", |device| device.help("The CUDA device with this index, as in 0 or cuda:0 [default: chosen in the same way]"))
)]
pub struct WhatIfArguments {
    /// A run's folder, one process's file, a PyTorch snapshot, or a folder of those
    pub trace: PathBuf,
    /// A card of this size, as in 24GiB [default: the one that the job ran on]
    #[arg(long, value_name = "SIZE", value_parser = quantities::card_size, allow_hyphen_values = true)]
    pub memory: Option<u64>,
    /// The whole value of PYTORCH_CUDA_ALLOC_CONF, as in expandable_segments:True. Can be repeated [default: those worth trying]
    #[arg(long, value_name = "CONF")]
    pub allocator: Vec<String>,
    /// Replay as if this finding were fixed. Give its number in the report. Can be repeated
    #[arg(long, value_name = "FINDING", value_parser = quantities::finding_number, allow_hyphen_values = true)]
    pub without: Vec<usize>,
    #[arg(long, value_enum, default_value_t)]
    pub format: PlainFormat,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Threshold {
    Leak,
    Waste,
}

impl Threshold {
    /// The status of a command whose threshold is reached.
    pub const STATUS: u8 = 3;

    pub fn is_reached_by(self, worst: Severity) -> bool {
        match self {
            Self::Leak => worst == Severity::Leak,
            Self::Waste => worst != Severity::Info,
        }
    }
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum ReportFormat {
    #[default]
    #[value(alias = "txt")]
    Text,
    Json,
    /// To paste into an issue
    #[value(alias = "md")]
    Markdown,
    /// One page with the timeline, flamegraphs, holders and segments
    Html,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum PlainFormat {
    #[default]
    #[value(alias = "txt")]
    Text,
    Json,
    /// To paste into an issue
    #[value(alias = "md")]
    Markdown,
}

/// The live blocks of one device of one process, at one moment.
#[derive(Args)]
pub struct Selection {
    /// A run's folder, one process's file, a PyTorch snapshot, or a folder of those
    pub trace: PathBuf,
    /// A mark such as fabric:2, step:100 or oom (the last of its kind), or peak or end [default: exit]
    #[arg(long, value_name = "MARK")]
    pub at: Option<Moment>,
    /// Show only what was allocated after this mark
    #[arg(long, value_name = "MARK")]
    pub since: Option<Moment>,
    /// Which memory to show
    #[arg(long, value_enum, default_value_t)]
    pub memory: MemoryChoice,
    #[command(flatten)]
    pub target: Target,
}

/// One device of one process.
#[derive(Args)]
pub struct Target {
    /// The process with this rank [default: the first]
    #[arg(long, value_name = "N")]
    pub rank: Option<u32>,
    /// The process with this id
    #[arg(long, value_name = "N", conflicts_with = "rank")]
    pub pid: Option<u32>,
    /// The CUDA device with this index, as in 0 or cuda:0 [default: the one with the highest peak]
    #[arg(long, value_name = "N", value_parser = quantities::device)]
    pub device: Option<Device>,
}

impl Target {
    pub fn names_process(&self) -> bool {
        self.rank.is_some() || self.pid.is_some()
    }
}

#[derive(Args)]
pub struct FlamegraphArguments {
    #[command(flatten)]
    pub selection: Selection,
    /// What to group the memory by
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub by: FlameFrames,
    #[arg(short, long, value_name = "FILE.svg")]
    pub output: PathBuf,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum FlameFrames {
    /// The calls that allocated the memory
    #[default]
    #[value(alias = "stacks")]
    Stack,
    /// The nn.Modules that it belongs to, and its roles
    #[value(alias = "modules")]
    Module,
    /// The variables and attributes that keep it alive
    #[value(alias = "holders")]
    Holder,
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
    /// Memory over time, marks and blocks, for ui.perfetto.dev
    Perfetto,
    /// The segments, and the events that led there, for pytorch.org/memory_viz
    #[value(alias = "torch_snapshot")]
    TorchSnapshot,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum MemoryChoice {
    /// PyTorch's blocks, and the driver allocations outside its segments
    #[default]
    All,
    /// PyTorch's blocks
    Live,
    /// The driver allocations outside PyTorch's segments
    Other,
    /// Pinned host memory
    Pinned,
}

impl From<MemoryChoice> for MemoryFilter {
    fn from(choice: MemoryChoice) -> Self {
        match choice {
            MemoryChoice::All => Self::All,
            MemoryChoice::Live => Self::Live,
            MemoryChoice::Other => Self::Other,
            MemoryChoice::Pinned => Self::Pinned,
        }
    }
}
