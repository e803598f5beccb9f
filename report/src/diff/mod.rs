//! Two runs side by side. The fields are the JSON format.

mod wording;

use anyhow::Result;
use gpuleak_analysis::{Comparison, Process, Stage};
use gpuleak_format::{Device, Role};
use serde::Serialize;
pub use wording::{point_name, stage_name};

use super::findings::FindingReport;
use super::ignore::{Ignored, Patterns};
use super::markdown::MarkdownWriter;
use super::model::{ModuleNameReport, Roles, SCHEMA, Site};
use super::terminal;
use super::text::{self, change, inert, size};

const MOST_CHANGES: usize = 10;
/// In text, the largest change at each point is shown if it is this large.
const SHOWN_BYTES: u64 = 1 << 16;

#[derive(Serialize)]
pub struct Diff<'a> {
    schema: u32,
    good: Side<'a>,
    bad: Side<'a>,
    summary: Vec<String>,
    points: Vec<PointReport<'a>>,
    /// Those of the bad run that the good one does not have.
    findings: Vec<FindingReport<'a>>,
    ignored: Vec<Ignored<'a>>,
}

#[derive(Serialize)]
pub struct Side<'a> {
    #[serde(skip)]
    pub process: &'a Process,
    pub pid: u32,
    pub device: Device,
    pub simulated: Option<bool>,
    pub command: &'a [String],
    pub notices: Vec<String>,
}

#[derive(Serialize)]
struct PointReport<'a> {
    #[serde(skip)]
    name: String,
    good: SideAtPoint<'a>,
    bad: SideAtPoint<'a>,
    changes: Vec<ChangeReport<'a>>,
    /// Repeated layers are one, with `*` for their numbers.
    modules: Vec<ModuleChangeReport>,
}

#[derive(Serialize)]
struct ModuleChangeReport {
    #[serde(flatten)]
    module: ModuleNameReport,
    good_bytes: u64,
    bad_bytes: u64,
}

#[derive(Serialize)]
struct SideAtPoint<'a> {
    at: String,
    /// Of a `user` mark.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    live_bytes: u64,
    reserved_bytes: u64,
    roles: Roles,
}

#[derive(Serialize)]
struct ChangeReport<'a> {
    site: Option<Site<'a>>,
    role: Option<Role>,
    good_bytes: u64,
    bad_bytes: u64,
}

impl PointReport<'_> {
    fn cells(&self) -> [String; 4] {
        let good = self.good.live_bytes;
        let bad = self.bad.live_bytes;
        [self.name.clone(), size(good), size(bad), change(good, bad)]
    }

    fn largest_change(&self) -> Option<String> {
        let found =
            self.changes.first().filter(|found| found.good_bytes.abs_diff(found.bad_bytes) >= SHOWN_BYTES)?;
        let what = found.role.map_or_else(
            || text::site(found.site.map(|site| site.frame)),
            |role| crate::wording::role(role).into(),
        );
        Some(format!("{} {what}", change(found.good_bytes, found.bad_bytes)))
    }
}

impl<'a> Diff<'a> {
    pub fn new(
        [good, bad]: [Side<'a>; 2],
        comparison: &'a Comparison,
        mut findings: Vec<FindingReport<'a>>,
        ignore: &Patterns,
    ) -> Self {
        let ignored = ignore.take_from(&mut findings);
        let points = comparison.points.iter().map(|point| {
            let [good, bad] = [0, 1].map(|side| SideAtPoint {
                at: stage_name(point.stages[side]),
                name: match point.stages[side] {
                    Stage::Mark(mark) => mark.name.as_deref(),
                    _ => None,
                },
                live_bytes: point.live_bytes[side],
                reserved_bytes: point.reserved_bytes[side],
                roles: Roles(point.roles[side]),
            });
            let changes = point.changes.iter().take(MOST_CHANGES).map(|found| ChangeReport {
                site: found.site.map(Into::into),
                role: found.role,
                good_bytes: found.bytes[0],
                bad_bytes: found.bytes[1],
            });
            let modules = point.modules.iter().take(MOST_CHANGES).map(|found| ModuleChangeReport {
                module: (&found.module).into(),
                good_bytes: found.roles[0].total(),
                bad_bytes: found.roles[1].total(),
            });
            PointReport {
                name: point_name(point),
                good,
                bad,
                changes: changes.collect(),
                modules: modules.collect(),
            }
        });
        Self {
            schema: SCHEMA,
            good,
            bad,
            summary: wording::summary(comparison),
            points: points.collect(),
            findings,
            ignored,
        }
    }

    pub fn json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }

    fn sides(&self) -> [(&str, &Side<'a>); 2] {
        [("Good", &self.good), ("Bad", &self.bad)]
    }

    pub fn text(&self) -> String {
        let mut lines: Vec<_> =
            self.summary.iter().map(|sentence| textwrap::fill(sentence, text::WIDTH)).collect();
        lines.push(String::new());
        for (name, side) in self.sides() {
            let command = text::shortened(&text::command(side.command), 70);
            lines.push(format!(
                "{:6}{command}, on {}",
                format!("{name}:"),
                text::device_name(side.process, side.device)
            ));
            lines.extend(side.notices.iter().map(|notice| format!("note: {}", inert(notice))));
        }
        let width = self.points.iter().map(|point| point.name.chars().count()).max().unwrap_or(0).max(8);
        let row = |[name, good, bad, more]: [String; 4], what: &str| {
            format!("  {name:width$}{good:>12}{bad:>12}{more:>12}  {what}").trim_end().to_owned()
        };
        lines.push(format!(
            "\n{}",
            row(["live at", "good", "bad", "change"].map(Into::into), "largest change")
        ));
        lines.extend(
            self.points.iter().map(|point| row(point.cells(), &point.largest_change().unwrap_or_default())),
        );
        if !self.findings.is_empty() {
            lines.push("\nOnly in the bad run:".into());
            terminal::findings::list(&self.findings, false, &mut lines);
        }
        lines.extend(self.ignored.iter().map(|row| format!("\n{}", row.line(false))));
        lines.join("\n") + "\n"
    }

    pub fn markdown(&self) -> String {
        let mut page = MarkdownWriter::new([self.good.process, self.bad.process].into_iter());
        page.line(format!("## gpuleak diff\n\n{}", page.prose(&self.summary.join(" "))));
        let rows = self.points.iter().map(|point| {
            let [name, good, bad, more] = point.cells();
            let name = if point.bad.name.is_some() { page.code(&name) } else { name };
            [name, good, bad, more, point.largest_change().map(|what| page.code(&what)).unwrap_or_default()]
        });
        page.table(["Live at", "Good", "Bad", "Change", "Largest change"], rows.collect());
        page.findings(&self.findings, false);
        page.ignored(&self.ignored, false);
        for (name, side) in self.sides() {
            page.line(format!("\n**{name} run**\n"));
            page.environment(side.process);
            for notice in &side.notices {
                page.line(format!("- Note: {}", page.prose(notice)));
            }
        }
        page.finish()
    }
}
