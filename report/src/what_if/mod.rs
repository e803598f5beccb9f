//! The answers of `gpuleak what-if`. The fields are the JSON format: add freely, rename none.

mod render;

use anyhow::Result;
use gpuleak_analysis::Process;
use gpuleak_analysis::allocator::AllocatorSettings;
use gpuleak_analysis::what_if::{CardKnowledge, Scenario, WhatIf};
use gpuleak_format::Device;
use serde::Serialize;

use crate::fixes::{FixReport, ReachReport};
use crate::model::SCHEMA;
use crate::text::{inert, size};
use crate::wording::replays;

/// What the user asked.
#[derive(Default)]
pub struct Question {
    pub memory: Option<u64>,
    /// Each as it was typed. With none, the usual ones are tried.
    pub settings: Vec<(String, AllocatorSettings)>,
    /// The number and the headline of each finding that is left out.
    pub without: Vec<(usize, String)>,
}

#[derive(Serialize)]
pub struct WhatIfReport<'a> {
    #[serde(skip)]
    process: &'a Process,
    schema: u32,
    pid: Option<u32>,
    rank: Option<u32>,
    device: Device,
    simulated: Option<bool>,
    /// The model gave the recorded run's reserve after every event.
    reproduced: bool,
    estimate: bool,
    estimate_reasons: Vec<String>,
    recorded: RecordedReport,
    /// The card that `fits` is about.
    memory_bytes: Option<u64>,
    /// What CUDA's context and other processes take of it.
    unavailable_bytes: u64,
    without: Vec<usize>,
    #[serde(skip)]
    left_out: Vec<String>,
    peak_live_bytes: u64,
    scenarios: Vec<ScenarioReport>,
    /// Under the first scenario's setting.
    changes: Vec<FixReport<'a>>,
    notices: Vec<String>,
    /// An index among the scenarios.
    #[serde(skip)]
    best: Option<usize>,
}

#[derive(Serialize)]
struct RecordedReport {
    allocator: String,
    peak_reserved_bytes: u64,
    replayed_peak_reserved_bytes: u64,
    out_of_memory: bool,
}

#[derive(Serialize)]
struct ScenarioReport {
    /// As it was typed.
    allocator: String,
    #[serde(flatten)]
    reach: ReachReport,
    peak_reserved_bytes: u64,
    smallest_memory_bytes: Option<u64>,
    line_to_paste: String,
    caveats: Vec<&'static str>,
    #[serde(skip)]
    label: String,
}

impl<'a> WhatIfReport<'a> {
    pub fn of(what_if: &WhatIf, process: &'a Process, question: Question) -> Self {
        let Question { memory, settings, without } = question;
        let recorded = what_if.recorded_settings();
        let has_failed = what_if.completion.is_some();
        let wanted = Vec::from_iter(settings.iter().map(|(_, settings)| settings.clone()));
        let (scenarios, estimates) = what_if.answers(wanted, memory);
        let typed = |index: usize| settings.get(index).map(|(typed, _)| typed.clone());
        let scenario = |(index, found): (usize, &Scenario)| ScenarioReport {
            allocator: typed(index).unwrap_or_else(|| found.settings.text()),
            reach: ReachReport::of(found.reach, has_failed),
            peak_reserved_bytes: found.peak_reserved_bytes,
            smallest_memory_bytes: found.smallest_memory_bytes,
            line_to_paste: replays::setting_line(&found.settings),
            caveats: replays::setting_caveats(&found.settings, recorded),
            label: label(&found.settings, recorded),
        };
        let dry_run = process.dry_run.setup.as_ref().map(|_| crate::dry_run::NOTICE.to_owned());
        let knows_card = what_if.card_knowledge() != CardKnowledge::Unknown;
        Self {
            process,
            schema: SCHEMA,
            pid: process.pid(),
            rank: process.rank,
            device: what_if.device,
            simulated: process.simulated(),
            reproduced: what_if.proof.is_reproduced,
            estimate: !what_if.inexactness.is_empty(),
            estimate_reasons: what_if
                .inexactness
                .iter()
                .map(|&reason| replays::inexactness(reason))
                .collect(),
            recorded: RecordedReport {
                allocator: recorded.text(),
                peak_reserved_bytes: what_if.proof.recorded_peak_bytes,
                replayed_peak_reserved_bytes: what_if.proof.modelled_peak_bytes,
                out_of_memory: has_failed,
            },
            memory_bytes: memory.or(knows_card.then_some(what_if.card().total_bytes)),
            unavailable_bytes: what_if.card().unavailable_bytes,
            without: without.iter().map(|(number, _)| *number).collect(),
            left_out: without.iter().map(|(number, headline)| format!("{number}. {headline}")).collect(),
            peak_live_bytes: what_if.peak_live_bytes(),
            changes: estimates
                .iter()
                .map(|found| FixReport::of(found, process, recorded, has_failed))
                .collect(),
            notices: dry_run.into_iter().chain(notices(what_if, &scenarios, memory)).collect(),
            best: Scenario::worth_setting(&scenarios, recorded),
            scenarios: scenarios.iter().enumerate().map(scenario).collect(),
        }
    }

    pub fn json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }
}

fn label(settings: &AllocatorSettings, recorded: &AllocatorSettings) -> String {
    let text = if settings.text().is_empty() { "default".into() } else { settings.text() };
    if settings.acts_like(recorded) { format!("{text} (as recorded)") } else { text }
}

fn notices(what_if: &WhatIf, scenarios: &[Scenario], memory: Option<u64>) -> Vec<String> {
    let mut notices = Vec::new();
    match (what_if.card_knowledge(), what_if.card().unavailable_bytes) {
        (CardKnowledge::Known, 0) => {}
        (CardKnowledge::Known, bytes) => notices.push(format!(
            "each card size includes {} for CUDA's context and other processes, as in this run",
            size(bytes)
        )),
        _ => notices.push(
            "the card sizes leave out CUDA's context, whose size the trace does not have; add about 0.5 GiB"
                .into(),
        ),
    }
    if what_if.card_knowledge() == CardKnowledge::Unknown && memory.is_none() {
        notices.push("the trace does not say what card it ran on; give one with --memory".into());
    }
    let recorded = what_if.recorded_settings().text();
    if !recorded.is_empty() && !scenarios.iter().any(|found| found.settings.text().contains(&recorded)) {
        notices.push(format!("--allocator replaces the recorded setting, which is {}", inert(&recorded)));
    }
    if what_if.leaks() {
        notices.push(
            "the job leaks, so a longer run needs more; --without N replays it with finding N fixed".into(),
        );
    }
    if what_if.sets_own_settings() {
        notices.push(
            "the job changes the allocator's settings itself, which overrides PYTORCH_CUDA_ALLOC_CONF from \
             there on"
                .into(),
        );
    }
    if !what_if.has_fraction()
        && scenarios
            .iter()
            .any(|found| found.settings.has_garbage_threshold() && found.settings.memory_fraction.is_none())
    {
        notices.push(
            "garbage_collection_threshold does nothing here, as the job sets no memory fraction".into(),
        );
    }
    notices
}
