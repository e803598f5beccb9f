//! The view's state.

use std::cmp::Reverse;

use ratatui::layout::Rect;

use crate::model::{Finding, Flame, LayersRow, Picture, Request, Run, Site, Update};

/// What gpuleak can do to the job.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Control {
    /// It only reads a trace.
    #[default]
    None,
    Attached,
    Launched,
}

/// How the view was left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    LetItGoOn,
    StopJob,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Page {
    #[default]
    Overview,
    Sites,
    Flame,
    Segments,
    Processes,
    Output,
    Roles,
}

pub const PAGES: [(Page, &str); 7] = [
    (Page::Overview, "Overview"),
    (Page::Sites, "Sites"),
    (Page::Flame, "Flamegraph"),
    (Page::Segments, "Segments"),
    (Page::Processes, "Processes"),
    (Page::Output, "Output"),
    (Page::Roles, "Roles"),
];

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Order {
    #[default]
    Bytes,
    Growth,
    Blocks,
    Age,
    Place,
}

#[derive(Default)]
pub enum Mode {
    #[default]
    Browsing,
    Searching,
    /// With what has been typed of a mark's name.
    GoingTo(String),
    /// Keys go to the job.
    Typing,
    Quitting,
    Help,
    Finding(Box<Finding>),
    Site(Box<Site>),
}

/// What a click on a part of the screen means.
#[derive(Clone)]
pub enum ClickTarget {
    Tab(Page),
    Row(usize),
    Heading(Order),
    Chart,
    Frame(Vec<String>),
}

#[derive(Default)]
pub struct App {
    pub has_colour: bool,
    pub(crate) control: Control,
    pub(crate) run: Run,
    pub(crate) picture: Option<Box<Picture>>,
    pub(crate) output: Vec<String>,
    pub(crate) message: Option<String>,
    pub(crate) page: Page,
    pub(crate) mode: Mode,
    /// By page. That of the output counts from its end.
    pub(crate) rows: [usize; PAGES.len()],
    /// Of a finding, a site or the help.
    pub(crate) scroll: usize,
    pub(crate) order: Order,
    pub(crate) search: String,
    pub(crate) is_unfolded: bool,
    pub(crate) shows_capacity: bool,
    /// The labels down to the chosen frame, and how many of them are zoomed past.
    pub(crate) frame: Vec<String>,
    pub(crate) zoom: usize,
    /// The labels of the rows of repeated layers that show each layer.
    pub(crate) opened_layers: Vec<String>,
    pub(crate) area: Rect,
    pub(crate) click_targets: Vec<(Rect, ClickTarget)>,
    pub(crate) requests: Vec<Request>,
}

impl App {
    pub fn new(control: Control) -> Self {
        Self {
            control,
            has_colour: true,
            run: Run { is_running: control != Control::None, ..Run::default() },
            ..Self::default()
        }
    }

    pub fn update(&mut self, update: Update) {
        match update {
            Update::Run(run) => self.run = run,
            Update::Picture(picture) => {
                // The choice stays with its site when the order changes.
                let row = self.rows[Page::Sites as usize];
                let chosen = self.sites().get(row).filter(|_| row > 0).map(|site| site.place.clone());
                self.picture = Some(picture);
                let moved = chosen.and_then(|place| self.sites().iter().position(|site| site.place == place));
                self.rows[Page::Sites as usize] = moved.unwrap_or(row);
                self.frame.truncate(self.frames().len().saturating_sub(1));
                self.zoom = self.zoom.min(self.frame.len());
            }
            Update::Output(lines) => self.output = lines,
            Update::Message(text) => self.message = Some(text),
        }
    }

    pub fn resize(&mut self, (columns, rows): (u16, u16)) {
        self.requests.push(Request::Resize(columns, rows.saturating_sub(3)));
    }

    pub fn take_requests(&mut self) -> Vec<Request> {
        std::mem::take(&mut self.requests)
    }

    pub(crate) fn matches(&self, text: &str) -> bool {
        self.search.is_empty() || text.to_lowercase().contains(&self.search.to_lowercase())
    }

    /// Those that the search finds, in the chosen order.
    pub(crate) fn sites(&self) -> Vec<&Site> {
        let is_found = |site: &&Site| {
            let texts = site.source.iter().chain(&site.holder).chain([&site.place]);
            texts.chain(site.stack.iter().map(|line| &line.place)).any(|text| self.matches(text))
        };
        let mut sites: Vec<_> =
            self.picture.iter().flat_map(|picture| &picture.sites).filter(is_found).collect();
        match self.order {
            // The parts of the largest site stay below it.
            Order::Bytes if sites.iter().any(|site| site.is_part_of_first) => {}
            Order::Bytes => sites.sort_by_key(|site| {
                Reverse(i128::from(site.bytes) - i128::from(site.bytes_before.unwrap_or(0)))
            }),
            Order::Growth => sites.sort_by_key(|site| Reverse(site.growth)),
            Order::Blocks => sites.sort_by_key(|site| Reverse(site.blocks)),
            Order::Age => sites.sort_by_key(|site| Reverse(site.age_us)),
            Order::Place => sites.sort_by_key(|site| &site.place),
        }
        sites
    }

    /// From the root to the chosen frame, as far as those are still there.
    pub(crate) fn frames(&self) -> Vec<&Flame> {
        let mut labels = self.frame.iter();
        let root = self.picture.as_ref().map(|picture| &picture.flame);
        std::iter::successors(root, |frame| {
            labels.next().and_then(|label| frame.callees.iter().find(|callee| callee.label == *label))
        })
        .collect()
    }

    /// Each with whether it is one layer of an opened row.
    pub(crate) fn module_rows(&self) -> Vec<(&LayersRow, bool)> {
        let mut rows = Vec::new();
        for row in self.picture.iter().flat_map(|picture| &picture.modules) {
            rows.push((row, false));
            if self.opened_layers.contains(&row.label) {
                rows.extend(row.layers.iter().map(|layer| (layer, true)));
            }
        }
        rows
    }

    pub(crate) fn row_count(&self) -> usize {
        match self.page {
            Page::Overview => self.run.findings.len() + self.sites().len(),
            Page::Sites => self.sites().len(),
            Page::Flame => 0,
            Page::Segments => self.picture.as_ref().map_or(0, |picture| picture.segments.len()),
            Page::Processes => self.run.targets.len(),
            Page::Output => self.output.len(),
            Page::Roles => self.module_rows().len(),
        }
    }

    pub(crate) fn row(&self) -> usize {
        self.rows[self.page as usize].min(self.row_count().saturating_sub(1))
    }
}
