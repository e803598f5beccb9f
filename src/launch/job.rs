//! The job's first process. Except under `--tui`, it shares gpuleak's terminal, files and process group.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use gpuleak_format::Ending;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid, getpgrp};

use super::group_signals::GroupSignals;
use super::signals::{self, Inherited};
use super::start_failure;
use super::terminal::Terminal;

pub struct Job {
    child: Child,
    has_own_terminal: bool,
}

impl Job {
    pub fn start(
        words: &[OsString],
        prepare: impl FnOnce(&mut Command) -> io::Result<()>,
        inherited: Inherited,
        terminal: Option<&Terminal>,
    ) -> io::Result<Self> {
        start_failure::check_interpreter_line(words[0].as_ref())?;
        let mut command = Command::new(&words[0]);
        prepare(command.args(&words[1..]))?;
        inherited.pass_on(&mut command);
        if let Some(terminal) = &terminal {
            terminal.lend_to(&mut command)?;
        }
        Ok(Self { child: command.spawn()?, has_own_terminal: terminal.is_some() })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for the job, and passes on the signals that reached gpuleak but not the job. One that asks
    /// gpuleak to end also sets `is_told_to_end`.
    pub fn wait(mut self, group_signals: &mut GroupSignals, is_told_to_end: &AtomicBool) -> Result<Ending> {
        let pid = Pid::from_raw(self.pid() as i32);
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status
                    .signal()
                    .map_or(Ending::Status(status.code().unwrap_or(1)), Ending::Signal));
            }
            let signal = signals::awaited().wait()?;
            is_told_to_end.fetch_or(signals::ENDING.contains(&signal), Ordering::SeqCst);
            if self.has_own_terminal && signal != Signal::SIGTERM && signals::ENDING.contains(&signal) {
                // As a terminal would.
                let _ = killpg(pid, signal);
            } else if signal != Signal::SIGCHLD
                && !(group_signals.include(signal) && getpgid(Some(pid)) == Ok(getpgrp()))
            {
                let _ = kill(pid, signal);
            }
        }
    }
}
