//! The live view's side in the gpuleak process. It reads only the run's files, so it cannot hold the collector up.

mod cursor;
mod output;
mod surveyor;
mod watcher;

use std::io::{self, Read, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use gpuleak_tui::{App, Choice, Control, Session};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::Signal;
use nix::unistd::{getpgrp, tcgetpgrp};
use output::Output;
use surveyor::Subject;
use watcher::Watcher;

use crate::launch::folder::OUTPUT;
use crate::launch::nodes;
use crate::launch::signals::{self, Inherited};
use crate::launch::terminal::{Remote, Terminal};
use crate::trace::Trace;
use crate::view::{self, say};

/// A job that is told to stop gets each in turn, after this many seconds.
const STOP_SIGNALS: [(u64, Signal); 2] = [(0, Signal::SIGINT), (15, Signal::SIGTERM)];
const LAST_LINES: usize = 20;
const END_OF_INPUT: &[u8] = b"\x04";

pub fn check_terminal() -> Result<()> {
    gpuleak_tui::check_terminal().map_err(|reason| {
        anyhow!("{reason}; without one, gpuleak trace and gpuleak report print the same findings")
    })
}

/// `gpuleak tui`.
pub fn tui(path: &Path) -> Result<ExitCode> {
    if !nodes::is_in_use(path) {
        Trace::open_all(&[path.into()])?;
    }
    check_terminal()?;
    Inherited::take_over()?;
    let must_close = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&must_close);
    thread::spawn(move || while !flag.fetch_or(signals::take_ending(), SeqCst) {});
    show(Subject { path: path.into(), has_ended: None }, path.join(OUTPUT), None, Control::None, must_close)?;
    Ok(ExitCode::SUCCESS)
}

fn show(
    subject: Subject,
    log: PathBuf,
    remote: Option<Arc<Remote>>,
    control: Control,
    must_close: Arc<AtomicBool>,
) -> Result<Choice> {
    let ((requests, asked), (answers, updates)) =
        (crossbeam_channel::unbounded(), crossbeam_channel::unbounded());
    thread::spawn(move || Watcher::new(subject, Output::new(log), remote).serve(&asked, &answers));
    let session = Session { app: App::new(control), updates, requests, must_close };
    let choice = view::holding_back(|| panic::catch_unwind(AssertUnwindSafe(|| session.run())));
    Ok(choice.map_err(|_| anyhow!("the live view failed; please report this"))??)
}

/// Shows the run while `see_out` waits for its end, and then calls `afterwards`.
fn beside<T: Send>(
    folder: &Path,
    job: Option<(Arc<Remote>, PathBuf)>,
    see_out: impl FnOnce(&AtomicBool) -> T + Send,
    afterwards: impl FnOnce(Choice, &ScopedJoinHandle<T>, &AtomicBool),
) -> T {
    let (must_close, has_ended) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
    let (control, subject) = (
        if job.is_some() { Control::Launched } else { Control::Attached },
        Subject { path: folder.into(), has_ended: Some(has_ended.clone()) },
    );
    let (remote, log) = job.unzip();
    let is_shown = AtomicBool::new(true);
    thread::scope(|scope| {
        let waiter = scope.spawn(|| {
            let result = see_out(&must_close);
            has_ended.store(true, SeqCst);
            while is_shown.load(SeqCst) {
                must_close.fetch_or(signals::take_ending(), SeqCst);
            }
            result
        });
        let choice = show(subject, log.unwrap_or_default(), remote, control, must_close.clone());
        is_shown.store(false, SeqCst);
        afterwards(
            choice.inspect_err(|error| say(format!("{error:#}"))).unwrap_or(Choice::LetItGoOn),
            &waiter,
            &must_close,
        );
        waiter.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
    })
}

/// Quitting detaches.
pub fn beside_attached<T: Send>(folder: &Path, see_out: impl FnOnce(&AtomicBool) -> T + Send) -> T {
    beside(folder, None, see_out, |_, _, must_end| must_end.store(true, SeqCst))
}

/// After the view, the job's output and input go through gpuleak's own.
pub fn beside_job<T: Send>(
    folder: &Path,
    terminal: Terminal,
    pid: u32,
    see_out: impl FnOnce(&AtomicBool) -> T + Send,
) -> T {
    let (remote, log, mut copier) = terminal.hand_over(pid);
    let remote = Arc::new(remote);
    beside(folder, Some((remote.clone(), log.clone())), see_out, |choice, waiter, _| {
        let (mut output, began) = (Output::new(log), Instant::now());
        output.resize(gpuleak_tui::terminal_size().0);
        let lines = output.read_on().unwrap_or_default();
        lines[lines.len().saturating_sub(LAST_LINES)..]
            .iter()
            .for_each(|line| _ = writeln!(io::stdout(), "{line}"));
        let mut stops = STOP_SIGNALS.into_iter().filter(|_| choice == Choice::StopJob).peekable();
        let mut size = None;
        while !waiter.is_finished() {
            if let Some((_, signal)) = stops.next_if(|(seconds, _)| began.elapsed().as_secs() >= *seconds) {
                say(format!("stopping the job with {signal}"));
                remote.signal(signal);
            }
            let now = gpuleak_tui::terminal_size();
            if size.replace(now) != Some(now) {
                remote.resize(now);
            }
            pass_on_input(&remote);
            output.copy_on(&mut io::stdout());
        }
        // A child that outlives the job keeps the copier running.
        for _ in 0..50 {
            if matches!(copier.try_wait(), Ok(None)) {
                thread::sleep(Duration::from_millis(10));
            }
        }
        output.copy_on(&mut io::stdout());
    })
}

fn pass_on_input(remote: &Remote) {
    let (input, mut line) = (io::stdin(), [0; 8192]);
    thread::sleep(Duration::from_millis(30));
    // Reading from the background would stop gpuleak.
    if tcgetpgrp(&input) == Ok(getpgrp())
        && poll(&mut [PollFd::new(std::os::fd::AsFd::as_fd(&input), PollFlags::POLLIN)], 0u8) == Ok(1)
        && let Ok(length) = input.lock().read(&mut line)
    {
        remote.type_in(if length == 0 { END_OF_INPUT } else { &line[..length] });
    }
}

#[cfg(test)]
mod tests;
