//! A run's folder. Nothing in it is written over, but for the run's own interim reports.

pub mod nodes;
mod untraced;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use gpuleak_trace::files::{CLAIM, files_in};
use nodes::{JobName, NodeFile};
use untraced::{Missing, UntracedList};

use crate::output::{self, say};

/// One byte for each mark that someone who watches has asked for.
const MARK_REQUESTS: &str = ".mark-requests";
pub const REPORT: &str = "report";
pub const OUTPUT: &str = "output.log";

#[derive(Clone)]
pub struct RunFolder {
    path: PathBuf,
    made_here: bool,
    pub node_file: Arc<NodeFile>,
    untraced: Arc<UntracedList>,
    /// By the name that each was meant to have, the files that a later one replaces.
    interim_files: Arc<Mutex<BTreeMap<(String, String), PathBuf>>>,
    pub run: String,
    /// For each trace.
    pub max_size: u64,
}

impl RunFolder {
    /// Joins the other nodes of the job, if they were there first.
    pub fn claim(wanted: Option<&Path>, command: &[OsString], max_size: u64) -> Result<Self> {
        wanted.map(output::check_folder_name).transpose()?;
        let stamp = jiff::Zoned::now().strftime("%Y%m%d-%H%M%S").to_string();
        let made_here = wanted.is_none_or(|path| !path.exists());
        let made = match wanted {
            Some(path) if path.exists() && !path.is_dir() => Err(io::Error::other("it is not a folder")),
            Some(path) => fs::create_dir_all(path).map(|()| path.into()),
            None => {
                first_free(|suffix| format!("gpuleak-{stamp}{suffix}").into(), |path| fs::create_dir(path))
                    .map(|made| made.0)
            }
        };
        let unwritable = || {
            format!(
                "cannot write to {} (choose another folder with -o)",
                wanted.unwrap_or("the current folder".as_ref()).display()
            )
        };
        let path = made.with_context(unwritable)?;
        let job = JobName::of(command);
        let claim = match files_in(&path)?[..] {
            [] => File::create_new(path.join(CLAIM)),
            _ => Err(ErrorKind::AlreadyExists.into()),
        };
        let (run, node_file) = match claim {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                (run_to_join(&path, &job)?, NodeFile::take(&path, &job).with_context(unwritable)?)
            }
            claim => {
                let run = format!("{stamp}-{}", std::process::id());
                // The node's file comes first, so that whoever can read the claim finds this node there.
                let claimed = claim.and_then(|mut file| {
                    let node_file = NodeFile::take(&path, &job)?;
                    file.write_all(format!("{run}\n{}\n", job.text).as_bytes())
                        .inspect_err(|_| node_file.remove())
                        .map(|()| node_file)
                });
                (run, claimed.inspect_err(|_| unclaim(&path, made_here)).with_context(unwritable)?)
            }
        };
        let untraced = UntracedList::reserve(&path, &node_file.name())
            .inspect_err(|_| withdraw(&node_file, &path, made_here))
            .with_context(unwritable)?;
        Ok(Self {
            path,
            made_here,
            node_file: node_file.into(),
            untraced: untraced.into(),
            interim_files: Arc::default(),
            run,
            max_size,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes every report of this folder incomplete, with a note. It prints nothing, and needs no free disk.
    pub fn note_untraced(&self, pid: u32, reason: &str) {
        self.untraced.add(pid, Missing::All, reason);
    }

    /// The same for a process whose trace lacks something.
    pub fn note_partly_traced(&self, pid: u32, reason: &str) {
        self.untraced.add(pid, Missing::Part, reason);
    }

    /// What this node has noted.
    pub fn untraced_notices(&self) -> Vec<String> {
        self.untraced.notices()
    }

    fn close_untraced_list(&self) {
        if let Err(error) = self.untraced.close() {
            say(format!("later reports of this folder may not name every untraced process: {error}"));
        }
    }

    /// Leaves things as they were found, unless the run has something to keep.
    pub fn give_up(&self) {
        self.close_untraced_list();
        withdraw(&self.node_file, &self.path, self.made_here);
    }

    /// This node's traces are whole. It says whether those of all others are too.
    pub fn leave(&self) -> bool {
        self.close_untraced_list();
        let is_last = self.node_file.leave();
        if is_last {
            let _ = fs::remove_file(self.path.join(MARK_REQUESTS));
        }
        is_last
    }

    pub fn marks_requested(&self) -> u64 {
        fs::metadata(self.path.join(MARK_REQUESTS)).map_or(0, |file| file.len())
    }

    pub fn create(&self, stem: &str, extension: &str) -> Result<(PathBuf, File)> {
        create_in(&self.path, stem, extension)
    }

    /// It takes the place of an interim file of that name.
    pub fn write(&self, stem: &str, extension: &str, content: &[u8]) -> Result<PathBuf> {
        let name = (stem.to_owned(), extension.to_owned());
        let interim = self.interim_files().get(&name).cloned();
        let Some(path) = interim else { return write_in(&self.path, stem, extension, content) };
        output::replace_file(&path, content)?;
        self.interim_files().remove(&name);
        Ok(path)
    }

    /// A reader finds the last one or this one, and never a part.
    pub fn write_interim(&self, stem: &str, extension: &str, content: &[u8]) -> Result<()> {
        let name = (stem.to_owned(), extension.to_owned());
        if let Some(path) = self.interim_files().get(&name) {
            return output::replace_file(path, content);
        }
        let failed = || format!("cannot write {stem}.{extension} in {}", self.path.display());
        let path_with = |suffix: &str| self.path.join(format!("{stem}{suffix}.{extension}"));
        let create = |path: &Path| Ok(output::hidden_file_in(&self.path, content)?.persist_noclobber(path)?);
        let (path, _) = first_free(path_with, create).with_context(failed)?;
        self.interim_files().insert(name, path);
        Ok(())
    }

    /// Those with another stem than `kept`.
    pub fn remove_interim_files(&self, kept: &str) {
        self.interim_files().retain(|(stem, _), path| stem == kept || fs::remove_file(path).is_err());
    }

    fn interim_files(&self) -> MutexGuard<'_, BTreeMap<(String, String), PathBuf>> {
        self.interim_files.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Of a report on this node's traces, if others write to the folder too.
    pub fn node_report_stem(&self) -> String {
        format!("{REPORT}-{}", self.node_file.name())
    }
}

/// Whether any node has left a trace there, or a list of untraced processes.
pub fn has_results(path: &Path) -> bool {
    let mut entries = fs::read_dir(path).into_iter().flatten().flatten();
    entries.any(|entry| gpuleak_trace::untraced::is_list(&entry.file_name().to_string_lossy()))
        || files_in(path).is_ok_and(|files| !files.is_empty())
}

fn withdraw(node_file: &NodeFile, path: &Path, made_here: bool) {
    node_file.remove();
    if !nodes::is_in_use(path) && !has_results(path) {
        unclaim(path, made_here);
    }
}

fn unclaim(path: &Path, made_here: bool) {
    for name in [CLAIM, MARK_REQUESTS] {
        let _ = fs::remove_file(path.join(name));
    }
    if made_here {
        let _ = fs::remove_dir(path);
    }
}

fn run_to_join(path: &Path, job: &JobName) -> Result<String> {
    let read = || fs::read_to_string(path.join(CLAIM));
    for _ in 0..100 {
        if read().is_ok_and(|claim| claim.is_empty()) {
            thread::sleep(Duration::from_millis(20));
        }
    }
    let claim = read().unwrap_or_default();
    match claim.split_once('\n') {
        Some((run, theirs)) if theirs.trim_end() == job.text && nodes::admits(path, job) => Ok(run.into()),
        _ => {
            let hint = "choose another folder with -o, or if both are nodes of one job, give them the same GPULEAK_JOB";
            ensure!(!nodes::is_in_use(path), "{} is in use by another run; {hint}", path.display());
            bail!("{} holds an earlier run; remove it, or choose another folder with -o", path.display())
        }
    }
}

/// Asks the collectors that write to the folder for a `user` mark.
pub fn request_mark(folder: &Path) -> io::Result<()> {
    File::options().append(true).create(true).open(folder.join(MARK_REQUESTS))?.write_all(b"\n")
}

/// A new file, with a number added to its name if that is taken.
fn create_in(folder: &Path, stem: &str, extension: &str) -> Result<(PathBuf, File)> {
    first_free(|suffix| folder.join(format!("{stem}{suffix}.{extension}")), |path| File::create_new(path))
        .with_context(|| format!("cannot write {stem}.{extension} in {}", folder.display()))
}

pub fn write_in(folder: &Path, stem: &str, extension: &str, content: &[u8]) -> Result<PathBuf> {
    let (path, mut file) = create_in(folder, stem, extension)?;
    file.write_all(content)
        .inspect_err(|_| _ = fs::remove_file(&path))
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

fn first_free<T>(
    name: impl Fn(&str) -> PathBuf,
    make: impl Fn(&Path) -> io::Result<T>,
) -> io::Result<(PathBuf, T)> {
    let mut path = name("");
    let mut attempts = 1;
    loop {
        match make(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => attempts += 1,
            made => return Ok((path, made?)),
        }
        path = name(&format!(".{attempts}"));
    }
}
