//! What heads the report of a dry run. The fields are the JSON format: add freely, rename none.

mod caveats;

use gpuleak_analysis::{Case, DryRunJudgement, Fit, Process};
use gpuleak_format::{DryRunSetup, Ending, SearchResult};
use serde::Serialize;

use crate::text::{self, count, inert, size};
use crate::verdict::Verdict;

/// For every view of such a trace.
pub const NOTICE: &str = "this is a dry run on a simulated GPU, not a measurement: the allocator is \
    PyTorch's own, but no kernel ran";

/// For when the job starts.
pub fn warning(setup: &DryRunSetup) -> String {
    let writes = if setup.allows_writes { "reach your files" } else { "are thrown away" };
    format!(
        "in this dry run the numbers in tensors are garbage. The job's writes {writes}. Uploads to W&B, MLflow \
         and the Hugging Face Hub are off; others are not stopped"
    )
}

#[derive(Serialize)]
pub struct DryRunReport<'a> {
    gpu: &'a str,
    /// `None` if the job ended for another reason than memory.
    fits: Option<bool>,
    largest_fitting: Option<u64>,
    /// Each goes on from "It fits, unless".
    pub caveats: Vec<String>,
    memory_bytes: u64,
    context_bytes: u64,
    /// On the fullest device.
    peak_live_bytes: Option<u64>,
    peak_reserved_bytes: Option<u64>,
    room_bytes: Option<u64>,
    ranks: Option<u32>,
    /// The iterations after which `--steps` ended the job.
    steps: Option<u64>,
    /// The CUDA function that ended the run.
    unsimulated_call: Option<&'a str>,
    pub headline: String,
    /// For the last line of a run, when the headline has scrolled away.
    #[serde(skip)]
    pub in_short: String,
    /// Sentences that follow the headline.
    #[serde(skip)]
    pub details: Vec<String>,
}

impl<'a> DryRunReport<'a> {
    pub fn of(cases: &[Case<'a>], verdict: &Verdict) -> Option<Self> {
        let judgement = DryRunJudgement::of(cases)?;
        let setup = judgement.setup;
        let processes = Vec::from_iter(cases.iter().map(|case| case.process));
        let search = processes.iter().find_map(|process| process.dry_run.search);
        let steps =
            setup.steps.filter(|_| processes.iter().any(|process| process.dry_run.cut_short.is_some()));
        let caveats = match judgement.fit {
            Fit::Fits => caveats::of_fitting_run(&judgement, cases, verdict),
            Fit::OutOfMemory | Fit::Unknown => caveats::about_values(&processes),
        };
        let answer = answer(&judgement, &processes, !caveats.is_empty());
        let ranks = setup.ranks.map_or(String::new(), |ranks| format!(", as rank 0 of {ranks}"));
        let card = format!("a simulated {} with {}", inert(&setup.gpu), size(setup.memory_bytes));
        let unsimulated = processes.iter().find_map(|process| process.dry_run.unsimulated.as_ref());
        Some(Self {
            gpu: &setup.gpu,
            fits: (judgement.fit != Fit::Unknown).then_some(judgement.fit == Fit::Fits),
            largest_fitting: search.and_then(|search| search.largest_fitting),
            memory_bytes: setup.memory_bytes,
            context_bytes: setup.context_bytes,
            peak_live_bytes: judgement.fullest.map(|found| found.live_bytes),
            peak_reserved_bytes: judgement.fullest.map(|found| found.reserved_bytes),
            room_bytes: judgement.room_bytes(),
            ranks: setup.ranks,
            steps,
            unsimulated_call: unsimulated.map(|(function, _)| function.as_str()),
            headline: format!("Dry run on {card}{ranks}: {answer}"),
            in_short: format!("in this dry run {}", in_short(judgement.fit, search, &caveats)),
            details: search.map(found_by_search).into_iter().chain(usage(&judgement)).collect(),
            caveats,
        })
    }

    pub fn text(&self) -> Vec<String> {
        let caveats = self.caveats.iter().map(|caveat| text::wrapped("  - ", caveat));
        let details = self.details.iter().map(|detail| text::wrapped("", detail));
        [self.headline.clone()].into_iter().chain(caveats).chain(details).collect()
    }
}

fn answer(judgement: &DryRunJudgement, processes: &[&Process], has_caveats: bool) -> String {
    let ending = processes.iter().find_map(|process| process.dry_run.job_ending);
    let unsimulated = processes.iter().find_map(|process| {
        let (function, stack) = process.dry_run.unsimulated.as_ref()?;
        Some(format!("{} at {}", inert(function), caveats::place(process, *stack)))
    });
    let how = |what: String| format!("unknown whether the job fits, as it {what}");
    let answer = match (judgement.fit, unsimulated, ending) {
        (Fit::Fits, ..) => {
            let room = judgement.room_bytes().map(|bytes| format!(" with {} to spare", size(bytes)));
            return format!(
                "the job fits{}{}",
                room.unwrap_or_default(),
                if has_caveats { ", unless" } else { "" }
            );
        }
        (Fit::OutOfMemory, ..) => "the job does not fit".into(),
        (Fit::Unknown, Some(call), _) => {
            return how(format!(
                "calls {call}, which a dry run cannot simulate; skip that call, or trace on a GPU"
            ));
        }
        (Fit::Unknown, None, Some(Ending::Status(0))) => {
            how("has a process that failed or did not finish".into())
        }
        (Fit::Unknown, None, Some(Ending::Status(status))) => how(format!("failed with status {status}")),
        (Fit::Unknown, None, Some(_)) => how("was ended by a signal".into()),
        (Fit::Unknown, None, None) => how("has not ended".into()),
    };
    answer + if has_caveats { ". On a real GPU the result may differ, if" } else { "" }
}

fn in_short(fit: Fit, search: Option<SearchResult>, caveats: &[String]) -> String {
    let subject =
        search.and_then(|search| search.largest_fitting).map_or("the job".into(), |value| value.to_string());
    match fit {
        Fit::Fits if caveats.is_empty() => format!("{subject} fits"),
        Fit::Fits => format!("{subject} fits, with {} above", count(caveats.len() as u64, "caveat")),
        Fit::OutOfMemory => "the job does not fit".into(),
        Fit::Unknown => "the job did not finish".into(),
    }
}

fn found_by_search(search: SearchResult) -> String {
    let SearchResult { low, high, largest_fitting, trials } = search;
    let found = match largest_fitting {
        None => format!("Not even {low} fits"),
        Some(value) if value == high => format!("{high} fits, and is the top of the range"),
        Some(value) => {
            format!("The largest value that fits is {value}, and {} does not", value.saturating_add(1))
        }
    };
    format!(
        "{found} ({}). This report is for {}.",
        count(trials.into(), "trial"),
        largest_fitting.unwrap_or(low)
    )
}

fn usage(judgement: &DryRunJudgement) -> Option<String> {
    let fullest = judgement.fullest.filter(|_| judgement.fit == Fit::Fits)?;
    let context = match judgement.setup.context_bytes {
        0 => "Nothing is set aside for CUDA's context, as no --gpu is named; it takes about 0.5 GiB".into(),
        bytes => format!("{} is set aside for CUDA's context", size(bytes)),
    };
    Some(format!(
        "At most {} is live and {} reserved. {context}.",
        size(fullest.live_bytes),
        size(fullest.reserved_bytes)
    ))
}
