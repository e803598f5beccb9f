//! What a dry run could not know. Each goes on from "unless" or "if".

use std::collections::{BTreeMap, BTreeSet};

use gpuleak_analysis::{Case, DryRunJudgement, Process, Severity};
use gpuleak_format::{Guess, MarkKind, StackId};

use crate::text::{self, count, size};
use crate::verdict::Verdict;

const SHOWN_PLACES: usize = 3;
const OF_VALUES: [Guess; 3] = [Guess::Shape, Guess::Integers, Guess::Branch];

pub fn of_fitting_run(judgement: &DryRunJudgement, cases: &[Case], verdict: &Verdict) -> Vec<String> {
    let processes = &Vec::from_iter(cases.iter().map(|case| case.process));
    let mut caveats = Vec::new();
    if verdict.worst() == Severity::Leak {
        caveats.push("it runs for longer: it leaks, as the findings show".into());
    }
    if let Some((index, mark)) = judgement.first_failure {
        let place = place(processes[index], mark.stack);
        caveats
            .push(format!("it needs the work that it skipped: it ran out of memory at {place}, and went on"));
    }
    if let Some((bytes, sharing)) =
        judgement.shared.filter(|&(bytes, _)| bytes > judgement.setup.memory_bytes)
    {
        caveats.push(format!(
            "the {sharing} processes on one card peak together: each had the whole card here, and their peaks \
             add up to {}",
            size(bytes)
        ));
    }
    if processes.iter().any(|process| process.has_pytorch() && process.allocator.is_none()) {
        caveats.push(
            "tensor values change what it does: gpuleak's Python hooks did not load (python -I keeps them \
             out), so no value was computed or watched, and uploads that the script turns on were not \
             stopped"
                .into(),
        );
    }
    caveats.extend(guesses(processes, |_| true));
    if judgement.setup.ranks.is_some_and(|ranks| ranks > 1) {
        caveats.push("another rank needs more than rank 0, the only one that ran".into());
    }
    caveats.extend(cases.iter().find_map(cut_short));
    caveats
}

fn cut_short(case: &Case) -> Option<String> {
    let notes = &case.process.dry_run;
    let stack = notes.cut_short?;
    let steps = notes.setup.as_ref()?.steps?;
    let iterations = count(steps, "iteration");
    Some(match case.marks.iter().any(|mark| mark.kind == MarkKind::Step) {
        true => {
            format!(
                "later work needs more, such as validation or a longer batch: --steps ended the job after \
                 {iterations}"
            )
        }
        false => format!(
            "it goes on to other work, such as training: no optimizer had stepped when --steps ended it, after at \
             least {iterations} of the loop at {}",
            place(case.process, stack)
        ),
    })
}

/// These can make a job fail that would not have. The libraries' memory can only add to what it needs.
pub fn about_values(processes: &[&Process]) -> Vec<String> {
    guesses(processes, |guess| OF_VALUES.contains(&guess))
}

/// The user's line, and the library's line below it.
pub fn place(process: &Process, stack: StackId) -> String {
    let stacks = &process.stacks;
    let site = stacks.site(stack);
    let own = text::site(site.map(|site| stacks.frame(site)));
    match stacks.library_site(stack).filter(|&inner| Some(inner) != site) {
        Some(inner) => format!("{own} ({})", text::site(Some(stacks.frame(inner)))),
        None => own,
    }
}

fn guesses(processes: &[&Process], is_wanted: impl Fn(Guess) -> bool) -> Vec<String> {
    let mut places: BTreeMap<Guess, Vec<String>> = BTreeMap::new();
    let mut seen = BTreeSet::new();
    for process in processes {
        for &(guess, stack) in process.dry_run.guesses.iter().filter(|(guess, _)| is_wanted(*guess)) {
            let site = process.stacks.site(stack).map(|site| process.stacks.frame(site));
            if seen.insert((guess, text::site(site))) {
                places.entry(guess).or_default().push(place(process, stack));
            }
        }
    }
    places.into_iter().map(|(guess, places)| sentence(guess, &listed(&places))).collect()
}

fn listed(places: &[String]) -> String {
    let shown = places[..places.len().min(SHOWN_PLACES)].join(", ");
    match places.len().saturating_sub(SHOWN_PLACES) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

fn sentence(guess: Guess, places: &str) -> String {
    match guess {
        Guess::Shape => format!(
            "real values give other shapes: nonzero, unique or a mask selects by values that were not computed, \
             at {places}"
        ),
        Guess::Integers => format!(
            "real values give other sizes, as in routing among experts: it reads integers that were not \
             computed, at {places}"
        ),
        Guess::Branch => format!(
            "real values take another branch, as in early stopping: it branches on a value that was not \
             computed, at {places}"
        ),
        Guess::CudnnWorkspaces => {
            format!(
                "cuDNN's workspaces need more than is left: they are not simulated, and the job first asks \
                 for one at {places}"
            )
        }
        Guess::NcclBuffers => {
            "NCCL's buffers need more than is left: they are not simulated, and usually take 0.5 to 1 GiB \
             for each rank"
                .into()
        }
        Guess::SolverWorkspaces => {
            format!(
                "cuSOLVER's workspaces need more than is left: they are not simulated, and the job first \
                 asks for one at {places}"
            )
        }
        Guess::FftWorkspaces => {
            format!(
                "cuFFT's workspaces need more than is left: they are not simulated, and the job first asks \
                 for one at {places}"
            )
        }
    }
}
