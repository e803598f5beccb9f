//! Memory over a run or an iteration, stacked by role, as an SVG.

use std::fmt::Write;
use std::ops::Range;

use gpuleak_analysis::{Axis, Case, Levels, Role, Tick, Timeline};
use gpuleak_format::{Device, MarkKind};

use super::account::Account;
use super::colours::{self, hex};
use super::text::{self, grouped, size, xml};
use super::wording;

/// The HTML report's script finds the plot by the class of its frame.
const LEFT: f64 = 80.0;
const WIDTH: f64 = 900.0;
const RIGHT: f64 = LEFT + WIDTH;
const HEIGHT: f64 = 230.0;
const LINE: f64 = 18.0;
/// Of a character, roughly.
const CHARACTER: f64 = 6.6;
const LONGEST_CAPTION: usize = 135;
const CAPTION_GROUPS: usize = 2;
const UNSORTED: &str = "#7f9bb5";
const USED: &str = "#7b2d7b";
const QUIET: &str = "#666";
/// Closer marks get a tick and no name.
const ROOM_PER_NAME: f64 = 52.0;

pub struct Chart<'a> {
    pub case: Case<'a>,
    pub device: Device,
    pub timeline: &'a Timeline,
    /// The name of the iteration, if it shows only one.
    pub iteration: Option<String>,
    /// For a picture that stands alone.
    pub account: Option<&'a Account<'a>>,
}

struct Drawing<'a> {
    timeline: &'a Timeline,
    svg: String,
    /// Where the next line of the heading goes, and after that, where the plot begins.
    top: f64,
    top_bytes: f64,
}

/// A failed request, with what was live then.
struct FailedRequest {
    at: u64,
    live: u64,
    bytes: u64,
}

impl Chart<'_> {
    pub fn svg(&self) -> String {
        let highest = self.timeline.highest();
        let failed_request = self.last_failed_request();
        let wanted = failed_request.as_ref().map_or(0, |found| found.live.saturating_add(found.bytes));
        let most = [highest.live, highest.reserved, highest.used].into_iter().max().unwrap_or(0).max(1);
        let capacity = self.case.process.devices.get(&self.device).map(|info| info.total_bytes);
        let card = capacity.filter(|&card| card >= most && (most >= card / 2 || wanted >= card / 2));
        // An absurd request would flatten all else.
        let top_bytes = card.unwrap_or(most).max(wanted.min(card.unwrap_or(most).saturating_mul(2)));
        let mut drawing =
            Drawing { timeline: self.timeline, svg: String::new(), top: 20.0, top_bytes: top_bytes as f64 };
        drawing.heading(&self.title(capacity), &self.captions(), &highest);
        drawing.areas(&highest);
        drawing.axes();
        drawing.marks();
        if let Some(bytes) = card {
            drawing.card(bytes);
        }
        if let Some(failed_request) = &failed_request {
            drawing.failed_request(failed_request);
        }
        drawing.finish()
    }

    fn title(&self, capacity: Option<u64>) -> String {
        let process = self.case.process;
        let card = capacity.map_or(String::new(), |bytes| format!(", a card of {}", size(bytes)));
        let iteration = self.iteration.as_ref().map_or(String::new(), |name| format!(": {name}"));
        format!(
            "Memory of {} on {}{card}{iteration}",
            text::process_name(process),
            text::device_name(process, self.device)
        )
    }

    fn captions(&self) -> Vec<String> {
        let Some(account) = self.account else { return Vec::new() };
        let largest = account.largest.iter().take(CAPTION_GROUPS).map(|group| {
            format!("{} {}: {}: {}", size(group.bytes), group.role_text, group.description, group.tensors())
        });
        let to_come = account.to_come.clone();
        let origin = account.origin.map(Into::into);
        [account.headline.clone()]
            .into_iter()
            .chain(account.place.clone())
            .chain(largest)
            .chain(origin)
            .chain(to_come)
            .collect()
    }

    fn last_failed_request(&self) -> Option<FailedRequest> {
        let failures = self.case.marks.iter().rev().filter(|mark| mark.is_failure_on(self.device));
        let at = |mark: &gpuleak_format::Mark| self.timeline.axis.of(mark.position, mark.time_us);
        let mark = failures.into_iter().find(|mark| self.timeline.span.contains(&at(mark)))?;
        Some(FailedRequest {
            at: at(mark),
            live: mark.figures(self.device)?.live_bytes?,
            bytes: mark.request?.bytes,
        })
    }
}

impl Drawing<'_> {
    fn add(&mut self, element: std::fmt::Arguments) {
        let _ = writeln!(self.svg, "{element}");
    }

    fn x(&self, at: u64) -> f64 {
        LEFT + WIDTH * self.timeline.share_at(at)
    }

    fn y(&self, bytes: u64) -> f64 {
        self.top + HEIGHT * (1.0 - (bytes as f64 / self.top_bytes).min(1.0))
    }

    fn bottom(&self) -> f64 {
        self.top + HEIGHT
    }

    fn label(&mut self, x: f64, y: f64, anchor: &str, colour: &str, text: &str) {
        self.add(format_args!(
            r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" fill="{colour}">{}</text>"#,
            xml(text)
        ));
    }

    fn heading(&mut self, title: &str, captions: &[String], highest: &Levels) {
        self.add(format_args!(r#"<text id="title" x="{LEFT}" y="20" font-size="16">{}</text>"#, xml(title)));
        for (index, caption) in captions.iter().enumerate() {
            self.top += LINE;
            let indent = if index == 0 { 0.0 } else { 16.0 };
            self.label(LEFT + indent, self.top, "start", "#000", &text::shortened(caption, LONGEST_CAPTION));
        }
        self.top += 6.0;
        let up_to = |name: &str, bytes| match bytes {
            0 => format!("{name}: unknown"),
            _ => format!("{name}: up to {}", size(bytes)),
        };
        let has_unsorted =
            self.timeline.points.iter().any(|point| point.highest.live > point.highest.roles.total());
        let levels = [
            (has_unsorted.then(|| UNSORTED.into()), up_to("live", highest.live)),
            (Some(hex(colours::CACHED)), up_to("reserved", highest.reserved)),
            (Some(USED.into()), up_to("used", highest.used)),
        ];
        self.legend(levels.into_iter());
        let points = &self.timeline.points;
        let shown =
            Role::ALL.into_iter().filter(|&role| points.iter().any(|point| point.highest.roles[role] > 0));
        let roles = shown.map(|role| {
            (
                Some(hex(colours::of_role(role))),
                format!("{} {}", wording::role_name(role), size(highest.roles[role])),
            )
        });
        let roles = Vec::from_iter(roles);
        if !roles.is_empty() {
            self.legend([(None, "at the peak:".into())].into_iter().chain(roles));
        }
        self.top += LINE;
    }

    fn legend(&mut self, entries: impl Iterator<Item = (Option<String>, String)>) {
        let mut x = RIGHT;
        for (colour, text) in entries {
            let length = CHARACTER * text.chars().count() as f64 + 30.0;
            if x + length > RIGHT + 30.0 {
                x = LEFT;
                self.top += LINE;
            }
            let y = self.top - 10.0;
            if let Some(colour) = &colour {
                self.add(format_args!(
                    r#"<rect x="{x:.1}" y="{y}" width="12" height="12" fill="{colour}"/>"#
                ));
            }
            self.label(x + if colour.is_some() { 16.0 } else { 0.0 }, self.top, "start", "#000", &text);
            x += length - if colour.is_some() { 0.0 } else { 16.0 };
        }
    }

    /// From the plot's lower left corner to its right edge.
    fn outline(&self, level: impl Fn(&Levels) -> u64) -> String {
        let tenths = |y: f64| (y * 10.0).round() as i64;
        let points =
            self.timeline.points.iter().map(|point| (self.x(point.start), self.y(level(&point.highest))));
        let mut steps = Vec::from_iter(points);
        steps.dedup_by_key(|(_, y)| tenths(*y));
        let path = String::from_iter(steps.iter().map(|(x, y)| format!("H{x:.1}V{y:.1}")));
        format!("M{LEFT},{}{path}H{RIGHT}", self.bottom())
    }

    fn area(&mut self, name: &str, colour: &str, level: impl Fn(&Levels) -> u64) {
        let path = self.outline(level);
        let bottom = self.bottom();
        self.add(format_args!(r#"<path class="{name}" d="{path}V{bottom}Z" fill="{colour}"/>"#));
    }

    /// Each covers those below it, so the highest is painted first.
    fn areas(&mut self, highest: &Levels) {
        let points = &self.timeline.points;
        self.area("reserved", &hex(colours::CACHED), |levels| levels.reserved);
        if points.iter().any(|point| point.highest.live > point.highest.roles.total()) {
            self.area("unsorted", UNSORTED, |levels| levels.live);
        }
        for (index, role) in Role::ALL.into_iter().enumerate().rev() {
            if points.iter().any(|point| point.highest.roles[role] > 0) {
                self.area(role.key(), &hex(colours::of_role(role)), |levels| {
                    levels.roles.sum_of(&Role::ALL[..=index])
                });
            }
        }
        if highest.used > 0 {
            let path = self.outline(|levels| levels.used);
            self.add(format_args!(r#"<path d="{path}" fill="none" stroke="{USED}" stroke-width="1.2"/>"#));
        }
    }

    fn axes(&mut self) {
        let Timeline { axis, span: Range { start, end }, .. } = *self.timeline;
        let top = self.top;
        let name = if axis == Axis::Time { "time" } else { "events" };
        self.add(format_args!(
            r##"<rect class="plot" data-axis="{name}" data-start="{start}" data-end="{end}" x="{LEFT}" y="{top}" width="{WIDTH}" height="{HEIGHT}" fill="none" stroke="#bbb"/>"##
        ));
        for share in [0.0, 0.25, 0.5, 0.75, 1.0] {
            let bytes = (self.top_bytes * share) as u64;
            self.label(LEFT - 6.0, self.y(bytes) + 4.0, "end", QUIET, &size(bytes));
            let at = start as f64 + (end - start) as f64 * share;
            let seconds = (end - start) as f64 / 1e6;
            let text = match axis {
                Axis::Events if share == 1.0 => format!("{} events", grouped(at as u64)),
                Axis::Events => grouped(at as u64),
                Axis::Time if seconds < 2.0 => format!("{:.3} s", at / 1e6),
                Axis::Time if seconds < 240.0 => format!("{:.1} s", at / 1e6),
                Axis::Time => format!("{:.1} min", at / 60e6),
            };
            let anchor = if share < 1.0 { "middle" } else { "end" };
            self.label(LEFT + WIDTH * share, self.bottom() + 58.0, anchor, QUIET, &text);
        }
    }

    fn marks(&mut self) {
        let bottom = self.bottom();
        let timeline = self.timeline;
        let (counted, mut others): (Vec<&Tick>, Vec<&Tick>) =
            timeline.ticks.iter().partition(|tick| Some(tick.kind) == timeline.counted);
        let unit = if timeline.counted == Some(MarkKind::Step) { "step" } else { "iteration" };
        if !counted.is_empty() {
            self.label(LEFT - 6.0, bottom + 20.0, "end", "#000", &format!("end of {unit}"));
        }
        let mut free_from = LEFT;
        let ticks =
            String::from_iter(counted.iter().map(|tick| format!("M{:.1},{bottom}v4", self.x(tick.at))));
        self.add(format_args!(r#"<path d="{ticks}" stroke="{QUIET}"/>"#));
        for tick in counted {
            let x = self.x(tick.at);
            let number = grouped(tick.index);
            let half = CHARACTER * number.len() as f64 / 2.0;
            if x - half >= free_from {
                self.add(format_args!(r##"<path d="M{x:.1},{bottom}v8" stroke="#000"/>"##));
                self.label(x, bottom + 20.0, "middle", "#000", &number);
                free_from = x + half + 16.0;
            }
        }
        others.retain(|tick| !tick.kind.is_frequent());
        others.sort_by_key(|tick| tick.kind != MarkKind::Oom);
        let mut named: Vec<f64> = Vec::new();
        for tick in others {
            let x = self.x(tick.at);
            let colour = if tick.kind == MarkKind::Oom { hex(colours::ALARM) } else { QUIET.into() };
            self.add(format_args!(r#"<path d="M{x:.1},{}v5" stroke="{colour}"/>"#, bottom + 24.0));
            if named.iter().all(|other| (other - x).abs() > ROOM_PER_NAME) {
                named.push(x);
                self.label(x, bottom + 41.0, "middle", &colour, tick.kind.name());
            }
        }
    }

    fn card(&mut self, bytes: u64) {
        let y = self.y(bytes);
        let colour = hex(colours::ALARM);
        self.add(format_args!(
            r#"<path d="M{LEFT},{y:.1}H{RIGHT}" stroke="{colour}" stroke-dasharray="5 3"/>"#
        ));
        self.label(LEFT + 4.0, y - 4.0, "start", &colour, "the card is full");
    }

    fn failed_request(&mut self, failed_request: &FailedRequest) {
        let x = self.x(failed_request.at);
        let from = self.y(failed_request.live);
        let to = self.y(failed_request.live.saturating_add(failed_request.bytes)).min(from - 3.0);
        let colour = hex(colours::ALARM);
        self.add(format_args!(
            r#"<path class="request" d="M{x:.1},{from:.1}V{to:.1}" stroke="{colour}" stroke-width="8"/>"#
        ));
        let (x, anchor) = if x > LEFT + WIDTH / 3.0 { (x - 8.0, "end") } else { (x + 8.0, "start") };
        let y = if from - to > 20.0 { to + 14.0 } else { to - 4.0 };
        self.label(x, y, anchor, &colour, &format!("no room for {}", size(failed_request.bytes)));
    }

    fn finish(self) -> String {
        let height = self.bottom() + 66.0;
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1000 {height}" width="1000" height="{height}" font-family="sans-serif" font-size="12" role="img">
<rect width="1000" height="{height}" fill="white"/>
{}</svg>
"#,
            self.svg
        )
    }
}
