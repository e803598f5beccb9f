//! The formats in which a run's folder has its report.

use anyhow::Result;
use gpuleak_trace::Trace;

use crate::model::Report;
use crate::{html, markdown, terminal};

/// Gives `keep` each file's extension and text, and returns the abridged report.
pub fn render_each<'a>(
    report: Report<'a>,
    traces: &[Trace],
    mut keep: impl FnMut(&str, String) -> Result<()>,
) -> Result<Report<'a>> {
    keep("txt", terminal::render(&report))?;
    keep("md", markdown::render(&report))?;
    let report = report.abridged();
    keep("json", report.json()?)?;
    keep("html", html::render(&report, traces)?)?;
    Ok(report)
}
