//! A stack as the rows of a flamegraph.

use gpuleak_analysis::site_key;
use gpuleak_format::{Frame, Origin};

use crate::text;

const DEEPEST: usize = 80;

pub type Key<'a> = Option<(&'a str, &'a str, Option<u32>)>;

pub struct Row<'a> {
    pub label: String,
    pub origin: Origin,
    /// The same in another run.
    pub key: Key<'a>,
}

fn is_wrapper(frame: &Frame) -> bool {
    frame.origin != Origin::User && gpuleak_libraries::is_wrapper(&frame.function)
}

/// "GPT2MLP.forward (modeling_gpt2.py:12)".
fn label(frame: &Frame, file: &str) -> String {
    match frame.class {
        Some(_) => text::fit_for_folding(&format!(
            "{} ({})",
            text::qualified(frame),
            text::file_and_line(file, frame.line)
        )),
        None => text::frame_label(frame, file),
    }
}

/// Without wrappers, and with one row for a function that calls itself.
pub fn rows<'a>(frames: &[&'a Frame]) -> Vec<Row<'a>> {
    let remark = |label: &str| Row { label: label.into(), origin: Origin::Remark, key: None };
    let Some(innermost) = frames.last() else { return vec![remark(text::NO_STACK)] };
    let mut kept: Vec<_> = frames.iter().filter(|frame| !is_wrapper(frame)).collect();
    if kept.is_empty() {
        kept.push(innermost);
    }
    kept.dedup();
    let row = |frame: &&&'a Frame| {
        // A class says which package's file it is.
        let parts = if frame.origin == Origin::User || frame.class.is_some() { 1 } else { 2 };
        let start = frame.file.rmatch_indices('/').nth(parts - 1).map_or(0, |(slash, _)| slash + 1);
        Row { label: label(frame, &frame.file[start..]), origin: frame.origin, key: Some(site_key(frame)) }
    };
    let mut rows: Vec<_> = kept.iter().map(row).collect();
    if rows.len() > DEEPEST {
        rows.splice(DEEPEST / 2..rows.len() - DEEPEST / 2, [remark("(frames left out)")]);
    }
    rows
}

/// Of each run of library frames, only the one that the user's code called stays, and perhaps the innermost that is
/// not PyTorch's.
pub fn folded(mut rows: Vec<Row>, keeps_library_site: bool) -> Vec<Row> {
    let Some(site) = rows.iter().rposition(|row| row.origin == Origin::User) else { return rows };
    let inner = rows.iter().rposition(|row| row.origin == Origin::Library);
    let inner = inner.filter(|&inner| keeps_library_site && inner > site + 1).map(|inner| rows.remove(inner));
    rows.dedup_by(|next, kept| next.origin != Origin::User && kept.origin != Origin::User);
    rows.extend(inner);
    rows
}
