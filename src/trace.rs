//! Traces on disk, opened for reading.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gpuleak_analysis::{Case, Ledger, Process, Records, Survey};
use gpuleak_format::file::{EXTENSION, Reader};
use gpuleak_format::{Block, Device, Event, Mark, MarkKind, Note, Position, Snapshot};

/// One process's trace.
pub struct Trace {
    pub path: PathBuf,
    pub process: Process,
    /// The process's own, or 0 if it is the only one.
    pub rank: Option<u32>,
    /// Those that were stored, which `loop` marks are not.
    pub marks: Vec<Mark>,
    /// The ledger after the last event.
    pub last: Ledger,
    /// Why the trace stops before its process did.
    pub shortfall: Option<String>,
    reader: RefCell<Reader<BufReader<File>>>,
    survey: OnceCell<Survey>,
}

impl Trace {
    /// Opens files, and all traces in folders, in order of rank and then of start.
    pub fn open_all(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let (mut traces, mut seen) = (Vec::new(), BTreeSet::new());
        for path in paths {
            let files = if path.is_dir() { files_in(path)? } else { vec![path.clone()] };
            ensure!(!files.is_empty(), "{}: the folder holds no gpuleak trace", path.display());
            for file in files.iter().filter(|file| seen.insert(file.canonicalize().unwrap_or(file.into()))) {
                traces.push(Self::open(file).with_context(|| file.display().to_string())?);
            }
        }
        traces.sort_by_key(|Self { process, .. }| {
            (process.rank.is_none(), process.rank, process.identity.started_unix_ms, process.identity.pid)
        });
        if let [only] = &mut traces[..] {
            only.rank.get_or_insert(0);
        }
        Ok(traces)
    }

    fn open(path: &Path) -> Result<Self> {
        let (reader, notes) = Reader::open(BufReader::new(File::open(path)?))?;
        let (mut process, mut marks) = (Process::default(), Vec::new());
        for note in notes {
            match note {
                Note::Mark(mark) => marks.push(mark),
                note => ensure!(process.learn(note), "the trace is damaged: a stack refers to nothing"),
            }
        }
        let unfinished =
            "the trace has no end: it is still being written, or gpuleak was killed or ran out of disk";
        let shortfall = reader.damage().map(|damage| format!("{damage}, and is read up to there"));
        let shortfall = shortfall.or(process.ending.is_none().then(|| unfinished.into()));
        let end = reader.end();
        let mut trace = Self {
            path: path.into(),
            rank: process.rank,
            process,
            marks,
            last: Ledger::default(),
            shortfall,
            reader: reader.into(),
            survey: OnceCell::new(),
        };
        trace.last = trace.ledger_at(end)?;
        Ok(trace)
    }

    /// The first call replays the whole trace.
    pub fn case(&self) -> Result<Case<'_>> {
        let (process, marks) = (&self.process, &self.marks[..]);
        let survey = match self.survey.get() {
            Some(survey) => survey,
            None => {
                let mut reader = self.reader.borrow_mut();
                let records =
                    Records { process, marks, scans: reader.scans()?, snapshots: reader.snapshots()? };
                let survey = Survey::take(records, |visit| reader.replay(0, self.last.position(), visit))?;
                self.survey.get_or_init(|| survey)
            }
        };
        Ok(Case { process, marks, survey })
    }

    /// With the `loop` marks, in order.
    pub fn all_marks(&self) -> Result<Vec<&Mark>> {
        let (loops, stored) = (&self.case()?.survey.loop_marks, &self.marks);
        let mut marks: Vec<_> = stored.iter().chain(loops).collect();
        marks.sort_by_key(|mark| (mark.position, mark.kind == MarkKind::Exit));
        Ok(marks)
    }

    pub fn ledger_at(&self, position: Position) -> Result<Ledger> {
        let mut reader = self.reader.borrow_mut();
        let mut ledger = Ledger::from(reader.keyframe_before(position)?);
        reader.replay(ledger.position(), position, |event| _ = ledger.apply(event))?;
        Ok(ledger)
    }

    /// Visits the events in a span, each with the ledger after it and the block that it frees.
    pub fn follow(
        &self,
        from: Position,
        to: Position,
        mut visit: impl FnMut(&Ledger, &Event, Option<Block>),
    ) -> Result<()> {
        let mut reader = self.reader.borrow_mut();
        let mut ledger = Ledger::from(reader.keyframe_before(from)?);
        Ok(reader.replay(ledger.position(), to, |event| {
            let freed = ledger.apply(event);
            if ledger.position() > from {
                visit(&ledger, event, freed);
            }
        })?)
    }

    /// The allocator's segments, if they were recorded for this mark and no event came in between.
    pub fn snapshot_at(&self, mark: &Mark) -> Result<Option<Snapshot>> {
        let from = self.marks.partition_point(|other| other.time_us < mark.time_us);
        let Some(found) = self.marks[from..].iter().position(|other| other == mark) else { return Ok(None) };
        Ok(self.reader.borrow_mut().snapshot_of(mark, from + found)?)
    }

    pub fn marks_of(&self, kind: MarkKind) -> impl DoubleEndedIterator<Item = &Mark> {
        self.marks.iter().filter(move |mark| mark.kind == kind)
    }

    /// The devices that the process used.
    pub fn devices(&self) -> BTreeSet<Device> {
        let marked = self.marks.iter().flat_map(|mark| &mark.devices).map(|figures| figures.device);
        self.last.devices().map(|(device, _)| device).chain(marked).collect()
    }
}

pub fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).with_context(|| folder.display().to_string())?;
    let paths = entries.flatten().map(|entry| entry.path());
    Ok(paths.filter(|path| is_named_as_trace(path) && path.is_file()).collect())
}

pub fn is_named_as_trace(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == EXTENSION)
}
