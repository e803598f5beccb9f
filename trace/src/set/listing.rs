//! Sorts the files of a folder into traces or snapshots, gpuleak's other files, and strays.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gpuleak_analysis::units::count;

use super::file_name;
use crate::files::{CLAIM, is_apple_double, is_named_as_trace};
use crate::{import, untraced};

pub const NOTHING_TO_OPEN: &str = "the folder holds no gpuleak trace and no PyTorch snapshot";
const LISTED_STRAYS: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// The user named the file itself.
    Named,
    RunFolder,
    SnapshotFolder,
}

pub struct Candidate {
    pub path: PathBuf,
    pub(super) source: Source,
}

#[derive(Default)]
pub struct Listing {
    pub candidates: Vec<Candidate>,
    /// What the run noted about processes without a whole trace.
    pub untraced: BTreeSet<String>,
    pub(super) strays: Vec<String>,
}

impl Listing {
    pub fn of(paths: &[PathBuf]) -> Result<Self> {
        let mut listing = Self::default();
        let mut seen = BTreeSet::new();
        for path in paths.iter().filter(|path| seen.insert(canonical(path))) {
            if !path.is_dir() {
                listing.candidates.push(Candidate { path: path.clone(), source: Source::Named });
                continue;
            }
            let folder = Self::of_folder(path)?;
            // Of one folder, the caller says so, with what was skipped.
            let has_content = !folder.candidates.is_empty() || !folder.untraced.is_empty();
            ensure!(has_content || paths.len() == 1, "{}: {NOTHING_TO_OPEN}", path.display());
            listing.candidates.extend(folder.candidates);
            listing.untraced.extend(folder.untraced);
            listing.strays.extend(folder.strays);
        }
        let mut files = BTreeSet::new();
        listing.candidates.sort_by_key(|candidate| candidate.source != Source::Named);
        listing.candidates.retain(|candidate| files.insert(canonical(&candidate.path)));
        Ok(listing)
    }

    fn of_folder(folder: &Path) -> Result<Self> {
        let mut listing = Self::default();
        let entries = fs::read_dir(folder).with_context(|| folder.display().to_string())?;
        let mut files: Vec<_> =
            entries.flatten().map(|entry| entry.path()).filter(|path| !path.is_dir()).collect();
        files.sort();
        let is_trace = |path: &Path| is_named_as_trace(path) && !is_apple_double(path);
        // A snapshot in a run's folder was exported from it, or shows a process that has a trace.
        let is_run = files.iter().any(|path| is_trace(path) || file_name(path) == CLAIM);
        for path in files {
            let name = file_name(&path);
            if is_trace(&path) {
                listing.candidates.push(Candidate { path, source: Source::RunFolder });
            } else if untraced::is_list(&name) && path.is_file() {
                let unreadable =
                    |error| vec![format!("{name}, which lists untraced processes, is unreadable: {error}")];
                listing.untraced.extend(untraced::read(&path).unwrap_or_else(unreadable));
            } else if is_own_output(&name) {
                continue;
            } else if !is_run && may_be_snapshot(&path) {
                listing.candidates.push(Candidate { path, source: Source::SnapshotFolder });
            } else {
                listing.strays.push(name);
            }
        }
        Ok(listing)
    }
}

fn canonical(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or(path.into())
}

/// What gpuleak's commands leave beside the traces.
fn is_own_output(name: &str) -> bool {
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    !name.starts_with("._")
        && (name == CLAIM
            || [".node-", ".mark-requests", ".thinning"].iter().any(|start| name.starts_with(start))
            || matches!(extension, "svg" | "folded")
            || (name.starts_with("report") && matches!(extension, "txt" | "md" | "json" | "html"))
            || (name.starts_with("output") && extension == "log"))
}

pub fn is_named_by_gpuleak(path: &Path) -> bool {
    file_name(path)
        .strip_prefix("process-")
        .is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit()))
}

/// Any of its extensions counts, as in `rank0.pickle.gz` or `snapshot.pickle.3`.
fn has_extension(path: &Path, wanted: &[&str]) -> bool {
    file_name(path).to_lowercase().split('.').skip(1).any(|extension| wanted.contains(&extension))
}

pub fn is_named_as_pickle(path: &Path) -> bool {
    has_extension(path, &["pickle", "pkl"])
}

fn may_be_snapshot(path: &Path) -> bool {
    !is_apple_double(path)
        && (is_named_as_pickle(path)
            || has_extension(path, &["json", "gz"])
            || (path.is_file() && import::starts_as_pickle(path)))
}

pub fn notice_of_strays(names: &[String]) -> Option<String> {
    let listed = names[..names.len().min(LISTED_STRAYS)].join(", ");
    match names.len() {
        0 => None,
        1 => Some(format!("skipped {listed}: it is not a trace of this run")),
        2..=LISTED_STRAYS => Some(format!("skipped {listed}: they are not traces of this run")),
        all => Some(format!(
            "skipped {listed} and {}: they are not traces of this run",
            count((all - LISTED_STRAYS) as u64, "other file")
        )),
    }
}
