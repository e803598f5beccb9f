//! A screen as an SVG.

use std::fmt::Write;

use gpuleak_report::colours::hex;
use ratatui::buffer::{Buffer, Cell};
use ratatui::style::Modifier;

use crate::theme;

const CELL: (f64, f64) = (8.4, 17.0);
const INK: [u8; 3] = [32; 3];
const PAPER: [u8; 3] = [255; 3];

fn look(cell: &Cell) -> ([u8; 3], [u8; 3], bool) {
    let ink = theme::rgb(cell.fg).unwrap_or(INK);
    let paper = theme::rgb(cell.bg).unwrap_or(PAPER);
    let is_bold = cell.modifier.contains(Modifier::BOLD);
    if cell.modifier.contains(Modifier::REVERSED) { (paper, ink, is_bold) } else { (ink, paper, is_bold) }
}

/// How much of its cell a block character fills from below, and how strongly. Fonts leave gaps between them.
fn fill(cell: &Cell) -> Option<(f64, f64)> {
    match cell.symbol().chars().next()? {
        block @ '▁'..='█' => Some((f64::from(block as u32 - '▀' as u32) / 8.0, 1.0)),
        '░' => Some((1.0, 0.3)),
        '▒' => Some((1.0, 0.6)),
        _ => None,
    }
}

pub fn svg(buffer: &Buffer) -> String {
    let width = f64::from(buffer.area.width) * CELL.0;
    let height = f64::from(buffer.area.height) * CELL.1;
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"-8 -8 {0:.0} {1:.0}\" width=\"{0:.0}\" height=\"{1:.0}\" \
         font-family=\"DejaVu Sans Mono, Menlo, Consolas, monospace\" font-size=\"14\">\n\
         <rect x=\"-8\" y=\"-8\" width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n",
        width + 16.0,
        height + 16.0
    );
    for (row, cells) in buffer.content.chunks(buffer.area.width.max(1).into()).enumerate() {
        let mut x = 0.0;
        let y = row as f64 * CELL.1;
        for run in cells.chunk_by(|one, next| look(one) == look(next) && fill(one) == fill(next)) {
            let (ink, paper, is_bold) = look(&run[0]);
            let length = run.len() as f64 * CELL.0;
            let bar = fill(&run[0]).map(|(part, strength)| (ink, part, strength));
            for (colour, part, strength) in
                (paper != PAPER).then_some((paper, 1.0, 1.0)).into_iter().chain(bar)
            {
                let top = y + CELL.1 * (1.0 - part);
                let tall = CELL.1 * part;
                let _ = writeln!(
                    svg,
                    r#"<rect x="{x:.1}" y="{top:.1}" width="{length:.1}" height="{tall:.1}" fill="{}" opacity="{strength}" shape-rendering="crispEdges"/>"#,
                    hex(colour)
                );
            }
            let text: String = run.iter().map(Cell::symbol).collect();
            if bar.is_none() && !text.trim().is_empty() {
                let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                let _ = writeln!(
                    svg,
                    r#"<text x="{x:.1}" y="{:.1}" textLength="{length:.1}" xml:space="preserve" fill="{}"{}>{text}</text>"#,
                    y + 13.0,
                    hex(ink),
                    if is_bold { r#" font-weight="bold""# } else { "" }
                );
            }
            x += length;
        }
    }
    svg + "</svg>\n"
}
