//! Runs a job on gpusim, with its writes thrown away. See `docs/will-it-fit.md`.

mod environment;
mod loop_watch;
mod next_value;
pub mod scratch;
mod search;

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use environment::Simulator;
use gpuleak_format::file::Writer;
use gpuleak_format::{DryRunFact, DryRunSetup, Ending, Fact, Note, SearchResult};
use gpuleak_gpusim::Card;
use gpuleak_report::text::size;
use gpuleak_trace::Trace;
use loop_watch::LoopWatch;
use scratch::Scratch;

use crate::cli::DryRunArguments;
use crate::launch::payload::Payload;
use crate::launch::signals;
use crate::launcher::{Ended, Launcher, NotStarted};
use crate::output::say;
use crate::run_folder::RunFolder;

/// Where the bootstrap says why it cannot serve the job's PyTorch, in the payload's folder.
const REFUSAL: &str = "refusal";
/// What `--ranks` takes one machine to have.
const DEVICES_OF_A_NODE: u32 = 8;

fn setup_of(arguments: &DryRunArguments) -> Result<DryRunSetup> {
    let card = arguments.gpu.unwrap_or(Card::DEFAULT);
    let memory_bytes = arguments.memory.unwrap_or(card.memory_bytes);
    // A bare size is no card, and all of it is PyTorch's.
    let is_bare_size = arguments.gpu.is_none() && arguments.memory.is_some();
    let context_bytes = if is_bare_size { 0 } else { card.context_bytes };
    ensure!(
        memory_bytes > context_bytes,
        "--memory leaves nothing for the job: CUDA's context takes {} of a {}",
        size(context_bytes),
        card.key
    );
    Ok(DryRunSetup {
        gpu: card.key.into(),
        devices: arguments.devices.unwrap_or(arguments.ranks.unwrap_or(1).min(DEVICES_OF_A_NODE)),
        memory_bytes,
        context_bytes,
        ranks: arguments.ranks,
        steps: arguments.steps,
        allows_writes: arguments.allow_writes,
    })
}

pub struct Trials<'a> {
    pub launcher: Launcher<'a>,
    arguments: &'a DryRunArguments,
    setup: DryRunSetup,
}

impl<'a> Trials<'a> {
    pub fn new(arguments: &'a DryRunArguments) -> Result<Self> {
        let setup = setup_of(arguments)?;
        if arguments.search.is_some() {
            search::check_placeholder(&arguments.trace.command)?;
        }
        Ok(Self { launcher: Launcher::new("dry-run", &arguments.trace)?, arguments, setup })
    }

    pub fn run_once(&mut self, folder: &RunFolder) -> Result<Result<Ended, NotStarted>> {
        let ran = self.run(&self.arguments.trace.command, folder, None)?;
        Ok(ran.inspect(|ended| note_end(ended, None)))
    }

    /// With a `log`, the job writes there and not to the terminal.
    fn run(
        &mut self,
        words: &[OsString],
        folder: &RunFolder,
        log: Option<&File>,
    ) -> Result<Result<Ended, NotStarted>> {
        let payload = Payload::unpack()?;
        let simulator = Simulator::unpack(&payload)?;
        let scratch = Scratch::prepare(payload.folder(), words, self.arguments.allow_writes)?;
        let environment = simulator.environment(self.arguments.gpu.unwrap_or(Card::DEFAULT), &self.setup)?;
        // One that came while the layers were made would never reach the job.
        ensure!(!signals::take_ending(), "interrupted before the job started");
        let _watch = self.setup.steps.map(|steps| LoopWatch::start(folder.path(), steps));
        let adapt = |command: &mut Command| {
            environment.apply(command);
            if let Some(log) = log {
                command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
            }
            scratch.iter().try_for_each(|scratch| scratch.enter_in(command))
        };
        let ran = self.launcher.run(words, &payload, folder, adapt)?;
        if let Ok(refusal) = fs::read_to_string(payload.folder().join(REFUSAL)) {
            bail!("{}", refusal.trim());
        }
        Ok(ran)
    }
}

/// Whether the job fits depends on how it ended, which a rank's own trace does not say.
fn note_end(ended: &Ended, search: Option<SearchResult>) {
    // A job may answer Ctrl-C by ending well.
    let ending = if ended.was_interrupted { Ending::Signal(libc::SIGINT) } else { ended.ending };
    let fact = Fact::DryRun(DryRunFact::JobEnded { ending, search });
    for path in ended.outcome.iter().flat_map(|outcome| &outcome.traces) {
        if let Err(error) = append(path, fact.clone()).with_context(|| path.display().to_string()) {
            say(format!("{error:#}"));
        }
    }
}

fn append(path: &Path, fact: Fact) -> Result<()> {
    let end = Trace::open(path)?.last.position();
    let mut writer = Writer::resume(File::options().append(true).open(path)?, end);
    writer.note(&Note::Fact(fact))?;
    Ok(writer.flush()?)
}
