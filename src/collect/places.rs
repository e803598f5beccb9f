//! Works out whose code a frame is, while the job's files are at hand, so that a reader needs none of them.

use std::fs;
use std::path::{Path, PathBuf};

use gpuleak_analysis::Process;
use gpuleak_format::{Frame, Native, Origin};
use gpuleak_libraries::ownership::{Job, Ownership};
use rustc_hash::FxHashMap;

use super::native_places;
use super::outline::Outline;

const LARGEST_SOURCE_FILE: u64 = 4 << 20;
const LONGEST_SOURCE_LINE: usize = 200;

#[derive(Default)]
pub struct Places {
    /// Where the job's `/` is, if it is not gpuleak's.
    pub root: Option<PathBuf>,
    /// By path, the name and the text of each of a notebook's cells.
    pub cells: FxHashMap<String, (String, String)>,
    /// The packages that the user has called their own.
    own: Vec<String>,
    /// Made for the first frame, when the process has said what it runs.
    ownership: Option<Ownership>,
    /// The file that was read last.
    source: Source,
}

#[derive(Default)]
struct Source {
    path: String,
    text: String,
    outline: Outline,
}

impl Source {
    fn new(path: &str, text: &str, outline_of: fn(&str) -> Outline) -> Self {
        let text = text.trim_start_matches('\u{feff}');
        Self { path: path.into(), text: text.into(), outline: outline_of(text) }
    }

    fn line(&self, number: u32) -> Option<String> {
        let text = self.text.lines().nth((number as usize).checked_sub(1)?)?;
        Some(text.trim().chars().take(LONGEST_SOURCE_LINE).collect())
    }
}

impl Places {
    pub fn new(own: &[String]) -> Self {
        Self { own: own.into(), ..Self::default() }
    }

    /// What was worked out from the process's command and root no longer holds.
    pub fn forget_ownership(&mut self) {
        self.ownership = None;
    }

    pub fn describe(&mut self, path: &str, line: Option<u32>, function: &str, process: &Process) -> Frame {
        let (origin, file) = match self.cells.get(path) {
            Some((name, text)) => {
                self.source = Source::new(path, text, Outline::of_python);
                (Origin::User, name.clone())
            }
            None => self.classify(path, process),
        };
        let frame = Frame::new(path.into(), file, line, function.into(), origin);
        self.with_source(frame, process)
    }

    pub fn describe_native(
        &mut self,
        library_path: &str,
        native: Native,
        place: Option<(String, u32)>,
        function: String,
        process: &Process,
    ) -> Frame {
        let source = place.as_ref().map(|(source, _)| source.as_str());
        let installed = self.classify(library_path, process).0;
        let file = match source {
            Some(source) => native_places::short_source(source)
                .map_or_else(|| self.classify(source, process).1, Into::into),
            None => native.library.clone(),
        };
        let frame = Frame {
            path: source.unwrap_or(library_path).into(),
            file,
            line: place.as_ref().map(|(_, line)| *line),
            function,
            origin: native_places::origin(&native.library, installed, library_path, source),
            source: None,
            loop_line: None,
            branch_line: None,
            statement_line: None,
            class: None,
            native: Some(native),
        };
        self.with_source(frame, process)
    }

    fn classify(&mut self, path: &str, process: &Process) -> (Origin, String) {
        let ownership = self.ownership.get_or_insert_with(|| {
            Ownership::new(Job {
                own: self.own.clone(),
                command: process.identity.command.clone(),
                folder: process.identity.folder.clone(),
                pid: process.pid(),
                root: self.root.clone(),
            })
        });
        gpuleak_trace::classify(path, process, ownership)
    }

    fn with_source(&mut self, mut frame: Frame, process: &Process) -> Frame {
        let Some(line) = frame.line.filter(|_| frame.origin == Origin::User) else { return frame };
        if self.source.path != frame.path {
            let outline_of = if frame.native.is_some() { Outline::of_native } else { Outline::of_python };
            self.source = Source::new(&frame.path, &self.read(&frame.path, process), outline_of);
        }
        frame.source = self.source.line(line);
        if frame.source.is_some() {
            frame.loop_line = self.source.outline.loop_around(line);
            frame.branch_line = self.source.outline.branch_before(line);
            frame.statement_line = self.source.outline.statement_start(line).filter(|&start| start < line);
        }
        frame
    }

    fn read(&self, path: &str, process: &Process) -> String {
        let mut file = Path::new(&process.identity.folder).join(path);
        if let Some(root) = &self.root {
            file = root.join(file.strip_prefix("/").unwrap_or(&file));
        }
        let plain =
            fs::metadata(&file).is_ok_and(|found| found.is_file() && found.len() <= LARGEST_SOURCE_FILE);
        let bytes = plain.then(|| fs::read(file).ok()).flatten().unwrap_or_default();
        String::from_utf8_lossy(&bytes).into()
    }
}
