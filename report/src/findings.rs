//! The findings of a run, and what holds its blocks. The fields are the JSON format.

use gpuleak_analysis::what_if::PeakEffect;
use gpuleak_analysis::{
    Case, Finding, Fix, FrameId, HeldBy, HolderPath, Holding, Kind, Process, Severity, SharedFinding,
};
use gpuleak_format::{Device, Frame, Memory, Origin, Role, StackId};
use serde::Serialize;

use super::fixes::{AdviceLine, SufficientReport};
use super::model::Site;
use super::ranks;
use super::text::{self, size};
use super::wording::{self, replays};

const SECONDS_IN_HOUR: f64 = 3600.0;
const MOST_SITES: usize = 8;
const MOST_FRAMES: usize = 64;
const MOST_HOLDINGS: usize = 20;

#[derive(Serialize)]
pub struct FindingReport<'a> {
    #[serde(skip)]
    pub process: &'a Process,
    pub kind: Kind,
    pub severity: Severity,
    pid: Option<u32>,
    rank: Option<u32>,
    /// All that have it. The figures are those of `rank`.
    pub ranks: Vec<u32>,
    /// How many have it, with or without a rank.
    processes: usize,
    /// Their places in the run.
    #[serde(skip)]
    pub process_indexes: Vec<usize>,
    pub device: Device,
    pub bytes: u64,
    pub bytes_per_iteration: Option<u64>,
    pub bytes_per_hour: Option<u64>,
    #[serde(skip)]
    pub may_be_setup: bool,
    iterations_until_full: Option<u64>,
    pub seconds_until_full: Option<f64>,
    pub site: Option<Site<'a>>,
    #[serde(skip)]
    pub site_id: Option<FrameId>,
    #[serde(skip)]
    pub stack_id: Option<StackId>,
    /// With the first, largest first.
    pub sites: Vec<SiteBytes<'a>>,
    /// The frame in a library, below the site, that says most about the allocation.
    pub library_site: Option<Site<'a>>,
    pub module: Option<String>,
    /// The first of `holders`.
    pub holder: Option<String>,
    /// Every reference that has to go.
    pub holders: Vec<String>,
    pub tensor: Option<String>,
    /// These three for driver allocations. The stack starts with its innermost frame.
    pub library: Option<String>,
    pub memory: Option<Memory>,
    pub stack: Option<Vec<Site<'a>>>,
    pub evidence: Vec<String>,
    /// All of `advice_lines`.
    pub advice: String,
    #[serde(skip)]
    pub advice_lines: Vec<AdviceLine>,
    /// What fixing it does to the peak.
    peak_effect: Option<PeakEffect>,
    pub peak_effect_text: Option<String>,
    /// For a fatal failure.
    pub sufficient_fixes: Option<SufficientReport<'a>>,
    /// In the order of `process_indexes`.
    #[serde(skip)]
    pub in_each_process: Vec<Finding>,
    /// It took the room that a fatal allocation needed.
    pub caused_failure: bool,
}

#[derive(Serialize)]
pub struct SiteBytes<'a> {
    pub site: Option<Site<'a>>,
    pub bytes: u64,
}

#[derive(Serialize)]
pub struct HoldingReport<'a> {
    pub site: Option<Site<'a>>,
    pub library_site: Option<Site<'a>>,
    pub holder: Option<String>,
    pub tensor: Option<String>,
    /// The file of the innermost frame.
    made_in: Option<&'a str>,
    #[serde(skip)]
    pub held_by: String,
    pub role: Option<Role>,
    pub bytes: u64,
    blocks: u64,
    /// It is a library's own, such as cuBLAS's workspace, or comes once for weights that were there.
    warm_up: bool,
    pub freed_by_gc_collect: bool,
}

fn advice_lines(finding: &Finding, sufficient: Option<&SufficientReport>) -> Vec<AdviceLine> {
    let mut lines = vec![AdviceLine::Sentences(wording::advice(&finding.fixes))];
    for fix in &finding.fixes {
        if let Fix::Setting { settings, recorded } = fix {
            let caveats = replays::setting_caveats(settings, recorded).into_iter();
            lines.push(AdviceLine::Command(replays::setting_line(settings)));
            lines.extend(caveats.map(|caveat| AdviceLine::Caveat(caveat.into())));
        }
    }
    lines.extend(sufficient.into_iter().flat_map(|found| found.lines.iter().cloned()));
    lines.retain(|line| !line.text().is_empty());
    lines
}

impl<'a> FindingReport<'a> {
    /// With the figures of the process where it is worst.
    pub fn shared(cases: &[Case<'a>], SharedFinding { finding, processes, others }: SharedFinding) -> Self {
        let mut ranks = Vec::from_iter(processes.iter().filter_map(|&index| cases[index].process.rank));
        ranks.sort_unstable();
        ranks.dedup();
        let in_each_process = [vec![finding.clone()], others].concat();
        let worst = Self::of(cases[processes[0]].process, finding);
        Self { ranks, processes: processes.len(), process_indexes: processes, in_each_process, ..worst }
    }

    pub fn of(process: &'a Process, finding: Finding) -> Self {
        let sites = finding.sites.iter().take(MOST_SITES);
        let sufficient_fixes =
            finding.sufficient_fixes.as_ref().map(|found| SufficientReport::of(found, process));
        let advice_lines = advice_lines(&finding, sufficient_fixes.as_ref());
        Self {
            process,
            kind: finding.kind,
            severity: finding.severity,
            pid: process.pid(),
            rank: process.rank,
            ranks: Vec::from_iter(process.rank),
            processes: 1,
            process_indexes: Vec::new(),
            device: finding.device,
            bytes: finding.bytes,
            bytes_per_iteration: finding.bytes_per_iteration,
            bytes_per_hour: finding.bytes_per_second.map(|rate| (rate * SECONDS_IN_HOUR).round() as u64),
            may_be_setup: finding.may_be_setup,
            iterations_until_full: finding.iterations_until_full,
            seconds_until_full: finding.seconds_until_full,
            site: Site::of(process, finding.site()),
            site_id: finding.site(),
            stack_id: finding.stack,
            sites: sites.map(|&(found, bytes)| SiteBytes { site: Site::of(process, found), bytes }).collect(),
            library_site: Site::of(process, finding.library_site),
            module: finding.module.clone(),
            holder: finding.holders.first().map(wording::held_by),
            holders: finding.holders.iter().map(wording::held_by).collect(),
            tensor: finding.tensor.as_ref().map(wording::tensor),
            library: finding.library.clone(),
            memory: finding.memory,
            stack: finding.stack.map(|stack| {
                process.stacks.innermost_first(stack).take(MOST_FRAMES).map(Into::into).collect()
            }),
            evidence: finding.evidence.iter().map(|evidence| wording::evidence(evidence, &finding)).collect(),
            advice: Vec::from_iter(advice_lines.iter().map(AdviceLine::text)).join(" "),
            advice_lines,
            peak_effect: finding.peak_effect,
            peak_effect_text: replays::peak_effect(&finding),
            sufficient_fixes,
            in_each_process: Vec::new(),
            caused_failure: finding.caused_failure,
        }
    }

    /// "growth (leak): 2.0 MiB per iteration, 60.0 MiB in all, on cuda:0".
    pub fn headline(&self, one_of_many: bool) -> String {
        let amount = match self.bytes_per_iteration {
            Some(rate) => format!("{} per iteration, {} in all,", size(rate), size(self.bytes)),
            None => size(self.bytes),
        };
        let whose = match self.ranks[..] {
            [_, _, ..] => format!(
                " in {}; also in {}",
                text::process_name(self.process),
                ranks::listed(&Vec::from_iter(
                    self.ranks.iter().copied().filter(|&rank| Some(rank) != self.rank)
                ))
            ),
            _ if self.processes > 1 => {
                format!(" in {}; also in {} more", text::process_name(self.process), self.processes - 1)
            }
            _ if one_of_many => format!(" in {}", text::process_name(self.process)),
            _ => String::new(),
        };
        let host = if self.memory == Some(Memory::Pinned) { "the host, pinned for " } else { "" };
        let device = host.to_owned() + &text::device_name(self.process, self.device);
        format!("{} ({}): {amount} on {device}{whose}", self.kind.name(), self.severity.name())
    }

    /// The user's lines above the site, innermost first.
    pub fn callers(&self) -> impl Iterator<Item = Site<'a>> {
        let users = self.stack.iter().flatten().filter(|site| site.frame.origin == Origin::User).skip(1);
        // The nearest Python line matters more than the third C frame.
        let (native, python): (Vec<Site>, Vec<Site>) = users.partition(|site| site.frame.native.is_some());
        native.into_iter().take(2).chain(python.into_iter().take(1))
    }

    /// The frame below the site, if it says more than the site does: under a Trainer, one line makes everything.
    pub fn shown_library_site(&self) -> Option<Site<'a>> {
        self.library_site.filter(|site| site.frame.origin == Origin::Library)
    }

    /// Each site's share of the bytes per iteration.
    pub fn rates_by_site(&self) -> impl Iterator<Item = (Option<&'a Frame>, u64)> {
        let all = self.sites.iter().map(|row| row.bytes as f64).sum::<f64>().max(1.0);
        self.sites.iter().filter_map(move |row| {
            Some((
                row.site.map(|site| site.frame),
                (self.bytes_per_iteration? as f64 * row.bytes as f64 / all) as u64,
            ))
        })
    }

    /// The evidence, in one paragraph.
    pub fn reasons(&self) -> String {
        let when =
            self.seconds_until_full.map(|seconds| format!("That is about {}.", text::duration(seconds)));
        let pace = self.bytes_per_hour.map(|bytes| format!("It grows by {} an hour.", size(bytes)));
        self.evidence.iter().cloned().chain(when).chain(pace).collect::<Vec<_>>().join(" ")
    }
}

impl<'a> HoldingReport<'a> {
    pub fn list(case: &Case<'a>, holdings: Vec<Holding>) -> Vec<Self> {
        let process = case.process;
        let row = |holding: Holding| Self {
            site: Site::of(process, holding.site),
            library_site: Site::of(process, holding.library_site),
            made_in: holding.innermost.map(|frame| process.stacks.frame(frame).file.as_str()),
            held_by: wording::holding(&holding).unwrap_or("holder unknown".into()),
            holder: holding.holder.as_ref().map(wording::held_by),
            tensor: holding.tensor.as_ref().map(wording::tensor),
            role: holding.role,
            bytes: holding.bytes,
            blocks: holding.blocks,
            warm_up: case.is_warm_up(&holding),
            freed_by_gc_collect: holding
                .holder
                .as_ref()
                .and_then(HeldBy::path)
                .is_some_and(HolderPath::is_cycle),
        };
        holdings.into_iter().take(MOST_HOLDINGS).map(row).collect()
    }
}
