//! A live set as an SVG that can be read as a plain picture: sizes are in the labels, and callers on top.

use std::cmp::Ordering;

use anyhow::Result;
use gpuleak_analysis::{Case, Ledger};
use gpuleak_format::Origin;
use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap, StrokeColor};
use inferno::flamegraph::{self, Direction, Options, TextTruncateDirection};

use super::{Flame, Grouping};
use crate::colours;
use crate::live_set::LiveSet;
use crate::text;

const WIDTH: usize = 1000;
const LINE_CHARACTERS: usize = 132;

const USER: Color = Color { r: 255, g: 173, b: 77 };
const FRAMEWORK: Color = Color { r: 205, g: 222, b: 240 };
const OTHER: Color = Color { r: 226, g: 226, b: 226 };
const BACKGROUND: Color = Color { r: 255, g: 255, b: 255 };

/// Owns all that it needs, so that another thread can draw it.
pub struct Flamegraph {
    title: String,
    subtitle: String,
    root: Flame,
}

impl Flamegraph {
    pub fn of(live_set: &LiveSet) -> Self {
        let root = Flame::of(live_set, false, usize::MAX);
        Self { title: live_set.heading(), subtitle: subtitle(live_set, "orange: your code"), root }
    }

    /// `ledger` is the one that `live_set` was taken from.
    pub fn grouped(grouping: Grouping, case: &Case, ledger: &Ledger, live_set: &LiveSet) -> Self {
        let by = if grouping == Grouping::Module { "module" } else { "holder" };
        let legend = if case.infers_roles() { "coloured by inferred role" } else { "coloured by role" };
        let root = Flame::grouped(grouping, case, ledger, live_set);
        Self { title: format!("{}, by {by}", live_set.heading()), subtitle: subtitle(live_set, legend), root }
    }

    /// The bad run's live set, coloured by how it differs from the good run's.
    pub fn against(bad: &LiveSet, good: &LiveSet, good_name: &str) -> Self {
        let title = format!(
            "{}, {} compared with {good_name}",
            bad.heading(),
            text::change(good.usage.bytes(), bad.usage.bytes())
        );
        Self { title, subtitle: subtitle(bad, "red: more, blue: less"), root: Flame::compared(bad, good) }
    }

    pub fn svg(&self) -> Result<Vec<u8>> {
        if self.root.bytes == 0 {
            return Ok(self.empty_svg().into());
        }
        let mut lines = Vec::new();
        let mut palette = PaletteMap::default();
        palette.insert("", BACKGROUND);
        fold(&self.root, "", self.root.bytes, &mut lines, &mut palette);

        let mut options = Options::default();
        options.title = self.title.clone();
        options.subtitle = Some(self.subtitle.clone());
        options.count_name = "bytes".into();
        options.name_type = String::new();
        options.direction = Direction::Inverted;
        options.text_truncate_direction = TextTruncateDirection::Right;
        options.image_width = Some(WIDTH);
        options.frame_height = 18;
        options.font_width = 0.62;
        options.min_width = 0.2;
        options.stroke_color = StrokeColor::Color(BACKGROUND);
        options.bgcolors = Some(BackgroundColor::Flat(BACKGROUND));
        options.palette_map = Some(&mut palette);
        // A chart keeps the lines' order, reversed, where a graph would sort them by name.
        options.flame_chart = true;
        let mut svg = Vec::new();
        flamegraph::from_lines(&mut options, lines.iter().rev().map(String::as_str), &mut svg)?;
        Ok(svg)
    }

    /// inferno takes having nothing to draw for an error.
    fn empty_svg(&self) -> String {
        let title = text::xml(&self.title);
        let subtitle = text::xml(&self.subtitle);
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="70" font-family="monospace" text-anchor="middle">
<rect width="100%" height="100%" fill="white"/>
<text id="title" x="50%" y="24" font-size="17">{title}</text>
<text id="subtitle" x="50%" y="48" font-size="12">{subtitle}</text>
</svg>
"#
        )
    }
}

fn color(frame: &Flame) -> Color {
    if let Some([r, g, b]) = frame.role.map(colours::of_role) {
        return Color { r, g, b };
    }
    match (frame.bytes_before, frame.origin) {
        (Some(before), _) => shade(before, frame.bytes),
        (None, Origin::User) => USER,
        (None, Origin::Framework) => FRAMEWORK,
        (None, _) => OTHER,
    }
}

fn shade(before: u64, now: u64) -> Color {
    let pale = (225.0 - 115.0 * now.abs_diff(before) as f64 / now.max(before).max(1) as f64) as u8;
    match now.cmp(&before) {
        Ordering::Greater => Color { r: 255, g: pale, b: pale },
        Ordering::Less => Color { r: pale, g: pale.saturating_add(30), b: 255 },
        Ordering::Equal => OTHER,
    }
}

fn subtitle(live_set: &LiveSet, legend: &str) -> String {
    let process = live_set.process;
    let card =
        process.devices.get(&live_set.device).map(|info| text::shortened(&text::inert(&info.name), 32));
    let losses =
        (process.lost_events > 0).then(|| format!("{} lost", text::count(process.lost_events, "event")));
    let run = (!process.is_imported)
        .then(|| format!("run {}", text::shortened(&text::inert(&process.identity.run), 24)));
    let parts = [run, Some(text::process_name(process)), card, losses, Some(legend.into())];
    let rest = parts.into_iter().flatten().collect::<Vec<_>>().join(" | ");
    let room = LINE_CHARACTERS.saturating_sub(rest.chars().count() + 3).max(20);
    format!("{} | {rest}", text::shortened(&text::command(&process.identity.command), room))
}

/// Writes the lines below `node`, with the largest callee first.
fn fold(node: &Flame, path: &str, total: u64, lines: &mut Vec<String>, palette: &mut PaletteMap) {
    let mut own = node.bytes;
    for callee in &node.callees {
        let room = (LINE_CHARACTERS as f64 * callee.bytes as f64 / total as f64) as usize;
        let label = fitted(callee, room, callee.bytes == node.bytes);
        palette.insert(&label, color(callee));
        fold(callee, &if path.is_empty() { label } else { format!("{path};{label}") }, total, lines, palette);
        own = own.saturating_sub(callee.bytes);
    }
    if own > 0 {
        lines.push(format!("{path} {own}"));
    }
}

/// The label that says most in `room` characters. A size that only repeats a library caller's is left out.
fn fitted(node: &Flame, room: usize, same_size_as_caller: bool) -> String {
    let label = node.label.as_str();
    if let Some(before) = node.bytes_before {
        return format!("{} {label}", text::change(before, node.bytes));
    }
    let sized = format!("{} {label}", text::size(node.bytes));
    let is_users = node.is_users();
    if sized.len() < room && (is_users || !same_size_as_caller) {
        return sized;
    }
    // A method's name with its class says more than the start of a file's name does.
    let method =
        label.split_once(" (").map(|(function, _)| function).filter(|function| function.contains('.'));
    if let Some(method) = method.filter(|_| !is_users && node.role.is_none() && label.len() >= room) {
        return method.into();
    }
    // Cut short, the label would lose its line, so that moves to the front.
    let parts =
        label.split_once(" (").and_then(|(function, place)| Some((function, place.rsplit_once(':')?)));
    match parts.filter(|_| is_users && label.len() >= room) {
        Some((function, (file, line))) => format!("{function}:{} ({file})", line.trim_end_matches(')')),
        None => label.into(),
    }
}
