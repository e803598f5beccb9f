//! A finding, a site or the help, on the whole screen.

use gpuleak_analysis::units::{count, size};
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::{Canvas, fitted, overview};
use crate::app::{App, Mode};
use crate::model::Site;
use crate::theme::{QUIET, STRONG, USERS};

const MARGIN: usize = 9;

const HELP: [(&str, &str); 20] = [
    ("Tab  1-7", "switch pages"),
    ("↑ ↓  k j  g G", "choose a row; go to the first or last row"),
    ("Enter  Esc", "details of a finding or a site, or zoom in; back"),
    ("← →  h l  [ ]", "previous or next mark (on the flamegraph, only [ ])"),
    ("{ }", "the same, skipping step and loop marks"),
    (":  p", "go to a mark by its name; go to the peak"),
    ("Space", "pause, or follow the job again"),
    ("c", "compare with this moment from now on, or stop comparing"),
    ("m", "set a mark now"),
    ("s  /", "sort the sites; search"),
    ("f", "fold or unfold library frames"),
    ("z", "zoom the chart to this iteration, or out again"),
    ("x  y", "draw the chart by time or by event; scale it to the card"),
    ("d", "the next device or process"),
    ("w", "save this view as an SVG"),
    ("i", "send keys to the job"),
    ("q", "quit"),
    ("Mouse", "tabs, rows, headings, frames, the chart; Shift selects text"),
    ("Marks", "· step or iteration  f fabric  e epoch  l load  r resume"),
    ("", "m yours  ! out of memory  x exit"),
];

fn field(label: &str, text: &str, style: Style, width: usize) -> Vec<Line<'static>> {
    let options = textwrap::Options::new(width.saturating_sub(MARGIN).max(1))
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    let line = |(part, label): (std::borrow::Cow<str>, &str)| {
        vec![Span::styled(format!(" {label:0$}", MARGIN - 1), QUIET), Span::styled(part.into_owned(), style)]
            .into()
    };
    textwrap::wrap(text, options).into_iter().zip(labels).map(line).collect()
}

/// `more` goes between the holder and the stack.
pub fn of_site(site: &Site, more: &[(&str, &str)], width: usize, is_unfolded: bool) -> Vec<Line<'static>> {
    let mut lines = field("at", &site.place, STRONG, width);
    lines.extend(site.source.iter().flat_map(|source| field("", source, USERS, width)));
    lines.extend(field("held by", site.holder.as_deref().unwrap_or("unknown"), STRONG, width));
    lines.extend(more.iter().flat_map(|(label, text)| field(label, text, Style::new(), width)));
    let mut label = "stack";
    let mut add = |text: &str, style| {
        lines.extend(field(
            std::mem::take(&mut label),
            fitted(text, width.saturating_sub(MARGIN + 1)).trim_end(),
            style,
            width,
        ))
    };
    for run in site.stack.chunk_by(|one, next| !is_unfolded && !one.is_users && !next.is_users) {
        match run {
            [frame] if frame.is_users => {
                add(&frame.place, Style::new());
                if let Some(source) = &frame.source {
                    add(&format!("  {source}"), USERS);
                }
            }
            [frame] => add(&frame.place, QUIET),
            _ => add(&format!("{}, from {}", count(run.len() as u64, "library frame"), run[0].place), QUIET),
        }
    }
    lines
}

impl App {
    pub(super) fn draw_details(&mut self, canvas: &mut Canvas, area: Rect) {
        let width = usize::from(area.width);
        let (title, style, lines) = match &self.mode {
            Mode::Finding(finding) => {
                let more = [("why", finding.why.as_str()), ("change", &finding.advice)];
                (
                    finding.headline.clone(),
                    overview::style_of(finding.severity),
                    of_site(&finding.site, &more, width, self.is_unfolded),
                )
            }
            Mode::Site(site) => (
                format!("{} in {}", size(site.bytes), count(site.blocks, "block")),
                STRONG,
                of_site(site, &[], width, self.is_unfolded),
            ),
            _ => {
                let line = |(keys, meaning): (&str, &'static str)| {
                    vec![Span::styled(format!(" {keys:16}"), STRONG), meaning.into()].into()
                };
                ("Keys".into(), STRONG, HELP.into_iter().map(line).collect())
            }
        };
        canvas.rule(area, &title, style);
        self.scroll = self.scroll.min((lines.len() + 1).saturating_sub(area.height.into()));
        for (row, line) in lines.into_iter().skip(self.scroll).enumerate() {
            canvas.line(area, row + 1, line);
        }
    }
}
