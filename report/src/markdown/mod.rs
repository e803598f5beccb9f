//! Reports to paste into an issue. They name no home folder and no host.

mod writer;

use gpuleak_analysis::Process;
pub use writer::MarkdownWriter;

use super::account::Account;
use super::dry_run::DryRunReport;
use super::findings::{FindingReport, HoldingReport};
use super::fixes::AdviceLine;
use super::ignore::Ignored;
use super::model::{DeviceReport, FailureReport, ProcessReport, Report};
use super::text::{self, size, size_or_unknown};
use super::{mark_table, summary};

const DETAILED_FINDINGS: usize = 10;
const ROWS: usize = 8;
const BAR_WIDTH: usize = 60;

impl MarkdownWriter {
    pub fn findings(&mut self, findings: &[FindingReport], one_of_many: bool) {
        for (number, finding) in (1..).zip(findings).take(DETAILED_FINDINGS) {
            self.line(format!("\n### {number}. {}\n", finding.headline(one_of_many)));
            let source = finding.site.and_then(|site| site.frame.source.as_deref());
            let source = source.map_or(String::new(), |source| format!(": {}", self.code(source)));
            self.line(format!("- **At** {}{source}", self.site(finding.site)));
            if let Some(inner) = finding.shown_library_site() {
                self.line(format!("- **In** {}", self.site(Some(inner))));
            }
            for caller in finding.callers() {
                self.line(format!("- **From** {}", self.site(Some(caller))));
            }
            if let Some(holder) = &finding.holder {
                let tensor = finding
                    .tensor
                    .as_ref()
                    .map_or(String::new(), |tensor| format!(", {}", self.code(tensor)));
                self.line(format!("- **Held by** {}{tensor}", self.code(holder)));
            }
            for holder in finding.holders.iter().skip(1) {
                self.line(format!("- **And by** {}", self.code(holder)));
            }
            self.line(format!("- **Why:** {}", self.prose(&finding.reasons())));
            self.advice(&finding.advice_lines);
            if let Some(effect) = &finding.peak_effect_text {
                self.line(format!("- **Peak:** {}", self.prose(effect)));
            }
        }
        if findings.len() > DETAILED_FINDINGS {
            self.line(format!("\nThe JSON report has {} more.", findings.len() - DETAILED_FINDINGS));
        }
    }

    fn advice(&mut self, lines: &[AdviceLine]) {
        for (index, line) in lines.iter().enumerate() {
            self.line(match line {
                AdviceLine::Sentences(text) if index == 0 => format!("- **Change:** {}", self.prose(text)),
                AdviceLine::Sentences(text) => format!("- {}", self.prose(text)),
                AdviceLine::Item(text) => format!("  {}", self.prose(text)),
                AdviceLine::Command(text) => format!("     {}", self.code(text)),
                AdviceLine::Caveat(text) => format!("     {}", self.prose(text)),
            });
        }
    }

    pub fn ignored(&mut self, ignored: &[Ignored], one_of_many: bool) {
        for row in ignored {
            self.line(format!("\n{}", self.prose(&row.line(one_of_many))));
        }
    }

    pub fn environment(&mut self, process: &Process) {
        self.line(format!(
            "- Command: {}",
            self.code(&text::shortened(
                &self.privacy.scrubbed(&text::command(&process.identity.command)),
                200
            ))
        ));
        self.line(format!("- Versions: {}", self.code(&summary::versions(process))));
        if let Some(card) = process.devices.values().next() {
            let simulated = if process.simulated() == Some(true) { ", **simulated**" } else { "" };
            self.line(format!("- GPU: {}, {}{simulated}", self.code(&card.name), size(card.total_bytes)));
        }
        if let Some(allocator) = &process.allocator {
            self.line(format!(
                "- Allocator: {}",
                self.code(format!("{} {}", allocator.backend, allocator.settings).trim_end())
            ));
        }
    }

    fn dry_run(&mut self, dry_run: &DryRunReport) {
        self.line(format!("**{}**\n", self.prose(&dry_run.headline)));
        for caveat in &dry_run.caveats {
            self.line(format!("- {}\n", self.prose(caveat)));
        }
        for detail in &dry_run.details {
            self.line(format!("{}\n", self.prose(detail)));
        }
    }

    fn holdings(&mut self, holdings: &[HoldingReport]) {
        let row = |row: &HoldingReport| [size(row.bytes), self.site(row.site), self.code(&row.held_by)];
        self.table(["Live", "Site", "Holder"], holdings.iter().take(ROWS).map(row).collect());
    }

    fn account(&mut self, account: &Account) {
        self.line(format!("\n### {}\n", self.sentence_with_shapes(&account.headline)));
        if let Some(place) = &account.place {
            self.line(format!("- **When:** {}", self.prose(place)));
        }
        if !account.sites.is_empty() {
            let sites = Vec::from_iter(account.sites.iter().map(|site| self.code(site)));
            self.line(format!("- **At** {}", sites.join(" → ")));
        }
        if let Some(origin) = account.origin {
            self.line(format!("- **Shape:** {}", self.sentence_with_shapes(origin)));
        }
        if let Some(to_come) = &account.to_come {
            self.line(format!("- **Still to come:** {}", self.prose(to_come)));
        }
        // None of this is the program's text.
        let legend = account.bands.iter().map(|band| format!("{} {}\n", band.kind.sign(), band.label));
        self.line(format!(
            "\n```\n{}  {}\n{}```",
            account.bar(BAR_WIDTH),
            account.scale,
            String::from_iter(legend)
        ));
        if let Some(note) = account.note {
            self.line(format!("\n{note}"));
        }
        let largest = account.largest.iter().map(|group| {
            [
                size(group.bytes),
                group.role_text.clone(),
                self.code(&group.description),
                self.code(&group.tensors()),
            ]
        });
        self.table(["Largest", "Role", "Of", "Tensors"], largest.collect());
    }

    fn modules(&mut self, account: &Account) {
        let rows = account
            .modules
            .iter()
            .take(ROWS)
            .map(|row| [size(row.roles.total()), self.code(&row.label), row.main_roles()]);
        self.table(["Live", "Module", "Roles"], rows.collect());
    }

    fn failure(&mut self, failure: &FailureReport) {
        let request = size(failure.requested_bytes);
        let live = size_or_unknown(failure.live_bytes);
        self.line(format!(
            "\nOut of memory at {}: no room for {request} at {}, with {live} live.",
            failure.at,
            self.site(failure.site)
        ));
        self.holdings(&failure.live);
        let Some(cache) = failure.cache.as_ref().filter(|_| failure.gaps_matter) else { return };
        let free = size(cache.free_bytes);
        let largest = size(cache.largest_free_bytes);
        self.line(format!("\n{free} was cached; the largest free piece was {largest}."));
        let rows = cache.pinned_segments.iter().take(ROWS).map(|segment| {
            let pin = segment.pinned_by.first().map(|pin| {
                format!("{} from {}, {}", size(pin.bytes), self.site(pin.site), self.code(&pin.held_by))
            });
            [segment.room(), pin.unwrap_or(text::UNKNOWN.into())]
        });
        self.table(["Segment", "Kept reserved by"], rows.collect());
    }

    /// The account of `shown` stands at the top already.
    fn process<'a>(&mut self, report: &ProcessReport<'a>, shown: Option<&DeviceReport<'a>>) {
        self.line(format!("\n<details><summary>{}</summary>", summary::status(report)));
        for notice in &report.notices {
            self.line(format!("\nNote: {}", self.prose(notice)));
        }
        for device in &report.devices {
            self.line(format!("\n**{}**", text::device_name(report.process, device.device)));
            for line in summary::sum(report.process, device) {
                self.line(format!("\n{}", self.prose(&line)));
            }
            if let Some(account) = Account::of(report.process, device) {
                if !shown.is_some_and(|shown| std::ptr::eq(shown, device)) {
                    self.account(&account);
                }
                self.modules(&account);
            }
            if let Some(peak) = Account::of_other_peak(device) {
                self.account(&peak);
            }
            let mut marks = mark_table::rows(report, device).to_vec();
            for row in marks.iter_mut().filter(|row| row[0].contains(' ')) {
                row[0] = self.code(&row[0]);
            }
            self.table(mark_table::HEADS, marks);
            match (&device.out_of_memory, &device.holders) {
                (Some(failure), _) => self.failure(failure),
                (None, Some(scan)) => {
                    self.line(format!("\nHolders {}:", scan.when()));
                    self.holdings(&scan.live);
                }
                (None, None) => {}
            }
        }
        self.line("\n</details>");
    }
}

pub fn render(report: &Report) -> String {
    let mut page = MarkdownWriter::new(report.processes.iter().map(|report| report.process));
    page.line(format!("## gpuleak: {}\n", report.verdict.text));
    if let Some(dry_run) = &report.dry_run {
        page.dry_run(dry_run);
    }
    for notice in &report.notices {
        page.line(format!("**Note:** {}\n", page.prose(notice)));
    }
    if let Some(report) = report.processes.first() {
        page.environment(report.process);
    }
    let main = report.main_device();
    let account = main.and_then(|(process, device)| Account::of(process.process, device));
    let has_failed = report.fatal_failure().is_some();
    if let Some(account) = account.as_ref().filter(|_| has_failed) {
        page.account(account);
    }
    page.findings(&report.verdict.findings, report.processes.len() > 1);
    page.ignored(&report.verdict.ignored, report.processes.len() > 1);
    let dismissals = report.verdict.dismissal_lines();
    if !dismissals.is_empty() {
        page.line("\nDismissed:\n");
    }
    for line in dismissals {
        page.line(format!("- {}", page.prose(&line)));
    }
    for outlier in &report.outliers {
        page.line(format!("\n{}", page.prose(&outlier.sentence())));
    }
    if let Some(account) = account.as_ref().filter(|_| !has_failed) {
        page.account(account);
    }
    for report in summary::by_interest(report).0 {
        page.process(report, main.map(|(_, device)| device));
    }
    page.finish()
}
