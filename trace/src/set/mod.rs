//! The traces that a command was given, each once, with notes about the run as a whole.

mod copies;
mod listing;
mod rank_names;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use gpuleak_format::file::Error;
pub use listing::Listing;
use listing::{Candidate, NOTHING_TO_OPEN, Source};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rayon::prelude::*;

use crate::import::OtherFile;
use crate::progress::Progress;
use crate::trace::Trace;

/// Of each severity. A folder can hold any number of bad files.
const MOST_NOTICES: usize = 20;

#[derive(Default)]
pub struct TraceSet {
    /// In order of rank and then of start.
    pub traces: Vec<Trace>,
    /// What the run had and these traces lack.
    losses: Vec<String>,
    /// What was passed over at no loss.
    remarks: Vec<String>,
}

impl TraceSet {
    /// Opens files, and what is in folders. It has at least one trace.
    pub fn open<P: Progress>(paths: &[PathBuf]) -> Result<Self> {
        let set = Self::open_listed::<P>(Listing::of(paths)?, false)?;
        if set.traces.is_empty() { set.refuse(paths) } else { Ok(set) }
    }

    /// For a report, which needs every event of every trace. It has no trace only if no process got one.
    pub fn survey<P: Progress>(paths: &[PathBuf]) -> Result<Self> {
        Self::survey_knowing::<P>(paths, Vec::new())
    }

    /// With notices of untraced processes, whose file may not be among `paths` or may not have been written.
    pub fn survey_knowing<P: Progress>(paths: &[PathBuf], untraced: Vec<String>) -> Result<Self> {
        let mut listing = Listing::of(paths)?;
        listing.untraced.extend(untraced);
        let has_untraced = !listing.untraced.is_empty();
        let set = Self::open_listed::<P>(listing, true)?;
        if set.traces.is_empty() && !has_untraced { set.refuse(paths) } else { Ok(set) }
    }

    fn open_listed<P: Progress>(listing: Listing, surveys: bool) -> Result<Self> {
        // Each trace stays open.
        let _ = getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
        let progress = P::start("opening", listing.candidates.len() as u64);
        let open = |candidate: &Candidate| {
            let trace = Trace::open(&candidate.path);
            progress.advance(1);
            trace
        };
        let mut opened: Vec<_> = listing.candidates.par_iter().map(open).collect();
        drop(progress);
        if surveys {
            survey_each::<P>(&mut opened);
        }
        Self::assemble(listing, opened)
    }

    /// `opened` has the result for each of the listing's candidates. Only a file that was named gives an error.
    pub fn assemble(listing: Listing, opened: Vec<Result<Trace>>) -> Result<Self> {
        let mut set = Self { losses: Vec::from_iter(listing.untraced), ..Self::default() };
        let mut failures = Vec::new();
        for (candidate, trace) in listing.candidates.into_iter().zip(opened) {
            match trace {
                Err(error) if candidate.source == Source::Named => {
                    return Err(error.context(candidate.path.display().to_string()));
                }
                Err(error) => failures.push((candidate, error)),
                Ok(trace) if candidate.source != Source::Named && trace.is_blank() => {
                    failures.push((candidate, anyhow!("it ends before its first record")));
                }
                Ok(trace) => set.traces.push(trace),
            }
        }
        for (candidate, error) in failures {
            set.skip(&candidate, &error);
        }
        set.remarks.extend(listing::notice_of_strays(&listing.strays));
        rank_names::assign(&mut set.traces);
        set.remarks.extend(copies::remove(&mut set.traces));
        set.remarks.extend(rank_names::doubt(&set.traces));
        set.traces.sort_by_key(|Trace { process, .. }| {
            (process.rank.is_none(), process.rank, process.identity.started_unix_ms, process.identity.pid)
        });
        if let [only] = &mut set.traces[..] {
            only.rank.get_or_insert(0);
        }
        Ok(set)
    }

    fn skip(&mut self, candidate: &Candidate, error: &anyhow::Error) {
        let path = &candidate.path;
        let is_other_file = error.is::<OtherFile>() || matches!(error.downcast_ref(), Some(Error::NotATrace));
        let is_loss = if candidate.source == Source::RunFolder {
            listing::is_named_by_gpuleak(path) || !is_other_file
        } else {
            let is_sibling = |trace: &Trace| rank_names::differ_only_in_numbers(&trace.path, path);
            self.traces.iter().any(is_sibling) || (listing::is_named_as_pickle(path) && !is_other_file)
        };
        let is_empty = path.metadata().is_ok_and(|file| file.len() == 0);
        let reason = if is_empty { "it is empty".into() } else { format!("{error:#}") };
        let notices = if is_loss { &mut self.losses } else { &mut self.remarks };
        notices.push(format!("skipped {}: {reason}", file_name(path)));
    }

    fn refuse(&self, paths: &[PathBuf]) -> Result<Self> {
        let notices: String = self.notices().iter().map(|notice| format!("; {notice}")).collect();
        let folders = Vec::from_iter(paths.iter().map(|path| path.display().to_string())).join(", ");
        bail!("{folders}: {NOTHING_TO_OPEN}{notices}")
    }

    pub fn rank_count(&self) -> u64 {
        std::collections::BTreeSet::from_iter(self.traces.iter().filter_map(|trace| trace.rank)).len() as u64
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.traces.iter().map(|trace| trace.path.as_path())
    }

    /// Whether a process of the run, or a part of one, is known to be missing.
    pub fn has_losses(&self) -> bool {
        !self.losses.is_empty()
    }

    /// The losses come first.
    pub fn notices(&self) -> Vec<String> {
        let mut notices = Vec::new();
        for list in [&self.losses, &self.remarks] {
            notices.extend(list.iter().take(MOST_NOTICES).cloned());
            if list.len() > MOST_NOTICES {
                notices.push(format!("and {} more like that", list.len() - MOST_NOTICES));
            }
        }
        notices
    }
}

/// A trace that fails is replaced by its error.
fn survey_each<P: Progress>(opened: &mut [Result<Trace>]) {
    let events = opened.iter().flatten().map(|trace| 2 * trace.kept_events()).sum();
    let progress = P::start("reading", events);
    opened.par_iter_mut().for_each(|result| {
        if let Ok(trace) = result
            && let Err(error) = trace.survey(|events| progress.advance(events))
        {
            *result = Err(error);
        }
    });
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}
