//! The live view's side in the gpuleak process. It reads only the run's files, so it cannot hold the collector up.

mod assessment;
mod cursor;
mod output;
mod relay;
mod watcher;

use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, ScopedJoinHandle};

use anyhow::{Result, anyhow};
use assessment::WatchedRun;
use gpuleak_report::ignore::Patterns;
use gpuleak_trace::{Trace, TraceSet};
use gpuleak_tui::{App, Choice, Control, Session};
use output::Output;
use watcher::Watcher;

use crate::launch::signals::{self, Inherited};
use crate::launch::terminal::{Remote, Terminal};
use crate::output::{ProgressLine, holding_back, say};
use crate::run_folder::{OUTPUT, nodes};

pub fn check_terminal() -> Result<()> {
    gpuleak_tui::check_terminal().map_err(|reason| {
        anyhow!("{reason}; without one, gpuleak trace and gpuleak report print the same findings")
    })
}

/// `gpuleak tui`.
pub fn tui(path: &Path, ignore: &Patterns) -> Result<ExitCode> {
    // Before any thread, or a signal could go to one and end gpuleak with the terminal taken.
    let inherited = Inherited::take_over()?;
    let open = || {
        if nodes::is_in_use(path) {
            Ok(TraceSet::default())
        } else {
            TraceSet::open::<ProgressLine>(&[path.into()])
        }
    };
    let opened = inherited.interruptibly(open)?.traces;
    check_terminal()?;
    let must_close = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&must_close);
    thread::spawn(move || while !flag.fetch_or(signals::take_ending(), SeqCst) {});
    let watched = WatchedRun { path: path.into(), has_ended: None, ignore: ignore.clone() };
    show(watched, opened, path.join(OUTPUT), None, Control::None, must_close)?;
    Ok(ExitCode::SUCCESS)
}

fn show(
    watched: WatchedRun,
    opened: Vec<Trace>,
    log: PathBuf,
    remote: Option<Arc<Remote>>,
    control: Control,
    must_close: Arc<AtomicBool>,
) -> Result<Choice> {
    let (requests, asked) = crossbeam_channel::unbounded();
    let (answers, updates) = crossbeam_channel::unbounded();
    thread::spawn(move || Watcher::new(watched, Output::new(log), remote).serve(opened, &asked, &answers));
    let session = Session { app: App::new(control), updates, requests, must_close };
    let choice = holding_back(|| panic::catch_unwind(AssertUnwindSafe(|| session.run())));
    Ok(choice.map_err(|_| anyhow!("the live view failed; please report this"))??)
}

/// Shows the run while `wait_for_end` waits for its end, and then calls `afterwards`.
fn beside<T: Send>(
    folder: &Path,
    ignore: &Patterns,
    job: Option<(Arc<Remote>, PathBuf)>,
    wait_for_end: impl FnOnce(&AtomicBool) -> T + Send,
    afterwards: impl FnOnce(Choice, &ScopedJoinHandle<T>, &AtomicBool),
) -> T {
    let must_close = Arc::new(AtomicBool::new(false));
    let has_ended = Arc::new(AtomicBool::new(false));
    let control = if job.is_some() { Control::Launched } else { Control::Attached };
    let watched =
        WatchedRun { path: folder.into(), has_ended: Some(has_ended.clone()), ignore: ignore.clone() };
    let (remote, log) = job.unzip();
    let is_shown = AtomicBool::new(true);
    thread::scope(|scope| {
        let waiter = scope.spawn(|| {
            let result = wait_for_end(&must_close);
            has_ended.store(true, SeqCst);
            while is_shown.load(SeqCst) {
                must_close.fetch_or(signals::take_ending(), SeqCst);
            }
            result
        });
        let choice = show(watched, Vec::new(), log.unwrap_or_default(), remote, control, must_close.clone());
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
pub fn beside_attached<T: Send>(
    folder: &Path,
    ignore: &Patterns,
    wait_for_end: impl FnOnce(&AtomicBool) -> T + Send,
) -> T {
    beside(folder, ignore, None, wait_for_end, |_, _, must_end| must_end.store(true, SeqCst))
}

pub fn beside_job<T: Send>(
    folder: &Path,
    ignore: &Patterns,
    terminal: Terminal,
    pid: u32,
    wait_for_end: impl FnOnce(&AtomicBool) -> T + Send,
) -> T {
    let (remote, log, copier) = terminal.hand_over(pid);
    let remote = Arc::new(remote);
    beside(folder, ignore, Some((remote.clone(), log.clone())), wait_for_end, |choice, waiter, _| {
        relay::serve(&remote, Output::new(log), copier, choice, || waiter.is_finished())
    })
}

#[cfg(test)]
mod tests;
