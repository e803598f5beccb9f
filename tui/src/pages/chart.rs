//! Memory over the run or over one iteration, stacked by role.

use gpuleak_analysis::units::{grouped, size, size_or_unknown};
use gpuleak_analysis::{Axis, Levels, Role, RoleBytes, Timeline};
use gpuleak_format::MarkKind;
use gpuleak_report::wording::{role_letter, role_name};
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::{Canvas, duration};
use crate::app::{App, ClickTarget};
use crate::model::Picture;
use crate::theme::{self, ALARM, CACHED, LIVE, QUIET, STRONG, USED};

const AXIS: u16 = 10;
const EIGHTHS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Of two marks in one column, the later one here is drawn.
const SIGNS: [(MarkKind, char); 9] = [
    (MarkKind::Loop, '·'),
    (MarkKind::Step, '·'),
    (MarkKind::Load, 'l'),
    (MarkKind::Epoch, 'e'),
    (MarkKind::Exit, 'x'),
    (MarkKind::Fabric, 'f'),
    (MarkKind::Resume, 'r'),
    (MarkKind::User, 'm'),
    (MarkKind::Oom, '!'),
];

fn column_of(timeline: &Timeline, at: u64, width: usize) -> usize {
    ((timeline.share_at(at) * width as f64) as usize).min(width - 1)
}

/// The highest levels in each column.
fn columns(timeline: &Timeline, width: usize) -> Vec<Levels> {
    let mut columns = vec![Levels::default(); width];
    let ends = timeline.points.iter().skip(1).map(|next| next.start).chain([timeline.span.end]);
    for (point, end) in timeline.points.iter().zip(ends) {
        let first = column_of(timeline, point.start, width);
        let last = (timeline.share_at(end) * width as f64).ceil() as usize;
        for (index, column) in columns.iter_mut().enumerate().take(last.max(first + 1)).skip(first) {
            column.raise_to(if index == first { &point.highest } else { &point.last });
        }
    }
    columns
}

/// The role with most of the bytes between two heights of a column.
fn role_between(roles: &RoleBytes, from: f64, to: f64) -> Option<Role> {
    let mut floor = 0.0;
    let overlaps = roles.iter().map(|(role, bytes)| {
        let ceiling = floor + bytes as f64;
        let overlap = ceiling.min(to) - floor.max(from);
        floor = ceiling;
        (role, overlap)
    });
    overlaps
        .filter(|(_, overlap)| *overlap > 0.0)
        .max_by(|one, other| one.1.total_cmp(&other.1))
        .map(|(role, _)| role)
}

impl App {
    /// Without colours, a letter says which role it is.
    pub(super) fn role_sign(&self, role: Role) -> char {
        if self.has_colour { '█' } else { role_letter(role) }
    }

    /// The largest first, as a narrow screen cuts the line short.
    pub(super) fn role_legend(&self, roles: &RoleBytes, width: u16) -> Line<'static> {
        let mut shown = Vec::from_iter(roles.iter().filter(|(_, bytes)| *bytes > 0));
        shown.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
        let mut line = Line::default();
        for (role, bytes) in shown {
            let text = format!(" {} {}", role_name(role), size(bytes));
            if line.width() + 1 + text.len() <= usize::from(width) {
                line.push_span(Span::styled(self.role_sign(role).to_string(), theme::of_role(role)));
                line.push_span(text + "  ");
            }
        }
        line
    }

    pub(super) fn draw_chart(&self, canvas: &mut Canvas, area: Rect, picture: &Picture) {
        draw_levels(canvas, area, picture);
        canvas.line(area, 1, self.role_legend(&picture.roles, area.width));
        let plot = Rect {
            x: area.x + AXIS,
            y: area.y + 2,
            width: area.width - AXIS,
            height: area.height.saturating_sub(4).max(1),
        };
        let top = self.draw_columns(canvas, plot, picture);
        let height = usize::from(plot.height);
        canvas.line(area, height + 1, Span::styled(format!("{:>9}", 0), QUIET));
        canvas.line(area, 2, Span::styled(format!("{:>9}", size(top)), QUIET));
        canvas.line(area, height + 2, Span::styled("    marks", QUIET));
        canvas.line(area, height + 3, Span::styled(format!("{:>9}", duration(picture.time_us)), QUIET));
        draw_marks(canvas, plot, picture);
        canvas.click_targets.push((Rect { height: plot.height + 2, ..plot }, ClickTarget::Chart));
    }

    /// Returns the bytes at the top.
    fn draw_columns(&self, canvas: &mut Canvas, plot: Rect, picture: &Picture) -> u64 {
        let columns = columns(&picture.timeline, plot.width.into());
        let most = columns
            .iter()
            .map(|levels| levels.live.max(levels.reserved).max(levels.used))
            .max()
            .unwrap_or(0)
            .max(1);
        let full = picture
            .capacity_bytes
            .filter(|&capacity| capacity >= most && (self.shows_capacity || most >= capacity / 2));
        let top = full.unwrap_or(most);
        let bytes_per_eighth = top as f64 / f64::from(plot.height) / 8.0;
        for (x, levels) in (plot.x..).zip(columns) {
            let [live, reserved, used] = [levels.live, levels.reserved, levels.used]
                .map(|bytes| (bytes as f64 / bytes_per_eighth).ceil() as usize);
            for (floor, y) in (0..).step_by(8).zip((plot.top()..plot.bottom()).rev()) {
                let role = role_between(
                    &levels.roles,
                    floor as f64 * bytes_per_eighth,
                    (floor + 8) as f64 * bytes_per_eighth,
                );
                let (sign, style) = match role {
                    Some(role) if live >= floor + 8 => (self.role_sign(role), theme::of_role(role)),
                    _ if live > floor => {
                        (EIGHTHS[(live - floor).min(8) - 1], role.map_or(LIVE, theme::of_role))
                    }
                    _ if (floor + 1..=floor + 8).contains(&used) => ('─', USED),
                    _ if reserved > floor + 3 => ('░', CACHED),
                    _ if full.is_some() && y == plot.top() => ('╌', QUIET),
                    _ => continue,
                };
                canvas.buffer[(x, y)].set_char(sign).set_style(style);
            }
        }
        top
    }
}

fn draw_levels(canvas: &mut Canvas, area: Rect, picture: &Picture) {
    let levels = [
        ("", "live", picture.live_bytes, LIVE),
        ("░ ", "reserved", picture.reserved_bytes, CACHED),
        ("─ ", "used", picture.used_bytes, USED),
    ];
    let levels = levels.into_iter().flat_map(|(sign, name, bytes, style)| {
        [Span::styled(sign, style), format!("{name} {}  ", size_or_unknown(bytes)).into()]
    });
    let capacity = picture.capacity_bytes.map(|bytes| Span::styled(format!("of {}  ", size(bytes)), QUIET));
    let axis = if picture.timeline.axis == Axis::Time { "by time" } else { "by event" };
    canvas.line(area, 0, Line::from_iter(levels.chain(capacity).chain([Span::styled(axis, QUIET)])));
}

fn draw_marks(canvas: &mut Canvas, plot: Rect, picture: &Picture) {
    let timeline = &picture.timeline;
    let width = usize::from(plot.width);
    let mut put = |row: u16, column: usize, sign: char, style: Style| {
        if let Some(cell) =
            canvas.buffer.cell_mut((plot.x + column as u16, plot.bottom() + row)).filter(|_| column < width)
        {
            cell.set_char(sign).set_style(style);
        }
    };
    for (kind, sign) in SIGNS {
        for tick in timeline.ticks.iter().filter(|tick| tick.kind == kind) {
            let style = if kind == MarkKind::Oom { ALARM } else { Style::new() };
            put(0, column_of(timeline, tick.at, width), sign, style);
        }
    }
    let places = [picture.compared_with.as_ref().map(|(_, place)| (*place, '△')), Some((picture.place, '▲'))];
    let shown = places.into_iter().flatten().filter(|(place, _)| *place >= timeline.span.start);
    let cursors = Vec::from_iter(shown.map(|(place, sign)| (column_of(timeline, place, width), sign)));
    // Each number ends below its step's mark.
    let numbers = timeline
        .ticks
        .iter()
        .filter(|tick| Some(tick.kind) == timeline.counted && picture.zoomed_to.is_none());
    let numbers = numbers.map(|tick| (column_of(timeline, tick.at, width) + 1, grouped(tick.index)));
    let name = picture.zoomed_to.clone().map(|name| (name.len(), name));
    let mut free_from = 0;
    for (end, text) in numbers.chain(name) {
        let Some(start) = end.checked_sub(text.len()).filter(|&start| start >= free_from) else { continue };
        if picture.zoomed_to.is_some() || !cursors.iter().any(|(column, _)| (start..end).contains(column)) {
            for (column, sign) in (start..).zip(text.chars()) {
                put(1, column, sign, QUIET);
            }
            free_from = end + 2;
        }
    }
    for (column, sign) in cursors {
        put(1, column, sign, STRONG);
    }
}
