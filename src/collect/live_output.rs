//! Chooses the marks that are shown while the job runs, and shows them.
//!
//! Drawing and printing have a thread of their own, so that a slow terminal never fills a ring.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::Sender;
use gpuleak_format::{Device, Layer, Mark, MarkKind};
use gpuleak_report::flame::Flamegraph;
use gpuleak_report::live_set::{LiveSet, MemoryFilter};
use gpuleak_report::mark_summary::{self, DeviceAtMark};
use gpuleak_report::text;
use gpuleak_trace::NamedPosition;

use super::journal::Journal;
use crate::output;
use crate::run_folder::RunFolder;

/// Up to this index every `fabric`, `resume` and `user` mark is shown, and after it the powers of two.
const ALL_UP_TO: u64 = 16;
/// In between, one is shown when this long has passed. It replaces the last such flamegraph.
const QUIET_SPELL: Duration = Duration::from_secs(30);
/// For the whole run, however many processes it has. Beyond it only quiet spells count.
const MOST_SUMMARIES: usize = 200;

enum Item {
    Line(String),
    MarkSummary { text: String, flamegraph: Flamegraph, stem: String, is_temporary: bool },
}

/// What has been shown of one process.
#[derive(Default)]
pub struct ShownSoFar {
    last: BTreeMap<(MarkKind, Device), DeviceAtMark>,
    has_fabric_marks: bool,
}

pub struct LiveOutput {
    items: Sender<Item>,
    printer: JoinHandle<()>,
    job: u32,
    said: BTreeSet<String>,
    shown_count: usize,
    last_shown: Instant,
    drawn_failures: Vec<(u32, u64)>,
}

impl LiveOutput {
    pub fn open(folder: RunFolder, job: u32) -> Self {
        let (items, queue) = crossbeam_channel::bounded(2 * MOST_SUMMARIES);
        let printer = thread::spawn(move || {
            let mut printer = Printer { folder, temporary: None };
            for item in queue.iter() {
                printer.print(item);
            }
        });
        Self {
            items,
            printer,
            job,
            said: BTreeSet::new(),
            shown_count: 0,
            last_shown: Instant::now(),
            drawn_failures: Vec::new(),
        }
    }

    pub fn say(&self, line: String) {
        let _ = self.items.try_send(Item::Line(line));
    }

    /// However many processes have it to say.
    pub fn say_once(&mut self, line: String) {
        if self.said.insert(line.clone()) {
            self.say(line);
        }
    }

    pub fn show_mark(&mut self, so_far: &mut ShownSoFar, journal: &Journal, mark: &Mark) {
        so_far.has_fabric_marks |= mark.kind == MarkKind::Fabric;
        let (scheduled, fills_quiet) = match mark.kind {
            MarkKind::Fabric | MarkKind::Resume | MarkKind::User => {
                (mark.index <= ALL_UP_TO || mark.index.is_power_of_two(), true)
            }
            MarkKind::Step => (!so_far.has_fabric_marks && mark.index.is_power_of_two(), false),
            MarkKind::Oom => (mark.index.is_power_of_two(), false),
            MarkKind::Load | MarkKind::Epoch | MarkKind::Loop | MarkKind::Exit => return,
        };
        let is_kept = scheduled && self.shown_count < MOST_SUMMARIES;
        let is_temporary = !is_kept && (scheduled || fills_quiet) && self.last_shown.elapsed() > QUIET_SPELL;
        if !(is_kept || is_temporary) || !journal.process.sees(Layer::Live) {
            return;
        }
        let process = &journal.process;
        let one_of_many = process.identity.pid != self.job || process.rank.is_some();
        for figures in mark
            .devices
            .iter()
            .filter(|figures| mark.request.is_none_or(|failed| failed.device == figures.device))
        {
            let at = NamedPosition { name: mark.to_string(), position: mark.position };
            let live_set =
                LiveSet::in_ledger(process, &journal.ledger, figures.device, at, None, MemoryFilter::All);
            let now = DeviceAtMark {
                mark: mark.to_string(),
                figures,
                sites: live_set.usage.sites(&process.stacks),
                below_first: live_set
                    .usage
                    .below_dominant_site(&process.stacks)
                    .map_or(Vec::new(), |(_, below)| below),
            };
            let key = (mark.kind, figures.device);
            let whose = one_of_many.then(|| text::process_name(process));
            let text = mark_summary::render(process, whose, mark, &now, so_far.last.get(&key));
            so_far.last.insert(key, now);
            let flamegraph = Flamegraph::of(&live_set);
            let stem = live_set.file_stem(one_of_many);
            let sent =
                self.items.try_send(Item::MarkSummary { text, flamegraph, stem, is_temporary }).is_ok();
            if sent && is_kept && mark.kind == MarkKind::Oom {
                self.drawn_failures.push((process.identity.pid, mark.index));
            }
            self.shown_count += 1;
            self.last_shown = Instant::now();
        }
    }

    /// Waits until all is printed, and returns the `oom` marks that were drawn.
    pub fn close(self) -> Vec<(u32, u64)> {
        drop(self.items);
        let _ = self.printer.join();
        self.drawn_failures
    }
}

struct Printer {
    folder: RunFolder,
    /// The flamegraph that the next one of a quiet spell replaces.
    temporary: Option<PathBuf>,
}

impl Printer {
    fn print(&mut self, item: Item) {
        match item {
            Item::Line(line) => output::say(line),
            Item::MarkSummary { text, flamegraph, stem, is_temporary } => {
                let drawn = self.draw(&flamegraph, &stem, is_temporary);
                let last_line =
                    drawn.map_or_else(|error| format!("{error:#}"), |path| path.display().to_string());
                output::show_unless_held(&format!("{text}  graph {}\n", text::inert(&last_line)));
            }
        }
    }

    fn draw(&mut self, flamegraph: &Flamegraph, stem: &str, is_temporary: bool) -> Result<PathBuf> {
        let path = self.folder.write(stem, "svg", &flamegraph.svg()?)?;
        if is_temporary && let Some(replaced) = self.temporary.replace(path.clone()) {
            let _ = fs::remove_file(replaced);
        }
        Ok(path)
    }
}
