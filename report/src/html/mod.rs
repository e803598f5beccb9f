//! The report as one page that needs no network. Like the Markdown, it names no home folder and no host.

mod accounts;
mod charts;
mod explorer;
mod moments;

use anyhow::Result;
use gpuleak_analysis::Process;
use gpuleak_trace::Trace;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde_json::{Value, json};

use super::account::Account;
use super::findings::FindingReport;
use super::model::{ProcessReport, Report};
use super::privacy::Privacy;
use super::{summary, text};

const MOST_FINDINGS: usize = 20;
const MOST_PROCESSES: usize = 32;

pub fn render(report: &Report, traces: &[Trace]) -> Result<String> {
    let privacy = Privacy::new(traces.iter().map(|trace| &trace.process));
    let explorer = explorer::of(report, traces, &privacy)?;
    let findings =
        report.verdict.findings.iter().take(MOST_FINDINGS).map(|found| finding(found, traces.len() > 1));
    let account = report.main_device().and_then(|(found, device)| {
        let has_others = traces.len() > 1 || found.devices.len() > 1;
        let whose = format!(
            "{}, {}",
            text::process_name(found.process),
            text::device_name(found.process, device.device)
        );
        Some(accounts::fields(&Account::of(found.process, device)?, has_others.then_some(whose)))
    });
    let fields = json!({
        "account": account,
        "has_failed": report.fatal_failure().is_some(),
        "style": include_str!("report.css"),
        "script": include_str!("report.js"),
        "dry_run": report.dry_run.as_ref().map(|dry_run| {
            json!({"headline": dry_run.headline, "caveats": dry_run.caveats, "details": dry_run.details})
        }),
        "verdict": report.verdict.text,
        "about": traces.first().map(|trace| about(&trace.process, &privacy)),
        "notices": report.notices,
        "findings": Vec::from_iter(findings),
        "more_findings": report.verdict.findings.len().saturating_sub(MOST_FINDINGS),
        "ignored": Vec::from_iter(report.ignored_lines()),
        "dismissed": report.verdict.dismissal_lines(),
        "outliers": Vec::from_iter(report.outliers.iter().map(|outlier| outlier.sentence())),
        "charts": explorer.charts,
        "data": explorer.data,
        "processes": Vec::from_iter(report.processes.iter().take(MOST_PROCESSES).map(process)),
        "more_processes": report.processes.len().saturating_sub(MOST_PROCESSES),
    });
    Ok(environment(privacy).render_named_str("report.html", include_str!("report.html"), Serde(fields))?
        + "\n")
}

/// Its formatter sees every value that a template prints, so no field can be left unescaped by mistake.
fn environment(privacy: Privacy) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_formatter(move |out, _, value| {
        let text = value.to_string();
        // minijinja's own escaping also takes slashes and apostrophes, so paths could not be searched for in the file.
        let markup = if value.is_safe() { text } else { text::xml(&privacy.scrubbed(&text)) };
        Ok(out.write_str(&markup)?)
    });
    environment
}

fn about(process: &Process, privacy: &Privacy) -> Value {
    // Once cut short, a home folder would not be recognised.
    let command = text::shortened(&privacy.scrubbed(&text::command(&process.identity.command)), 200);
    let mut environment = summary::versions(process);
    if let Some(card) = process.devices.values().next() {
        let simulated = if process.simulated() == Some(true) { " (simulated)" } else { "" };
        environment += &format!(", {}{simulated}", card.name);
    }
    json!({"command": command, "environment": environment})
}

fn finding(finding: &FindingReport, one_of_many: bool) -> Value {
    let frame = finding.site.map(|site| site.frame);
    json!({
        "severity": finding.severity.name(),
        "headline": finding.headline(one_of_many),
        "site": text::site(frame),
        "source": frame.and_then(|frame| frame.source.as_deref()),
        "callers": Vec::from_iter(finding.callers().map(|caller| text::site(Some(caller.frame)))),
        "library_site": finding.shown_library_site().map(|site| text::site(Some(site.frame))),
        "holder": finding.holder,
        "other_holders": finding.holders.get(1..).unwrap_or_default(),
        "tensor": finding.tensor,
        "why": finding.reasons(),
        "advice": finding.advice_lines,
        "peak": finding.peak_effect_text,
    })
}

fn process(report: &ProcessReport) -> Value {
    let sums = report.devices.iter().flat_map(|device| {
        let name = text::device_name(report.process, device.device);
        summary::sum(report.process, device).into_iter().map(move |line| format!("{name}: {line}"))
    });
    json!({"status": summary::status(report), "sums": Vec::from_iter(sums), "notices": report.notices})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_escapes_and_scrubs_every_value() {
        let environment = environment(Privacy::new([].into_iter()));
        let fields = || Serde(json!({"text": "<b a=\"&\">/home/ann/x\x1b"}));
        let page = environment.render_named_str("a.html", "<p>{{ text }}</p>", fields()).unwrap();
        assert_eq!(page, r"<p>&lt;b a=&quot;&amp;&quot;&gt;~/x\u{1b}</p>");
        assert!(environment.render_named_str("a.html", "{{ misspelt }}", fields()).is_err());
    }
}
