//! The allocator's segments, as bars on one scale, so that free memory in small pieces shows.

use gpuleak_analysis::units::size;
use gpuleak_format::BlockState::{self, Deferred, Free, Live};
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::{Canvas, below};
use crate::app::App;
use crate::model::{Picture, Segment, summary_of};
use crate::theme::{CACHED, LIVE, QUIET, STRONG, USED};

const FIGURES: usize = 22;

fn sign(state: BlockState) -> Span<'static> {
    match state {
        Live => Span::styled("▇", LIVE),
        Deferred => Span::styled("▒", USED),
        Free => Span::styled("░", CACHED),
    }
}

/// A cell with anything live in it is drawn as live: one small block pins a segment.
fn bar(segment: &Segment, cells: usize) -> Vec<BlockState> {
    let mut bar = vec![Free; cells];
    let mut start = 0.0;
    let scale = cells as f64 / segment.bytes(|_| true).max(1) as f64;
    for &(bytes, state) in &segment.pieces {
        let end = start + bytes as f64 * scale;
        let first = (start.round() as usize).min(cells - 1);
        if state != Free {
            bar[first..(end.round() as usize).clamp(first + 1, cells)].fill(state);
        }
        start = end;
    }
    bar
}

impl App {
    pub(super) fn draw_segments(&self, canvas: &mut Canvas, area: Rect, picture: &Picture) {
        let segments = &picture.segments;
        let Some(chosen) = segments.get(self.row()) else {
            return canvas.line(
                area,
                1,
                format!(" {}", picture.segments_note.as_deref().unwrap_or("PyTorch has no segments here.")),
            );
        };
        canvas.line(area, 0, Span::styled(summary_of(segments), STRONG));
        let legend = [(Live, " live  "), (Free, " free  "), (Deferred, " waits for a stream")]
            .into_iter()
            .flat_map(|(state, name)| [sign(state), Span::styled(name, QUIET)]);
        canvas.line(
            area,
            1,
            Line::from_iter(
                [Span::styled(format!("{:>10}{:>10}  ", "size", "free"), QUIET)].into_iter().chain(legend),
            ),
        );

        let widest = segments.iter().map(|segment| segment.bytes(|_| true)).max().unwrap_or(1).max(1);
        let list = Rect { height: area.height.saturating_sub(4), ..below(area, 2) };
        canvas.list(list, 1, 0..segments.len(), self.row(), |row| {
            let segment = &segments[row];
            let room = usize::from(area.width) - FIGURES;
            let bytes = segment.bytes(|_| true);
            let free = segment.bytes(|state| state == Free);
            let cells = ((bytes as f64 / widest as f64 * room as f64) as usize).clamp(2, room);
            vec![Line::from_iter(
                [format!("{:>10}{:>10}  ", size(bytes), size(free)).into()]
                    .into_iter()
                    .chain(bar(segment, cells).into_iter().map(sign)),
            )]
        });
        // Reversed, a bar would say the opposite.
        let bars = Rect { x: list.x + FIGURES as u16 - 1, width: list.width - FIGURES as u16 + 1, ..list };
        for place in bars.positions() {
            let cell = &mut canvas.buffer[place];
            let style =
                [Live, Free, Deferred].map(sign).into_iter().find(|sign| sign.content == cell.symbol());
            cell.set_style(style.map(|sign| sign.style).unwrap_or_default().not_reversed());
        }
        let pin = chosen
            .pinned_by
            .as_ref()
            .map_or("nothing in it is live".into(), |site| format!("kept reserved by {site}"));
        canvas.line(area, usize::from(area.height) - 2, format!("{}: {pin}", chosen.remark));
        canvas.line(
            area,
            usize::from(area.height) - 1,
            Span::styled(picture.segments_note.as_deref().unwrap_or_default(), QUIET),
        );
    }
}
