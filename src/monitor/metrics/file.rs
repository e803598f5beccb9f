//! Keeps a file of metrics current, for node_exporter's textfile collector.

use std::fs::{self, File};
use std::io::Read;
use std::path::{self, Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use crossbeam_channel::{RecvTimeoutError, Sender};

use crate::output::{check_output, replace_file, say};

const PAUSE: Duration = Duration::from_secs(1);
const FIRST_WORDS: &[u8] = b"# HELP gpuleak_";

pub struct MetricsFile {
    path: PathBuf,
    stop: Sender<()>,
    thread: JoinHandle<()>,
}

impl MetricsFile {
    pub fn start(wanted: &Path, text: impl Fn() -> Result<String> + Send + 'static) -> Result<Self> {
        let path = prepare(wanted).context("--metrics")?;
        let written_path = path.clone();
        let write = move || replace_file(&written_path, text()?.as_bytes());
        write().context("--metrics")?;
        let (stop, stopped) = crossbeam_channel::bounded(0);
        let thread = thread::spawn(move || {
            let mut was_written = true;
            while stopped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                let written = write();
                if was_written && let Err(error) = &written {
                    say(format!("the metrics are not kept current, but tracing goes on: {error:#}"));
                }
                was_written = written.is_ok();
            }
        });
        Ok(Self { path, stop, thread })
    }

    pub fn finish(self, text: Result<String>) {
        drop(self.stop);
        let _ = self.thread.join();
        if let Err(error) = text.and_then(|text| replace_file(&self.path, text.as_bytes())) {
            say(format!("{error:#}"));
        }
    }
}

/// The path that a link leads to, as replacing the link itself would leave its file stale.
fn prepare(wanted: &Path) -> Result<PathBuf> {
    check_output(wanted, [])?;
    let path = wanted.canonicalize().or_else(|_| path::absolute(wanted))?;
    let is_folder = path.is_dir() || wanted.as_os_str().as_encoded_bytes().ends_with(b"/");
    ensure!(
        !is_folder,
        "{0} is a folder; name a file in it, such as {1}",
        wanted.display(),
        wanted.join("gpuleak.prom").display()
    );
    if path.exists() {
        ensure!(
            path.is_file() && is_ours(&path)?,
            "{} exists, and is not a file of gpuleak's metrics; choose another name",
            wanted.display()
        );
    }
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
    Ok(path)
}

/// An empty file is too.
fn is_ours(path: &Path) -> Result<bool> {
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(FIRST_WORDS.len() as u64).read_to_end(&mut start));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(start.is_empty() || start == FIRST_WORDS)
}
