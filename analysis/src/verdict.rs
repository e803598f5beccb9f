//! The one verdict on a run, which the report, `--fail-on` and pytest share.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use crate::rules::devices;
use crate::thresholds::{MOST, NOTABLE_BYTES, OUTLYING};
use crate::{Accounts, Case, Dismissal, Doubt, Evidence, Finding, HeldBy, Severity, site_key};

/// What was traced.
#[derive(Clone, Default)]
pub enum Scope {
    #[default]
    Job,
    /// One test, with the functions of the fixtures that outlast it.
    Test { lasting_fixtures: Vec<String> },
}

/// The first that applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    OutOfMemory,
    Leak,
    Waste,
    Inconclusive,
    Clean,
}

/// One cause, with the figures of the process where it is worst.
pub struct SharedFinding {
    pub finding: Finding,
    /// Indexes of cases: the worst first, and then all others that have it.
    pub processes: Vec<usize>,
    /// As each of those others has it.
    pub others: Vec<Finding>,
}

pub struct Judgement {
    /// Worst first.
    pub findings: Vec<SharedFinding>,
    /// Each with the index of its case, the largest first.
    pub dismissed: Vec<(usize, Dismissal)>,
    /// By case.
    pub doubts: Vec<Vec<Doubt>>,
    /// The allocations of some process could be seen.
    pub is_seen: bool,
    died_of_memory: bool,
    has_enough_evidence: bool,
}

impl Judgement {
    /// `is_whole` says that no process of the run is missing.
    pub fn of(cases: &[Case], scope: &Scope, is_whole: bool) -> Self {
        let owners =
            Vec::from_iter(cases.iter().map(|case| (&case.process.identity.host, devices::own_device(case))));
        let owned = FxHashSet::from_iter(&owners);
        let account = |case: &Case| {
            let mut accounts = case.accounts(scope);
            devices::account(
                case,
                |device| owned.contains(&(&case.process.identity.host, Some(device))),
                &mut accounts,
            );
            accounts
        };
        let all: Vec<Accounts> = cases.iter().map(account).collect();
        // A launcher or a loader's worker shows little, and need not.
        let has_evidence = cases
            .iter()
            .zip(&all)
            .any(|(case, accounts)| case.process.is_seen() && accounts.doubts.is_empty());
        let is_in_doubt =
            all.iter().flat_map(|accounts| &accounts.doubts).any(|doubt| doubt.concerns_the_run());
        let mut judgement = Self {
            findings: Vec::new(),
            dismissed: Vec::new(),
            doubts: Vec::new(),
            is_seen: cases.iter().any(|case| case.process.is_seen()),
            died_of_memory: all.iter().any(|accounts| accounts.died_of_memory),
            has_enough_evidence: is_whole && has_evidence && !is_in_doubt,
        };
        let mut findings = Vec::new();
        for (index, accounts) in all.into_iter().enumerate() {
            findings.extend(accounts.findings.into_iter().map(|finding| (index, finding)));
            judgement.dismissed.extend(accounts.dismissed.into_iter().map(|dismissal| (index, dismissal)));
            judgement.doubts.push(accounts.doubts);
        }
        findings.sort_by_key(|(index, finding)| (finding.order(), *index));
        judgement.findings = shared(cases, findings);
        judgement.add_up_like_dismissals(cases);
        judgement.drop_repeated_dismissals(cases);
        judgement
    }

    /// One line such as `trainer.train()` has many stacks, and with no holder they would all read the same.
    fn add_up_like_dismissals(&mut self, cases: &[Case]) {
        let mut rows = FxHashMap::default();
        for (index, dismissal) in std::mem::take(&mut self.dismissed) {
            let mut row = self.dismissed.len();
            if dismissal.holder.is_none() {
                let site = dismissal.site.map(|site| site_key(cases[index].process.stacks.frame(site)));
                row = *rows.entry((index, dismissal.device, site, dismissal.reason)).or_insert(row);
            }
            match self.dismissed.get_mut(row) {
                Some((_, first)) => first.bytes = first.bytes.saturating_add(dismissal.bytes),
                None => self.dismissed.push((index, dismissal)),
            }
        }
    }

    fn drop_repeated_dismissals(&mut self, cases: &[Case]) {
        self.dismissed.sort_by_key(|(index, dismissal)| (Reverse(dismissal.bytes), *index));
        let mut first_process = FxHashMap::default();
        self.dismissed.retain(|(index, dismissal)| {
            let site = dismissal.site.map(|site| site_key(cases[*index].process.stacks.frame(site)));
            *first_process.entry((site, std::mem::discriminant(&dismissal.reason))).or_insert(*index)
                == *index
        });
    }

    /// All that one process has.
    pub fn findings_of(&self, process: usize) -> Vec<Finding> {
        let own = self.findings.iter().filter_map(|shared| {
            let place = shared.processes.iter().position(|&index| index == process)?;
            std::iter::once(&shared.finding).chain(&shared.others).nth(place)
        });
        own.cloned().collect()
    }

    /// `severities` are those of the findings that the user has not chosen to ignore.
    pub fn outcome(&self, severities: impl IntoIterator<Item = Severity>) -> Outcome {
        match severities.into_iter().min() {
            _ if self.died_of_memory => Outcome::OutOfMemory,
            Some(Severity::Leak) => Outcome::Leak,
            Some(Severity::Waste) => Outcome::Waste,
            _ if self.has_enough_evidence => Outcome::Clean,
            _ => Outcome::Inconclusive,
        }
    }
}

/// A cause that several processes have is one finding. `findings` has the worst first.
fn shared(cases: &[Case], findings: Vec<(usize, Finding)>) -> Vec<SharedFinding> {
    let mut groups: Vec<Vec<(usize, Finding)>> = Vec::new();
    let mut by_cause = FxHashMap::default();
    let mut repeats: FxHashMap<_, usize> = FxHashMap::default();
    for (index, finding) in findings {
        let site = finding.site().map(|site| site_key(cases[index].process.stacks.frame(site)));
        // Scans agree on a holder's root, and not always on what follows it.
        let root = finding.holders.first().and_then(HeldBy::path).map(|path| path.up_to(0).generalised());
        let cause = (finding.kind, finding.severity, site, root);
        // One process's two findings at one line stay two.
        let repeat = *repeats.entry((cause.clone(), index)).and_modify(|count| *count += 1).or_default();
        let group = *by_cause.entry((cause, repeat)).or_insert(groups.len());
        groups.resize_with(groups.len().max(group + 1), Vec::new);
        groups[group].push((index, finding));
    }
    let rank_count = FxHashSet::from_iter(cases.iter().filter_map(|case| case.process.rank)).len();
    let merge = |mut group: Vec<(usize, Finding)>| {
        let processes = Vec::from_iter(group.iter().map(|(index, _)| *index));
        let mut ranks = Vec::from_iter(processes.iter().filter_map(|&index| cases[index].process.rank));
        ranks.sort_unstable();
        ranks.dedup();
        let median_bytes = group[group.len() / 2].1.bytes;
        let (worst, mut finding) = group.remove(0);
        if rank_count > 1 && !ranks.is_empty() && ranks.len() as u64 <= MOST.of(rank_count as u64) {
            finding.evidence.insert(0, Evidence::OnlyInRanks { ranks, rank_count });
        }
        if let Some(rank) = cases[worst].process.rank.filter(|_| stands_out(finding.bytes, median_bytes)) {
            finding.evidence.insert(0, Evidence::WorstRank { rank, median_bytes });
        }
        SharedFinding { finding, processes, others: group.into_iter().map(|(_, other)| other).collect() }
    };
    groups.into_iter().map(merge).collect()
}

/// Whether one rank has notably more than the median one.
pub fn stands_out(bytes: u64, median_bytes: u64) -> bool {
    bytes.saturating_sub(median_bytes) >= NOTABLE_BYTES.max(OUTLYING.of(median_bytes))
}
