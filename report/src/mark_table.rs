//! The table of marks in the text and the Markdown.

use gpuleak_format::{Device, Figures, Mark, MarkKind};

use super::model::{DeviceReport, MarkList, ProcessReport};
use super::text::{self, size_or_unknown};

pub const HEADS: [&str; 5] = ["mark", "live", "peak", "reserved", "driver"];
const ROWS_AT_EACH_END: usize = 6;

pub type Row = [String; 5];

/// Each row's peak is that since the mark above it. That can take a replay, so the rows are made once.
pub fn rows<'a>(process: &ProcessReport, device: &'a DeviceReport) -> &'a [Row] {
    device.mark_rows.get_or_init(|| make_rows(process, device.device))
}

fn make_rows(process: &ProcessReport, device: Device) -> Vec<Row> {
    let mut shown = chosen_marks(&process.marks, device);
    let is_cut = shown.len() > 2 * ROWS_AT_EACH_END + 1;
    if is_cut {
        shown.drain(ROWS_AT_EACH_END..shown.len() - ROWS_AT_EACH_END);
    }
    let mut rows = Vec::new();
    let mut from = 0;
    for (mark, figures) in shown {
        // Damage that only this replay meets costs the figure, not the report.
        let peak =
            figures.live_bytes.and_then(|_| process.source.peak_between(device, from, mark.position).ok()?);
        let [live, peak, reserved, driver] =
            [figures.live_bytes, peak, figures.reserved_bytes, figures.driver_bytes].map(size_or_unknown);
        rows.push([text::mark_name(mark), live, peak, reserved, driver]);
        from = mark.position;
    }
    if is_cut {
        rows.insert(ROWS_AT_EACH_END, ["...", "", "", "", ""].map(Into::into));
    }
    rows
}

/// The marks that say most: few steps and `loop` marks, and none of those where there are longer iterations.
fn chosen_marks<'a>(marks: &MarkList<'a>, device: Device) -> Vec<(&'a Mark, Figures)> {
    let last_of = |kind| marks.listed.iter().rfind(|mark| mark.kind == kind).map_or(0, |mark| mark.index);
    let has_iterations = last_of(MarkKind::Fabric).max(last_of(MarkKind::Epoch)) > 1;
    let steps = last_of(MarkKind::Step);
    let fine_kind = if steps == 0 || (1..steps).contains(&last_of(MarkKind::Loop)) {
        MarkKind::Loop
    } else {
        MarkKind::Step
    };
    let last_fine = last_of(fine_kind);
    let is_chosen = |mark: &Mark| match mark.kind {
        kind if kind.is_frequent() => {
            !has_iterations && kind == fine_kind && (mark.index.is_power_of_two() || mark.index == last_fine)
        }
        kind => kind != MarkKind::Load,
    };
    let with_figures = |mark: &'a Mark| {
        let figures = marks.figures(mark, device);
        figures.live_bytes.or(figures.driver_bytes).map(|_| (mark, figures))
    };
    marks.listed.iter().copied().filter(|mark| is_chosen(mark)).filter_map(with_figures).collect()
}
