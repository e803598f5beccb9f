//! Opens a trace, and replays any stretch of it.

use std::io::{Read, Seek, SeekFrom};

use serde::de::DeserializeOwned;

use super::chunk::{self, Chunk};
use super::{Error, MAGIC, VERSION, events, keyframe};
use crate::{Event, Keyframe, Mark, MarkKind, Note, Position, Scan, Snapshot};

#[derive(Clone, Copy)]
struct Entry {
    position: Position,
    offset: u64,
    marks_before: usize,
}

pub struct Reader<R> {
    input: R,
    events: Vec<Entry>,
    keyframes: Vec<Entry>,
    snapshots: Vec<Entry>,
    scans: Vec<Entry>,
    end: Position,
    damage: Option<Error>,
}

impl<R: Read + Seek> Reader<R> {
    /// Checks every chunk and returns the notes. Damage ends the trace early and is no error.
    pub fn open(mut input: R) -> Result<(Self, Vec<Note>), Error> {
        let mut header = Vec::new();
        input.by_ref().take(12).read_to_end(&mut header)?;
        match header.strip_prefix(&MAGIC).and_then(|rest| rest.try_into().ok()).map(u32::from_le_bytes) {
            None | Some(0) => return Err(Error::NotATrace),
            Some(version) if version > VERSION => return Err(Error::Newer(version)),
            Some(_) => {}
        }
        let mut reader = Self {
            input,
            events: Vec::new(),
            keyframes: Vec::new(),
            snapshots: Vec::new(),
            scans: Vec::new(),
            end: 0,
            damage: None,
        };
        let mut notes = Vec::new();
        match reader.index(header.len() as u64, &mut notes) {
            Err(damage @ Error::Damaged { .. }) => reader.damage = Some(damage),
            other => other?,
        }
        notes.retain(|note| !matches!(note, Note::Mark(mark) if mark.position > reader.end));
        Ok((reader, notes))
    }

    fn index(&mut self, mut offset: u64, notes: &mut Vec<Note>) -> Result<(), Error> {
        let mut marks_before = 0;
        while let Some(chunk) = Chunk::read(&mut self.input, offset)? {
            let entry = Entry { position: chunk.position, offset, marks_before };
            let known_notes = notes.len();
            if chunk.position != self.end {
                return Err(chunk.malformed());
            }
            match chunk.kind {
                chunk::NOTES => notes.extend(chunk.decode(|content| {
                    let parsed = serde_json::Deserializer::from_slice(content).into_iter();
                    parsed.collect::<Result<Vec<Note>, _>>().ok()
                })?),
                chunk::EVENTS => {
                    self.events.push(entry);
                    self.end += u64::from(chunk.events);
                }
                chunk::KEYFRAME => self.keyframes.push(entry),
                chunk::SNAPSHOT => self.snapshots.push(entry),
                chunk::SCAN => self.scans.push(entry),
                _ => {}
            }
            marks_before += notes[known_notes..].iter().filter(|note| matches!(note, Note::Mark(_))).count();
            offset = chunk.end();
        }
        Ok(())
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

    /// Visits the events from `from`, which is a keyframe's position, up to `to`.
    pub fn replay(
        &mut self,
        from: Position,
        to: Position,
        mut visit: impl FnMut(&Event),
    ) -> Result<(), Error> {
        let first_from = |position| self.events.partition_point(|entry| entry.position < position);
        for index in first_from(from)..first_from(to) {
            let chunk = self.chunk(self.events[index])?;
            let count = (to - chunk.position).min(chunk.events.into());
            chunk.decode(|content| events::decode(content, count, &mut visit))?;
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
