//! `--search`: runs the job with one value after another in place of `{}`, and keeps the traces of the best.

use std::ffi::OsString;
use std::fs::{self, File};
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use gpuleak_analysis::what_if::MOST_EVENTS_FOR_FINDINGS;
use gpuleak_analysis::{Case, DeviceUse, DryRunJudgement, Fit};
use gpuleak_format::SearchResult;
use gpuleak_report::text::{inert, size};
use gpuleak_trace::{Trace, TraceSet};
use tempfile::TempDir;

use super::next_value::Bracket;
use super::{Trials, note_end};
use crate::launcher::{Ended, NotStarted};
use crate::output::{self, ProgressLine, say};
use crate::run_folder::{OUTPUT, RunFolder};

const PLACEHOLDER: &[u8] = b"{}";
const SHOWN_LINES: usize = 30;

struct Trial {
    value: u64,
    ended: Ended,
    /// Its traces and its output.
    folder: TempDir,
    fit: Fit,
    /// An allocation failed, whether or not the job went on.
    has_failure: bool,
    trains_after_failures: bool,
    fullest: Option<DeviceUse>,
    /// By `what-if`, which takes the value for a batch size.
    estimate: Option<u64>,
}

pub fn check_placeholder(words: &[OsString]) -> Result<()> {
    ensure!(
        with_value(words, 0) != words,
        "--search needs {{}} in the command, as in: python train.py --batch-size {{}}"
    );
    Ok(())
}

fn with_value(words: &[OsString], value: u64) -> Vec<OsString> {
    let replaced = |word: &OsString| word.as_encoded_bytes().replace(PLACEHOLDER, value.to_string());
    words.iter().map(replaced).map(OsString::from_vec).collect()
}

impl Trials<'_> {
    pub fn search(
        &mut self,
        range: &RangeInclusive<u64>,
        folder: &RunFolder,
    ) -> Result<Result<Ended, NotStarted>> {
        let mut bracket = Bracket::new(range);
        let mut result =
            SearchResult { low: *range.start(), high: *range.end(), largest_fitting: None, trials: 0 };
        let mut best: Option<Trial> = None;
        let mut value = result.low;
        let kept = loop {
            let trial = match self.trial(value, folder)? {
                Ok(trial) => trial,
                Err(not_started) => {
                    folder.give_up();
                    return Ok(Err(not_started));
                }
            };
            result.trials += 1;
            // A job that skips the batches that fail does not fit. One that always probes for its limit does.
            let probes = trial.trains_after_failures && best.as_ref().is_none_or(|best| best.has_failure);
            let fits = trial.fit == Fit::Fits && (probes || !trial.has_failure);
            say(trial.line(fits));
            let between = best.as_ref().filter(|_| fits).and_then(|best| self.extrapolate(best, &trial));
            let next = bracket.after(value, fits, between.or(trial.estimate));
            result.largest_fitting = fits.then_some(value).or(result.largest_fitting);
            let kept = best.take().filter(|_| !fits).unwrap_or(trial);
            match next {
                Some(next) => {
                    value = next;
                    best = Some(kept);
                }
                None => break kept,
            }
        };
        note_end(&kept.ended, Some(result));
        kept.move_into(folder).map(Ok)
    }

    fn trial(&mut self, value: u64, beside: &RunFolder) -> Result<Result<Trial, NotStarted>> {
        let words = with_value(&self.arguments.trace.command, value);
        let place = tempfile::Builder::new().prefix(".trial-").tempdir_in(beside.path())?;
        let folder = RunFolder::claim(Some(place.path()), &words, beside.max_size)?;
        let log = File::create(place.path().join(OUTPUT))?;
        let ended = match output::without_summaries(|| self.run(&words, &folder, Some(&log)))? {
            Ok(ended) => ended,
            Err(not_started) => return Ok(Err(not_started)),
        };
        folder.leave();
        ensure!(!ended.was_interrupted, "the search was interrupted at {value}");
        note_end(&ended, None);
        Trial::judge(value, ended, place).map(Ok)
    }

    /// Where the line through two live peaks meets the card's size.
    fn extrapolate(&self, smaller: &Trial, larger: &Trial) -> Option<u64> {
        let before = smaller.fullest?;
        let after = larger.fullest?;
        let rise = after.live_bytes.checked_sub(before.live_bytes).filter(|&rise| rise > 0)?;
        let room = self.setup.memory_bytes.saturating_sub(after.used_bytes);
        let further = u128::from(room) * u128::from(larger.value - smaller.value) / u128::from(rise);
        larger.value.checked_add(further.try_into().ok()?)
    }
}

impl Trial {
    fn judge(value: u64, ended: Ended, folder: TempDir) -> Result<Self> {
        let has_traces = ended.outcome.as_ref().is_ok_and(|outcome| !outcome.traces.is_empty());
        let set =
            has_traces.then(|| TraceSet::survey::<ProgressLine>(&[folder.path().into()])).transpose()?;
        let traces = set.as_ref().map_or(&[][..], |set| &set.traces);
        let cases = traces.iter().map(Trace::case).collect::<Result<Vec<_>>>()?;
        let Some(judgement) = DryRunJudgement::of(&cases).filter(|judgement| judgement.fit != Fit::Unknown)
        else {
            show_end_of_output(&folder);
            let missing = cases.iter().find_map(|case| case.process.dry_run.unsimulated.as_ref());
            bail!(match (missing, has_traces) {
                (Some(_), _) => format!(
                    "with {value} the job makes a call that cannot be simulated; run it without --search to \
                     see where"
                ),
                (None, true) => format!(
                    "with {value} the job failed, and not for lack of memory; fix that, or narrow --search"
                ),
                (None, false) => format!("with {value} the job did not use the GPU"),
            });
        };
        let estimate = judgement.fullest.and_then(|fullest| {
            let what_if =
                traces[fullest.process].what_if(fullest.device, &[], 1, MOST_EVENTS_FOR_FINDINGS).ok()?;
            let batch = what_if.largest_batch()?;
            value.checked_mul(batch.size)?.checked_div(batch.recorded_size)
        });
        let has_failure = judgement.first_failure.is_some();
        Ok(Self {
            value,
            ended,
            folder,
            fit: judgement.fit,
            has_failure,
            trains_after_failures: cases.iter().all(Case::trains_after_failures),
            fullest: judgement.fullest,
            estimate,
        })
    }

    fn line(&self, fits: bool) -> String {
        match (fits, self.fullest) {
            (true, Some(fullest)) => {
                format!("{} fits, with a peak of {}", self.value, size(fullest.live_bytes))
            }
            (true, None) => format!("{} fits", self.value),
            (false, _) => format!("{} runs out of memory", self.value),
        }
    }

    fn move_into(mut self, folder: &RunFolder) -> Result<Ended> {
        let mut log = self.folder.path().join(OUTPUT);
        let traces = self.ended.outcome.iter_mut().flat_map(|outcome| &mut outcome.traces);
        for path in traces.chain([&mut log]) {
            let moved = folder.path().join(path.file_name().context("a trace has no name")?);
            fs::rename(&path, &moved)?;
            *path = moved;
        }
        if let Ok(outcome) = &mut self.ended.outcome {
            outcome.drawn_failures.clear();
        }
        Ok(self.ended)
    }
}

fn show_end_of_output(folder: &TempDir) {
    let log = fs::read(folder.path().join(OUTPUT)).unwrap_or_default();
    let log = String::from_utf8_lossy(&log);
    for line in log.lines().skip(log.lines().count().saturating_sub(SHOWN_LINES)) {
        output::show(&format!("{}\n", inert(line)));
    }
}
