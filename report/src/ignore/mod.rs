//! Sets aside the findings that the user's patterns match.

mod pattern;

use gpuleak_format::Frame;
pub use pattern::Pattern;
use serde::Serialize;

use super::findings::FindingReport;
use super::text::{self, inert};

#[derive(Clone, Debug, Default)]
pub struct Patterns {
    pub from_flags: Vec<Pattern>,
    /// These are meant for all of a project's jobs, so it is no news if one matches nothing.
    pub from_file: Vec<Pattern>,
}

#[derive(Serialize)]
pub struct Ignored<'a> {
    #[serde(flatten)]
    pub finding: FindingReport<'a>,
    /// The first that matched.
    pub pattern: String,
}

fn sites_of<'a>(finding: &FindingReport<'a>) -> Vec<&'a Frame> {
    let further = finding.sites.iter().filter_map(|row| row.site);
    finding.site.into_iter().chain(further).map(|site| site.frame).collect()
}

fn holders_of<'a>(finding: &'a FindingReport) -> Vec<&'a str> {
    finding.holders.iter().map(String::as_str).collect()
}

fn matches(pattern: &Pattern, finding: &FindingReport) -> bool {
    pattern.matches(Some(finding.kind.name()), &sites_of(finding), &holders_of(finding))
}

impl Patterns {
    fn all(&self) -> impl Iterator<Item = &Pattern> {
        self.from_flags.iter().chain(&self.from_file)
    }

    pub fn take_from<'a>(&self, findings: &mut Vec<FindingReport<'a>>) -> Vec<Ignored<'a>> {
        let mut ignored = Vec::new();
        for finding in std::mem::take(findings) {
            match self.all().find(|pattern| matches(pattern, &finding)) {
                Some(pattern) => ignored.push(Ignored { finding, pattern: pattern.text.clone() }),
                None => findings.push(finding),
            }
        }
        ignored
    }

    /// One for each flag that matched nothing.
    pub fn notices(&self, ignored: &[Ignored]) -> Vec<String> {
        let is_unused = |pattern: &&Pattern| !ignored.iter().any(|row| matches(pattern, &row.finding));
        let notice = |pattern: &Pattern| format!("--ignore {} matched no finding", pattern.text);
        self.from_flags.iter().filter(is_unused).map(notice).collect()
    }
}

impl Ignored<'_> {
    /// "Ignored by history: growth (leak): 60.0 MiB on cuda:0, at train.py:41 in step, held by history[*]".
    pub fn line(&self, one_of_many: bool) -> String {
        let finding = &self.finding;
        let site = text::site(finding.site.map(|site| site.frame));
        let holder = finding.holder.as_ref().map(|holder| format!(", held by {holder}")).unwrap_or_default();
        inert(&format!("Ignored by {}: {}, at {site}{holder}", self.pattern, finding.headline(one_of_many)))
    }
}
