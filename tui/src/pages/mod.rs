//! Draws the screen: its frame here, and each page in a file of its own.

mod chart;
mod details;
mod flame;
mod lists;
mod overview;
mod roles;
mod segments;
mod sites;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;

use crate::app::{App, ClickTarget, Control, Mode, PAGES, Page};
use crate::theme::{self, ALARM, CHOSEN, GOOD, QUIET, STRONG};

const SMALLEST: (u16, u16) = (40, 12);

/// The screen, and what a click on each part of it means.
pub struct Canvas<'a> {
    buffer: &'a mut Buffer,
    click_targets: Vec<(Rect, ClickTarget)>,
}

fn row_of(area: Rect, row: usize) -> Rect {
    Rect { y: area.y.saturating_add(row.try_into().unwrap_or(u16::MAX)), height: 1, ..area }
        .intersection(area)
}

/// The area without its first rows.
fn below(area: Rect, rows: usize) -> Rect {
    let rows = rows.min(area.height.into()) as u16;
    Rect { y: area.y + rows, height: area.height - rows, ..area }
}

fn duration(micros: u64) -> String {
    match micros / 1_000_000 {
        0 => format!("{} ms", micros / 1000),
        1..100 => format!("{:.1} s", micros as f64 / 1e6),
        seconds @ 100..6000 => format!("{} min", seconds / 60),
        seconds => format!("{:.1} h", seconds as f64 / 3600.0),
    }
}

/// Pads or cuts it to `width` columns.
fn fitted(text: &str, width: usize) -> String {
    let mut kept = String::from_iter(text.chars().take(width + 1));
    let columns = |text: &str| Span::raw(text).width();
    if columns(&kept) > width {
        while kept.pop().is_some() && columns(&kept) >= width {}
        kept.extend((width > 0).then_some('…'));
    }
    let padding = " ".repeat(width.saturating_sub(columns(&kept)));
    kept + &padding
}

impl Canvas<'_> {
    fn line<'a>(&mut self, area: Rect, row: usize, line: impl Into<Line<'a>>) {
        line.into().render(row_of(area, row), self.buffer);
    }

    /// A title with a line after it.
    fn rule(&mut self, area: Rect, title: &str, style: Style) {
        self.line(
            area,
            0,
            vec![
                Span::styled(format!("{title} "), style),
                Span::styled("─".repeat(area.width.into()), QUIET),
            ],
        );
    }

    /// Rows of `height` lines, scrolled so that the chosen one shows. The first is number `first` of its page.
    fn list(
        &mut self,
        area: Rect,
        height: usize,
        rows: std::ops::Range<usize>,
        chosen: usize,
        lines: impl Fn(usize) -> Vec<Line<'static>>,
    ) {
        let room = (usize::from(area.height) / height).max(1);
        let skipped = if rows.contains(&chosen) { (chosen - rows.start + 1).saturating_sub(room) } else { 0 };
        for (place, row) in rows.skip(skipped).take(room).enumerate() {
            let area = Rect { height: height as u16, ..row_of(area, place * height) }.intersection(area);
            for (index, line) in lines(row).into_iter().enumerate() {
                self.line(area, index, line);
            }
            if row == chosen {
                self.buffer.set_style(row_of(area, 0), CHOSEN.fg(ratatui::style::Color::Reset));
            }
            self.click_targets.push((area, ClickTarget::Row(row)));
        }
    }
}

impl App {
    pub fn draw(&mut self, buffer: &mut Buffer) {
        self.area = buffer.area;
        let mut canvas = Canvas { buffer, click_targets: Vec::new() };
        if self.area.width < SMALLEST.0 || self.area.height < SMALLEST.1 {
            canvas.line(self.area, 0, format!("gpuleak needs {}x{}", SMALLEST.0, SMALLEST.1));
            return canvas.line(self.area, 1, self.hints());
        }
        let [head, body, foot] =
            Layout::vertical([Constraint::Length(2), Constraint::Fill(1), Constraint::Length(1)])
                .areas(self.area);
        self.draw_head(&mut canvas, head);
        // Without a picture there is no Processes page, and the notes may say why.
        let notes_height = if self.picture.is_none() { self.draw_notices(&mut canvas, body) } else { 0 };
        let body = below(body, notes_height);
        match (&self.mode, self.page, &self.picture) {
            (Mode::Help | Mode::Finding(_) | Mode::Site(_), ..) => self.draw_details(&mut canvas, body),
            (_, Page::Output, _) => self.draw_output(&mut canvas, body),
            (.., None) if self.run.is_running => {
                canvas.line(body, 1, Span::styled(" Waiting for the job to use the GPU. Its output:", QUIET));
                self.draw_output(&mut canvas, below(body, 3));
            }
            (.., None) if !self.run.notices.is_empty() => {
                canvas.line(body, 1, " There is no trace to show. The job's output:");
                self.draw_output(&mut canvas, below(body, 3));
            }
            (.., None) if self.control != Control::None => {
                canvas.line(body, 1, " The job has ended, and gpuleak saw no use of the GPU. Its output:");
                self.draw_output(&mut canvas, below(body, 3));
            }
            (.., None) => canvas.line(body, 1, Span::styled(" Reading the trace", QUIET)),
            (_, Page::Overview, Some(picture)) => self.draw_overview(&mut canvas, body, picture),
            (_, Page::Sites, Some(_)) => self.draw_sites(&mut canvas, body),
            (_, Page::Flame, Some(_)) => self.draw_flame(&mut canvas, body),
            (_, Page::Segments, Some(picture)) => self.draw_segments(&mut canvas, body, picture),
            (_, Page::Roles, Some(picture)) => self.draw_roles(&mut canvas, body, picture),
            (_, Page::Processes, Some(_)) => self.draw_processes(&mut canvas, body),
        }
        canvas.line(foot, 0, self.hints());
        self.click_targets = canvas.click_targets;
        if !self.has_colour {
            theme::take_colours_out(buffer);
        }
    }

    fn draw_head(&self, canvas: &mut Canvas, area: Rect) {
        let state = match &self.picture {
            Some(picture) if picture.is_following && self.run.is_running => Span::styled("● live", GOOD),
            Some(picture) => {
                let against =
                    picture.compared_with.as_ref().map_or(String::new(), |(name, _)| format!("{name} → "));
                let state = if self.run.is_running { "paused" } else { "ended" };
                Span::styled(format!("{state}: {against}{}", picture.at), STRONG)
            }
            None => Span::raw(""),
        };
        let title = self.picture.as_ref().map_or("", |picture| &picture.title);
        let title = fitted(title, usize::from(area.width).saturating_sub(state.width() + 9));
        canvas.line(area, 0, vec![Span::styled("gpuleak ", STRONG), Span::raw(title), Span::raw(" "), state]);
        let mut rest = row_of(area, 1);
        for (number, (page, name)) in (1..).zip(PAGES) {
            let name = if area.width < 80 && page != self.page { &name[..1] } else { name };
            let tab =
                Span::styled(format!(" {number} {name} "), if page == self.page { CHOSEN } else { QUIET });
            let width = (tab.width() as u16).min(rest.width);
            canvas.click_targets.push((Rect { width, ..rest }, ClickTarget::Tab(page)));
            canvas.line(rest, 0, tab);
            rest = Rect { x: rest.x + width, width: rest.width - width, ..rest };
        }
    }

    fn hints(&self) -> Line<'static> {
        let keys = match (&self.mode, &self.message, self.page) {
            (Mode::Quitting, ..) => {
                return Line::styled(
                    "The job is running.  s stop the job   g let it run   Esc stay here",
                    ALARM,
                );
            }
            (Mode::Searching, ..) => return format!("/{}▏", self.search).into(),
            (Mode::GoingTo(name), ..) => {
                return format!("Go to (step:100, fabric:2, peak, end): {name}▏").into();
            }
            (Mode::Typing, ..) => "Keys go to the job  Esc back",
            (_, Some(message), _) => return Line::styled(message.clone(), STRONG),
            (Mode::Help | Mode::Finding(_) | Mode::Site(_), ..) => {
                "Esc back  ↑↓ scroll  f fold libraries  w save"
            }
            (.., Page::Overview) => "Enter details  ←→ marks  z zoom  x axis  Space pause  c compare",
            (.., Page::Sites) => "Enter details  s sort  / search  ←→ marks  c compare",
            (.., Page::Flame) => "←↓↑→ move  Enter zoom  Esc out  f fold  [ ] marks  w save",
            (.., Page::Segments) => "↑↓ choose  ←→ marks  p peak  w save",
            (.., Page::Roles) => "Enter open layers  ↑↓ choose  ←→ marks  p peak",
            (.., Page::Processes) => "Enter show  ↑↓ choose",
            (.., Page::Output) if self.control == Control::Launched => {
                "↑↓ scroll  / search  i send keys to the job"
            }
            (.., Page::Output) => "↑↓ scroll  / search",
        };
        let search = if self.search.is_empty() { String::new() } else { format!("/{}  ", self.search) };
        Line::from(vec![
            Span::styled(search, STRONG),
            Span::raw("? help  q quit  "),
            Span::styled(keys, QUIET),
        ])
    }
}
