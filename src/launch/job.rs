//! The job's first process. It shares gpuleak's terminal, files and process group.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};

use anyhow::Result;
use gpuleak_format::Ending;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgid, getpgrp};

use super::signals::{self, Inherited};
use super::witness::Witness;

pub struct Job(Child);

impl Job {
    pub fn start(
        words: &[OsString],
        environment: Vec<(&str, OsString)>,
        inherited: Inherited,
    ) -> io::Result<Self> {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).envs(environment);
        inherited.pass_on(&mut command);
        command.spawn().map(Self)
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Waits for the job, and passes on the signals that reached gpuleak but not the job.
    pub fn wait(mut self, mut witness: Witness) -> Result<Ending> {
        let pid = Pid::from_raw(self.pid() as i32);
        loop {
            if let Some(status) = self.0.try_wait()? {
                return Ok(status
                    .signal()
                    .map_or(Ending::Status(status.code().unwrap_or(1)), Ending::Signal));
            }
            let signal = signals::awaited().wait()?;
            if signal != Signal::SIGCHLD && !(witness.also_got(signal) && getpgid(Some(pid)) == Ok(getpgrp()))
            {
                let _ = kill(pid, signal);
            }
        }
    }
}
