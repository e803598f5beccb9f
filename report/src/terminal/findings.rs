//! The findings as text: the first screen of a report.

use gpuleak_analysis::Severity;

use crate::findings::FindingReport;
use crate::fixes::AdviceLine;
use crate::text::{self, WIDTH, inert, size};

/// Further findings get a line each.
const DETAILED: usize = 3;
const LISTED: usize = 12;
const MARGIN: usize = 11;

pub fn list(findings: &[FindingReport], one_of_many: bool, lines: &mut Vec<String>) {
    for (index, finding) in findings.iter().enumerate().take(LISTED) {
        if index < DETAILED && finding.severity != Severity::Info {
            lines.push(format!("\n{}. {}", index + 1, finding.headline(one_of_many)));
            describe(finding, lines);
        } else {
            let gap = if index == 0 || index <= DETAILED && findings[index - 1].severity != Severity::Info {
                "\n"
            } else {
                ""
            };
            lines.push(format!("{gap}{}. {}", index + 1, finding.headline(one_of_many)));
            let holder =
                finding.holder.as_ref().map_or(String::new(), |holder| format!(", held by {holder}"));
            let site = text::site(finding.site.map(|site| site.frame));
            let evidence = finding.evidence.last().map_or("", String::as_str);
            let effect = finding.peak_effect_text.as_deref().filter(|_| finding.sufficient_fixes.is_none());
            field("", &format!("{site}{holder}. {evidence} {}", effect.unwrap_or_default()), lines);
            if finding.sufficient_fixes.is_some() {
                advise(finding, lines);
            }
        }
    }
    if findings.len() > LISTED {
        lines.push(format!("and {} more, which --format json lists", findings.len() - LISTED));
    }
}

/// In full, and with no number.
pub fn one(finding: &FindingReport, one_of_many: bool) -> String {
    let mut lines = vec![finding.headline(one_of_many)];
    describe(finding, &mut lines);
    lines.join("\n")
}

fn describe(finding: &FindingReport, lines: &mut Vec<String>) {
    field("at", &text::site(finding.site.map(|site| site.frame)), lines);
    let source = finding.site.and_then(|site| site.frame.source.as_deref());
    lines.extend(
        source.map(|source| format!("{:MARGIN$}{}", "", text::shortened(&inert(source), WIDTH - MARGIN))),
    );
    if let Some(inner) = finding.shown_library_site() {
        field("in", &text::site(Some(inner.frame)), lines);
    }
    for caller in finding.callers() {
        field("from", &text::site(Some(caller.frame)), lines);
    }
    if let Some(other) = finding.sites.get(1).filter(|other| other.bytes >= finding.bytes / 10) {
        field(
            "and",
            &format!("{} ({})", text::site(other.site.map(|site| site.frame)), size(other.bytes)),
            lines,
        );
    }
    if let Some(holder) = &finding.holder {
        let tensor = finding.tensor.as_ref().map_or(String::new(), |tensor| format!("   ({tensor})"));
        field("held by", &format!("{holder}{tensor}"), lines);
    }
    for holder in finding.holders.iter().skip(1) {
        field("and by", holder, lines);
    }
    field("why", &finding.reasons(), lines);
    advise(finding, lines);
    if let Some(effect) = &finding.peak_effect_text {
        field("peak", effect, lines);
    }
}

fn advise(finding: &FindingReport, lines: &mut Vec<String>) {
    let margin = " ".repeat(MARGIN);
    for (index, line) in finding.advice_lines.iter().enumerate() {
        let text = inert(line.text());
        match line {
            AdviceLine::Sentences(_) if index == 0 => field("change", &text, lines),
            AdviceLine::Sentences(_) => lines.push(text::wrapped(&margin, &text)),
            AdviceLine::Item(_) => {
                let (number, text) = text.split_once(' ').unwrap_or_default();
                lines.push(text::wrapped(&format!("{margin}{number} "), text));
            }
            AdviceLine::Command(_) => lines.push(format!("{margin}   {text}")),
            AdviceLine::Caveat(_) => lines.push(text::wrapped(&format!("{margin}   "), &text)),
        }
    }
}

fn field(label: &str, value: &str, lines: &mut Vec<String>) {
    let label = format!("   {label:0$}", if label.is_empty() { 0 } else { MARGIN - 3 });
    lines.push(text::wrapped(&label, inert(value).trim_end()));
}
