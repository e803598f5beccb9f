//! Runs a job with the collector beside it.

use std::ffi::OsString;
use std::io;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use gpuleak_format::Ending;

use crate::cli::{Backend, TraceArguments};
use crate::collect::{Collector, Inputs, Mailbox, Outcome, Probes};
use crate::launch::group_signals::GroupSignals;
use crate::launch::job::Job;
use crate::launch::payload::Payload;
use crate::launch::signals::Inherited;
use crate::launch::terminal::Terminal;
use crate::launch::{start_failure, unreached};
use crate::monitor::{Metrics, Reporter};
use crate::output::say;
use crate::run_folder::RunFolder;
use crate::settings::Settings;
use crate::watch;

pub struct Launcher<'a> {
    /// The command that the user typed, for hints.
    verb: &'static str,
    arguments: &'a TraceArguments,
    pub settings: Settings,
    inherited: Inherited,
    group_signals: GroupSignals,
    metrics: Metrics,
    /// A dry run's pace means nothing, and its trials get no report.
    pub reports_while_running: bool,
}

pub struct Ended {
    pub ending: Ending,
    pub outcome: Result<Outcome>,
    /// gpuleak itself got a signal such as Ctrl-C's.
    pub was_interrupted: bool,
}

/// The status that a shell gives for a command that cannot be run. The reason has been said.
pub struct NotStarted(pub u8);

impl<'a> Launcher<'a> {
    /// To be called before any thread is started: threads inherit the blocked signals, and this forks.
    pub fn new(verb: &'static str, arguments: &'a TraceArguments) -> Result<Self> {
        let settings = Settings::load(&arguments.own.packages, &arguments.ignore.patterns)?;
        if arguments.tui {
            watch::check_terminal()?;
        }
        let inherited = Inherited::take_over()?;
        let group_signals = GroupSignals::start()?;
        let metrics = Metrics::open(&arguments.metrics)?;
        Ok(Self {
            verb,
            arguments,
            settings,
            inherited,
            group_signals,
            metrics,
            reports_while_running: false,
        })
    }

    /// `adapt` has the last word on how the job is started. If that fails, `folder` is given up.
    pub fn run(
        &mut self,
        words: &[OsString],
        payload: &Payload,
        folder: &RunFolder,
        adapt: impl FnOnce(&mut Command) -> io::Result<()>,
    ) -> Result<Result<Ended, NotStarted>> {
        let mailbox = Mailbox::open(&payload.socket()).inspect_err(|_| folder.give_up())?;
        let terminal = self
            .arguments
            .tui
            .then(|| Terminal::open(folder))
            .transpose()
            .inspect_err(|_| folder.give_up())?;
        let backend = choose_backend(self.arguments.backend);
        let environment = payload.environment(self.arguments, &self.settings.own, backend);
        let prepare = |command: &mut Command| adapt(command.envs(environment));
        let job = match Job::start(words, prepare, self.inherited, terminal.as_ref()) {
            Ok(job) => job,
            Err(error) => {
                if let Some(terminal) = &terminal {
                    _ = std::fs::remove_file(&terminal.log);
                }
                folder.give_up();
                let (message, status) = start_failure::explain(self.verb, words, &error);
                say(message);
                return Ok(Err(NotStarted(status)));
            }
        };

        // From here on nothing that fails may change how the job runs or ends.
        let pid = job.pid();
        let inputs = Inputs {
            mailbox: Some(mailbox),
            probes: (backend == Some("ebpf")).then(Probes::start),
            payload: payload.folder().into(),
            job: pid,
            own: self.settings.own.clone(),
            status: self.metrics.status(),
        };
        let collector = Collector::start(inputs, folder.clone());
        let search = unreached::Search::start(pid);
        let reporter =
            self.reports_while_running.then(|| Reporter::start(folder, &self.settings, &self.metrics));
        let group_signals = &mut self.group_signals;
        let wait_for_end = |is_told_to_end: &AtomicBool| {
            let ending = job.wait(group_signals, is_told_to_end)?;
            drop(reporter);
            let was_interrupted = is_told_to_end.load(Ordering::SeqCst);
            Ok(Ended { ending, outcome: collector.finish(ending), was_interrupted })
        };
        let ended: Result<Ended> = match terminal {
            Some(terminal) => {
                watch::beside_job(folder.path(), &self.settings.ignore, terminal, pid, wait_for_end)
            }
            None => wait_for_end(&AtomicBool::new(false)),
        };
        let ended = ended?;
        if let Ok(outcome) = &ended.outcome {
            search.report(outcome, folder);
        }
        Ok(Ok(ended))
    }

    /// No job follows, so Ctrl-C may now end gpuleak.
    pub fn finish(self) -> (Settings, Metrics) {
        self.inherited.allow_interruption();
        (self.settings, self.metrics)
    }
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
