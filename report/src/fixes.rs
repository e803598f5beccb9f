//! Changes that a replay has tried, and those that would be enough after a failure. The fields are the JSON format.

use gpuleak_analysis::Process;
use gpuleak_analysis::allocator::AllocatorSettings;
use gpuleak_analysis::what_if::{CardKnowledge, Completion, Estimate, JobChange, Reach, SufficientFixes};
use serde::Serialize;

use crate::model::Site;
use crate::text::{card_size, size};
use crate::wording::replays;

#[derive(Serialize)]
pub struct ReachReport {
    /// `None` is unknown.
    fits: Option<bool>,
    /// `None` for a run that did not fail.
    gets_past_failure: Option<bool>,
    #[serde(skip)]
    pub text: &'static str,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum ChangeReport<'a> {
    Setting {
        allocator: String,
    },
    Finding {
        finding: &'static str,
        site: Option<Site<'a>>,
    },
    NoGrad,
    FusedOptimizer,
    /// The sizes are `None` where only their ratio is known.
    Batch {
        size: Option<u64>,
        recorded_size: Option<u64>,
        ratio: f64,
    },
    Chunks {
        chunks: u64,
    },
    Checkpointing {
        modules: Vec<String>,
        class: String,
    },
    ChunkedLoss {
        chunks: u64,
    },
    #[serde(rename = "8-bit-optimizer")]
    EightBitOptimizer,
    Bfloat16,
    ShardedOptimizer {
        ranks: u64,
    },
}

#[derive(Serialize)]
pub struct FixReport<'a> {
    /// Made together.
    changes: Vec<ChangeReport<'a>>,
    pub text: String,
    /// It rests on roles and modules, and not on a replay alone.
    pub estimate: bool,
    pub saved_bytes: i64,
    pub peak_live_bytes: u64,
    #[serde(flatten)]
    pub reach: ReachReport,
    /// For a setting.
    pub line_to_paste: Option<String>,
    caveats: Vec<&'static str>,
}

#[derive(Serialize)]
pub struct SufficientReport<'a> {
    /// Otherwise `fixes` has at most one, which is made of several changes.
    one_change_is_enough: bool,
    /// The least invasive first.
    fixes: Vec<FixReport<'a>>,
    /// The card that the job would need with no change.
    smallest_memory_bytes: Option<u64>,
    estimate_reasons: Vec<String>,
    #[serde(skip)]
    pub lines: Vec<AdviceLine>,
}

/// A part of a finding's advice.
#[derive(Clone, Serialize)]
#[serde(tag = "kind", content = "text", rename_all = "snake_case")]
pub enum AdviceLine {
    Sentences(String),
    /// With its number in the list.
    Item(String),
    /// These two belong to the item before them.
    Command(String),
    Caveat(String),
}

impl ReachReport {
    pub fn of(reach: Reach, has_failed: bool) -> Self {
        let fits = match reach {
            Reach::Fits => Some(true),
            Reach::PastFailure | Reach::Unknown => None,
            Reach::FailsLater | Reach::Fails => Some(false),
        };
        let gets_past_failure = (has_failed && reach != Reach::Unknown).then_some(reach != Reach::Fails);
        Self { fits, gets_past_failure, text: replays::reach(reach) }
    }
}

impl<'a> ChangeReport<'a> {
    fn of(change: &JobChange, process: &'a Process) -> Self {
        match *change {
            JobChange::Setting(ref settings) => Self::Setting { allocator: settings.text() },
            JobChange::FixFinding { kind, site } => {
                Self::Finding { finding: kind.name(), site: Site::of(process, site) }
            }
            JobChange::NoGrad => Self::NoGrad,
            JobChange::FusedOptimizer => Self::FusedOptimizer,
            JobChange::Batch(batch) => Self::Batch {
                size: batch.is_counted.then_some(batch.size),
                recorded_size: batch.is_counted.then_some(batch.recorded_size),
                ratio: batch.size as f64 / batch.recorded_size as f64,
            },
            JobChange::Chunks(chunks) => Self::Chunks { chunks },
            JobChange::Checkpointing(ref layers) => {
                Self::Checkpointing { modules: layers.patterns.clone(), class: layers.class.clone() }
            }
            JobChange::ChunkedLoss(chunks) => Self::ChunkedLoss { chunks },
            JobChange::EightBitOptimizer => Self::EightBitOptimizer,
            JobChange::Bfloat16 => Self::Bfloat16,
            JobChange::ShardedOptimizer { ranks } => Self::ShardedOptimizer { ranks },
        }
    }
}

impl<'a> FixReport<'a> {
    pub fn of(
        estimate: &Estimate,
        process: &'a Process,
        recorded: &AllocatorSettings,
        has_failed: bool,
    ) -> Self {
        let changes = &estimate.changes;
        let setting = changes.iter().find_map(|change| match change {
            JobChange::Setting(settings) => Some(settings),
            _ => None,
        });
        Self {
            changes: changes.iter().map(|change| ChangeReport::of(change, process)).collect(),
            text: Vec::from_iter(changes.iter().map(|change| replays::job_change(change, process)))
                .join(". "),
            estimate: setting.is_none() || changes.len() > 1,
            saved_bytes: estimate.saved_bytes,
            peak_live_bytes: estimate.peak_live_bytes,
            reach: ReachReport::of(estimate.reach, has_failed),
            line_to_paste: setting.map(replays::setting_line),
            caveats: setting.map_or(Vec::new(), |settings| replays::setting_caveats(settings, recorded)),
        }
    }

    fn lines(&self, number: usize) -> impl Iterator<Item = AdviceLine> {
        let reach = self.reach.text;
        let result = match (self.estimate, self.saved_bytes) {
            (true, saved @ 1..) => format!("Estimate: saves {}, and {reach}", size(saved as u64)),
            (true, _) => format!("Estimate: {reach}"),
            (false, _) => format!("In a replay of the trace, the job then {reach}"),
        };
        let item = AdviceLine::Item(format!("{number}. {}. {result}.", self.text));
        let command = self.line_to_paste.clone().map(AdviceLine::Command);
        let caveats = self.caveats.iter().map(|&caveat| AdviceLine::Caveat(caveat.into()));
        std::iter::once(item).chain(command).chain(caveats)
    }
}

impl<'a> SufficientReport<'a> {
    pub fn of(found: &SufficientFixes, process: &'a Process) -> Self {
        let estimates = found.alone.iter().chain(&found.together);
        let fixes =
            Vec::from_iter(estimates.map(|fix| FixReport::of(fix, process, &found.recorded_settings, true)));
        let is_rest_unknown = !found.completion.is_whole();
        let opening = match (found.alone.len(), &found.together) {
            (0, None) => "No change that gpuleak can estimate is enough, alone or with the others.",
            (0, Some(_)) if is_rest_unknown => {
                "No change alone is enough. These together get past the allocation:"
            }
            (0, Some(_)) => "No change alone is enough. These together are:",
            (1, _) if is_rest_unknown => {
                "This gets past the allocation; whether the job then fits is unknown:"
            }
            _ if is_rest_unknown => {
                "Each of these gets past the allocation, the least invasive first; whether the job then \
                 fits is unknown:"
            }
            (1, _) => "This is enough:",
            _ => "Each of these is enough alone, the least invasive first:",
        };
        let reasons = Vec::from_iter(found.inexactness.iter().map(|&reason| replays::inexactness(reason)));
        let mut closing = Vec::from_iter(card_sentence(found));
        closing.extend(
            (!reasons.is_empty())
                .then(|| format!("These are estimates, because {}.", reasons.join(", and "))),
        );
        let mut lines = vec![AdviceLine::Sentences(opening.into())];
        lines.extend((1..).zip(&fixes).flat_map(|(number, fix)| fix.lines(number)));
        lines.push(AdviceLine::Sentences(closing.join(" ")));
        Self {
            one_change_is_enough: !found.alone.is_empty(),
            fixes,
            smallest_memory_bytes: found.smallest_memory_bytes,
            estimate_reasons: reasons,
            lines,
        }
    }
}

fn card_sentence(found: &SufficientFixes) -> Option<String> {
    let smallest = found.smallest_memory_bytes?;
    let more = size(smallest.saturating_sub(found.memory_bytes));
    let subject = match found.completion {
        Completion::Unknown => "a rough guess is that the job",
        Completion::EarlierIteration { sizes_vary: true } => "this iteration",
        _ => "the job",
    };
    let card = match found.card_knowledge {
        CardKnowledge::OnlyLimit => String::new(),
        _ => format!(", on a card of {}", card_size(smallest)),
    };
    Some(format!("With no change, {subject} would need {more} more memory{card}."))
}

impl AdviceLine {
    pub fn text(&self) -> &str {
        let (Self::Sentences(text) | Self::Item(text) | Self::Command(text) | Self::Caveat(text)) = self;
        text
    }
}
