//! The first screen: the chart, the findings and the largest sites.

use gpuleak_analysis::Severity;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::{Canvas, below, fitted};
use crate::app::App;
use crate::model::{Finding, Picture};
use crate::theme::{ALARM, QUIET, STRONG, USERS};

pub fn style_of(severity: Severity) -> Style {
    match severity {
        Severity::Leak => ALARM,
        Severity::Waste => USERS.bold(),
        Severity::Info => Style::new(),
    }
}

fn lines(finding: &Finding, width: usize) -> Vec<Line<'static>> {
    let holder = finding.site.holder.as_ref().map_or(String::new(), |holder| format!("  held by {holder}"));
    vec![
        Line::styled(fitted(&format!(" {}", finding.headline), width), style_of(finding.severity)),
        Span::raw(fitted(&format!("   {}{holder}", finding.site.short_place), width)).into(),
    ]
}

impl App {
    pub(super) fn draw_overview(&self, canvas: &mut Canvas, area: Rect, picture: &Picture) {
        let chart_height = (area.height / 2).clamp(5, 22);
        self.draw_chart(canvas, Rect { height: chart_height, ..area }, picture);

        let findings = &self.run.findings;
        let area = below(area, chart_height.into());
        let so_far = if self.run.is_running { " so far" } else { "" };
        let style = findings.first().map_or(STRONG, |worst| style_of(worst.severity).bold());
        canvas.rule(area, &format!("Verdict{so_far}: {}", self.run.verdict), style);
        let height = (findings.len() * 2).min(usize::from(area.height / 4).max(1) * 2);
        let list = Rect { height: height as u16, ..below(area, 1) }.intersection(area);
        canvas.list(list, 2, 0..findings.len(), self.row(), |row| lines(&findings[row], area.width.into()));
        let note = self.run.notices.first().filter(|_| findings.is_empty());
        if let Some(note) = note {
            canvas.line(area, 1, Span::styled(fitted(&format!(" {note}"), area.width.into()), QUIET))
        }
        self.draw_site_table(canvas, below(area, 1 + height + usize::from(note.is_some())), findings.len());
    }
}
