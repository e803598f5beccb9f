//! Opens a trace, and replays any stretch of it.

use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use serde::de::DeserializeOwned;

use super::chunk::{self, Chunk};
use super::{Error, HEADER_BYTES, MAGIC, VERSION, events, keyframe, notes};
use crate::{Keyframe, Mark, MarkKind, Note, Position, Scan, Snapshot, Stretch};

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub position: Position,
    pub offset: u64,
    marks_before: usize,
}

pub struct Reader<R> {
    pub(super) input: R,
    /// With the leaps, each at the position that it leaves.
    pub(super) events: Vec<Entry>,
    keyframes: Vec<Entry>,
    snapshots: Vec<Entry>,
    scans: Vec<Entry>,
    gaps: Vec<Range<Position>>,
    end: Position,
    /// How much of the file has been indexed.
    length: u64,
    marks: usize,
    damage: Option<Error>,
}

impl<R: Read + Seek> Reader<R> {
    /// It reads only the header. [`Self::read_on`] reads the rest.
    pub fn open(mut input: R) -> Result<Self, Error> {
        let mut header = Vec::new();
        input.by_ref().take(HEADER_BYTES).read_to_end(&mut header)?;
        match header.strip_prefix(&MAGIC).and_then(|rest| rest.try_into().ok()).map(u32::from_le_bytes) {
            None | Some(0) => return Err(Error::NotATrace),
            Some(version) if version > VERSION => return Err(Error::Newer(version)),
            Some(_) => {}
        }
        Ok(Self {
            input,
            events: Vec::new(),
            keyframes: Vec::new(),
            snapshots: Vec::new(),
            scans: Vec::new(),
            gaps: Vec::new(),
            end: 0,
            length: header.len() as u64,
            marks: 0,
            damage: None,
        })
    }

    /// Checks the chunks that it has not read yet, and passes on their notes. A mark can come before its events.
    /// Damage ends the trace early and is no error.
    pub fn read_on(&mut self, take: &mut dyn FnMut(Note)) -> Result<(), Error> {
        self.input.seek(SeekFrom::Start(self.length))?;
        self.damage = match self.index(take) {
            Err(damage @ Error::Damaged { .. }) => Some(damage),
            other => other.map(|()| None)?,
        };
        Ok(())
    }

    fn index(&mut self, take: &mut dyn FnMut(Note)) -> Result<(), Error> {
        while let Some(chunk) = Chunk::read(&mut self.input, self.length)? {
            let entry = Entry { position: chunk.position, offset: self.length, marks_before: self.marks };
            if if chunk.kind == chunk::LEAP { chunk.position <= self.end } else { chunk.position != self.end }
            {
                return Err(chunk.malformed());
            }
            match chunk.kind {
                chunk::NOTES => {
                    for note in chunk.decode(notes::decode)? {
                        self.marks += usize::from(matches!(note, Note::Mark(_)));
                        take(note);
                    }
                }
                chunk::EVENTS => {
                    self.events.push(entry);
                    self.end += u64::from(chunk.events);
                }
                chunk::LEAP => {
                    self.events.push(Entry { position: self.end, ..entry });
                    self.keyframes.push(entry);
                    self.gaps.push(self.end..chunk.position);
                    self.end = chunk.position;
                }
                chunk::KEYFRAME => self.keyframes.push(entry),
                chunk::SNAPSHOT => self.snapshots.push(entry),
                chunk::SCAN => self.scans.push(entry),
                _ => {}
            }
            self.length = chunk.end();
        }
        Ok(())
    }

    /// The spans whose events were thinned out. What was live at either end of each is known.
    pub fn gaps(&self) -> &[Range<Position>] {
        &self.gaps
    }

    /// How many bytes of the file are sound.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// The position after the last sound event.
    pub fn end(&self) -> Position {
        self.end
    }

    /// Why the trace stops before the file does.
    pub fn damage(&self) -> Option<&Error> {
        self.damage.as_ref()
    }

    /// The last keyframe at or before `position`. The start of the trace is an empty one.
    pub fn keyframe_before(&mut self, position: Position) -> Result<Keyframe, Error> {
        let Some(entry) = last_at(&self.keyframes, position) else { return Ok(Keyframe::default()) };
        self.chunk(entry)?.decode(|content| keyframe::decode(content, entry.position))
    }

    /// The snapshot that was taken for `mark`, which has `earlier_marks` before it in the trace.
    pub fn snapshot_of(&mut self, mark: &Mark, earlier_marks: usize) -> Result<Option<Snapshot>, Error> {
        // The hook makes an `oom` mark, so its snapshot follows it. Any other precedes its mark.
        let follows = mark.kind == MarkKind::Oom;
        let wanted = (mark.position, earlier_marks + usize::from(follows));
        let place = |entry: &Entry| (entry.position, entry.marks_before);
        let from = self.snapshots.partition_point(|entry| place(entry) < wanted);
        for index in from..self.snapshots.partition_point(|entry| place(entry) <= wanted) {
            let snapshot: Snapshot =
                self.chunk(self.snapshots[index])?.decode(|content| serde_json::from_slice(content).ok())?;
            if snapshot.mark == Some(mark.kind) {
                return Ok(Some(snapshot));
            }
        }
        Ok(None)
    }

    pub fn snapshots(&mut self) -> Result<Vec<(Position, Snapshot)>, Error> {
        self.parse_all(self.snapshots.clone())
    }

    pub fn scans(&mut self) -> Result<Vec<(Position, Scan)>, Error> {
        self.parse_all(self.scans.clone())
    }

    fn parse_all<T: DeserializeOwned>(&mut self, entries: Vec<Entry>) -> Result<Vec<(Position, T)>, Error> {
        let parse = |entry: Entry| {
            Ok((entry.position, self.chunk(entry)?.decode(|content| serde_json::from_slice(content).ok())?))
        };
        entries.into_iter().map(parse).collect()
    }

    /// Visits what lies between `from`, which is a keyframe's position or was once the end, and `to`.
    pub fn replay(
        &mut self,
        from: Position,
        to: Position,
        visit: &mut dyn FnMut(Stretch),
    ) -> Result<(), Error> {
        let first_from = |position| self.events.partition_point(|entry| entry.position < position);
        for index in first_from(from)..first_from(to) {
            let chunk = self.chunk(self.events[index])?;
            if chunk.kind == chunk::EVENTS {
                let count = to.saturating_sub(chunk.position).min(chunk.events.into());
                chunk.decode(|content| {
                    events::decode(content, count, &mut |events| visit(Stretch::Events(events)))
                })?;
            } else if chunk.position <= to {
                visit(Stretch::Leap(chunk.decode(|content| keyframe::decode(content, chunk.position))?));
            } else {
                return Err(Error::Thinned);
            }
        }
        Ok(())
    }

    fn chunk(&mut self, Entry { offset, .. }: Entry) -> Result<Chunk, Error> {
        self.input.seek(SeekFrom::Start(offset))?;
        Chunk::read(&mut self.input, offset)?.ok_or(Error::Damaged { offset, what: "cut short" })
    }
}

fn last_at(entries: &[Entry], position: Position) -> Option<Entry> {
    entries[..entries.partition_point(|entry| entry.position <= position)].last().copied()
}
