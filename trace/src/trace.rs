//! Traces on disk, opened for reading.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufReader, BufWriter};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use gpuleak_analysis::{Case, Ledger, Process, Records, Survey, TimelineRecorder};
use gpuleak_format::file::{Cut, Reader};
use gpuleak_format::{
    Block, Device, Event, Identity, Mark, MarkKind, Note, Position, Reading, Snapshot, Stretch,
};

use crate::import;

const UNFINISHED: &str =
    "the trace has no end: it is still being written, or gpuleak was killed or ran out of disk";

/// One process's trace.
pub struct Trace {
    pub path: PathBuf,
    pub process: Process,
    /// The process's own, or 0 if it is the only one.
    pub rank: Option<u32>,
    /// For a snapshot. It is the same for equal ones.
    pub fingerprint: Option<u64>,
    /// Those that were stored, which `loop` marks are not.
    pub marks: Vec<Mark>,
    /// Those whose events have not been written yet.
    early_marks: Vec<Mark>,
    pub readings: Vec<Reading>,
    /// The ledger after the last event.
    pub last: Ledger,
    /// Why the trace stops before its process did.
    pub shortfall: Option<String>,
    pub(crate) reader: RefCell<Reader<BufReader<File>>>,
    survey: OnceCell<Survey>,
    pub(crate) whole_timeline: RefCell<Option<TimelineRecorder>>,
}

impl Trace {
    /// An error does not name the file.
    pub fn open(path: &Path) -> Result<Self> {
        let opened = import::as_trace(path)?;
        let reader = Reader::open(BufReader::new(opened.trace))?;
        let mut trace = Self {
            path: path.into(),
            rank: None,
            fingerprint: opened.fingerprint,
            process: Process::default(),
            marks: Vec::new(),
            early_marks: Vec::new(),
            readings: Vec::new(),
            last: Ledger::default(),
            shortfall: None,
            reader: reader.into(),
            survey: OnceCell::new(),
            whole_timeline: RefCell::default(),
        };
        trace.read_notes()?;
        let end = trace.reader.get_mut().end();
        trace.last = trace.replay_to(end)?;
        Ok(trace)
    }

    /// It ends before it says anything, even whose it is.
    pub fn is_blank(&self) -> bool {
        self.process.identity == Identity::default() && self.last.position() == 0
    }

    fn read_notes(&mut self) -> Result<()> {
        self.marks.append(&mut self.early_marks);
        let mut are_marks_in_order = true;
        let mut are_stacks_sound = true;
        self.reader.get_mut().read_on(&mut |note| match note {
            Note::Mark(mark) => {
                are_marks_in_order &= self.marks.last().is_none_or(|last| last.position <= mark.position);
                self.marks.push(mark);
            }
            Note::Reading(reading) => self.readings.push(reading),
            note => are_stacks_sound &= self.process.learn(note),
        })?;
        ensure!(are_marks_in_order, "the trace is damaged: its marks are out of order");
        ensure!(
            are_stacks_sound,
            "the trace is damaged: a stack refers to nothing, or has more than 50,000 frames"
        );
        let end = self.reader.get_mut().end();
        self.early_marks = self.marks.split_off(self.marks.partition_point(|mark| mark.position <= end));
        let damage = self
            .reader
            .get_mut()
            .damage()
            .map(|damage| format!("{damage}, so only the part before that is read"));
        self.shortfall = damage.or(self.process.ending.is_none().then(|| UNFINISHED.into()));
        self.rank = self.process.rank.or(self.rank);
        Ok(())
    }

    /// Takes in what has been written since, and says whether there was any. The survey stays as it was.
    pub fn read_on(&mut self) -> Result<bool> {
        let length = self.reader.get_mut().length();
        self.read_notes()?;
        let reader = self.reader.get_mut();
        let ledger = &mut self.last;
        reader.replay(ledger.position(), reader.end(), &mut |stretch| ledger.follow(stretch))?;
        Ok(reader.length() > length)
    }

    /// The first call replays the whole trace.
    pub fn case(&self) -> Result<Case<'_>> {
        Ok(Case { process: &self.process, marks: &self.marks, survey: self.survey(|_| {})? })
    }

    /// `advance` hears how many events have been replayed, which is each of them twice.
    pub fn survey(&self, advance: impl Fn(u64)) -> Result<&Survey> {
        if let Some(survey) = self.survey.get() {
            return Ok(survey);
        }
        let mut reader = self.reader.borrow_mut();
        let process = &self.process;
        let marks = &self.marks[..];
        let gaps = reader.gaps().into();
        let records =
            Records { process, marks, gaps, scans: reader.scans()?, snapshots: reader.snapshots()? };
        let survey = Survey::take(records, |visit| {
            reader.replay(0, self.last.position(), &mut |stretch| {
                if let Stretch::Events(events) = &stretch {
                    advance(events.len() as u64);
                }
                visit(stretch);
            })
        })?;
        Ok(self.survey.get_or_init(|| survey))
    }

    /// With the `loop` marks, in order.
    pub fn all_marks(&self) -> Result<Vec<&Mark>> {
        let loops = &self.case()?.survey.loop_marks;
        let mut marks = Vec::from_iter(self.marks.iter().chain(loops));
        marks.sort_by_key(|mark| (mark.position, mark.kind == MarkKind::Exit));
        Ok(marks)
    }

    pub fn ledger_at(&self, position: Position) -> Result<Cow<'_, Ledger>> {
        if position == self.last.position() {
            Ok(Cow::Borrowed(&self.last))
        } else {
            self.replay_to(position).map(Cow::Owned)
        }
    }

    fn replay_to(&self, position: Position) -> Result<Ledger> {
        let mut reader = self.reader.borrow_mut();
        let mut ledger = Ledger::from(reader.keyframe_before(position)?);
        reader.replay(ledger.position(), position, &mut |stretch| ledger.follow(stretch))?;
        Ok(ledger)
    }

    /// Visits the ledger at each of `positions`, which rise and were not thinned out, in one replay.
    pub fn visit(&self, positions: &[Position], mut visit: impl FnMut(&Ledger)) -> Result<()> {
        let (Some(&first), Some(&last)) = (positions.first(), positions.last()) else { return Ok(()) };
        let mut positions = positions.iter().peekable();
        let mut stop = |ledger: &Ledger| {
            while positions.next_if(|position| **position <= ledger.position()).is_some() {
                visit(ledger);
            }
        };
        stop(self.ledger_at(first)?.as_ref());
        self.follow(first, last, |ledger, _| stop(ledger))
    }

    /// Visits the ledger after each event in a span, with the event and the block that it frees. A leap has neither.
    pub fn follow(
        &self,
        from: Position,
        to: Position,
        mut visit: impl FnMut(&Ledger, Option<(&Event, Option<Block>)>),
    ) -> Result<()> {
        let mut reader = self.reader.borrow_mut();
        let mut ledger = Ledger::from(reader.keyframe_before(from)?);
        Ok(reader.replay(ledger.position(), to, &mut |stretch| match stretch {
            Stretch::Events(events) => {
                for event in events {
                    let freed = ledger.apply(event);
                    if ledger.position() > from {
                        visit(&ledger, Some((event, freed)));
                    }
                }
            }
            leap => {
                ledger.follow(leap);
                visit(&ledger, None);
            }
        })?)
    }

    /// The spans that were thinned out.
    pub fn gaps(&self) -> Vec<Range<Position>> {
        self.reader.borrow().gaps().into()
    }

    /// Whether what was live there is known.
    pub fn is_whole_at(&self, position: Position) -> bool {
        let reader = self.reader.borrow();
        let next = reader.gaps().partition_point(|gap| gap.end <= position);
        reader.gaps().get(next).is_none_or(|gap| position <= gap.start)
    }

    /// Those that `--max-size` took out. A snapshot's gap is no such thing.
    pub fn thinned_events(&self) -> u64 {
        if self.process.is_imported { 0 } else { self.last.position() - self.kept_events() }
    }

    pub fn kept_events(&self) -> u64 {
        self.last.position() - self.gaps().iter().map(|gap| gap.end - gap.start).sum::<u64>()
    }

    /// See [`Reader::middle`].
    pub fn middle(&self, head_bytes: u64, tail_bytes: u64) -> Range<Position> {
        self.reader.borrow().middle(head_bytes, tail_bytes)
    }

    /// Copies the trace from `start` on as leaps to `stops`, and the rest whole. Returns how many bytes it read.
    pub fn copy_thinned(
        &self,
        start: Position,
        stops: impl IntoIterator<Item = Position>,
        out: &File,
    ) -> Result<u64> {
        let mut cut = Cut::begin(&mut self.reader.borrow_mut(), start, BufWriter::new(out))?;
        for stop in stops {
            let keyframe = self.ledger_at(stop)?.keyframe();
            cut.leap(&mut self.reader.borrow_mut(), &keyframe)?;
        }
        cut.finish(&mut self.reader.borrow_mut())?;
        Ok(self.reader.borrow().length())
    }

    /// The allocator's segments, if they were recorded for this mark and no event came in between.
    pub fn snapshot_at(&self, mark: &Mark) -> Result<Option<Snapshot>> {
        let from = self.marks.partition_point(|other| other.position < mark.position);
        let Some(found) = self.marks[from..].iter().position(|other| other == mark) else { return Ok(None) };
        Ok(self.reader.borrow_mut().snapshot_of(mark, from + found)?)
    }

    pub fn marks_of(&self, kind: MarkKind) -> impl DoubleEndedIterator<Item = &Mark> {
        self.marks.iter().filter(move |mark| mark.kind == kind)
    }

    /// The devices that the process used.
    pub fn devices(&self) -> BTreeSet<Device> {
        let marked = self.marks.iter().flat_map(|mark| mark.devices.iter()).map(|figures| figures.device);
        let mut devices = BTreeSet::from_iter(self.last.devices().map(|(device, _)| device));
        devices.extend(marked);
        devices
    }
}
