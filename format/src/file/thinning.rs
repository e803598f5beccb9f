//! Copies a trace without the events of its middle. Every note stays, and so do chosen moments.

use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;

use super::chunk::{self, Chunk};
use super::writer::NOTE_BYTES_PER_CHUNK;
use super::{Error, Reader, Writer};
use crate::{Keyframe, Position};

/// The copy, as far as it has been written.
pub struct Cut<W> {
    writer: Writer<W>,
    position: Position,
    /// A note chunk of half a second packs badly, so they are joined.
    notes: Vec<u8>,
    /// Where the original is read next.
    offset: u64,
}

impl<R: Read + Seek> Reader<R> {
    /// What is left out if about this many bytes stay whole at the file's start and at its end.
    pub fn middle(&self, head_bytes: u64, tail_bytes: u64) -> Range<Position> {
        let position_at = |offset| {
            let first_after = self.events.partition_point(|entry| entry.offset < offset);
            self.events.get(first_after).map_or(self.end(), |entry| entry.position)
        };
        let last_in_head = self.events.iter().take_while(|entry| entry.offset <= head_bytes).last();
        let start = last_in_head
            .map_or(0, |entry| entry.position)
            .min(self.gaps().first().map_or(Position::MAX, |gap| gap.start));
        start
            ..position_at(self.length().saturating_sub(tail_bytes))
                .max(self.gaps().last().map_or(start, |gap| gap.end))
    }
}

impl<W: Write> Cut<W> {
    /// Copies the trace up to the start of [`Reader::middle`].
    pub fn begin(reader: &mut Reader<impl Read + Seek>, start: Position, out: W) -> Result<Self, Error> {
        let mut cut = Self {
            writer: Writer::new(out)?,
            position: start,
            notes: Vec::new(),
            offset: super::HEADER_BYTES,
        };
        cut.take(reader, |chunk| chunk.position < start, |_| true)?;
        Ok(cut)
    }

    /// Leaves out the events up to the keyframe.
    pub fn leap(&mut self, reader: &mut Reader<impl Read + Seek>, to: &Keyframe) -> Result<(), Error> {
        let here = self.position;
        let is_kept =
            |chunk: &Chunk| chunk.position == here && matches!(chunk.kind, chunk::SCAN | chunk::SNAPSHOT);
        self.take(reader, |chunk| chunk.position < to.position, is_kept)?;
        self.write_notes()?;
        self.position = to.position;
        Ok(self.writer.leap(to)?)
    }

    /// Copies the rest. The last leap was to the end of [`Reader::middle`].
    pub fn finish(mut self, reader: &mut Reader<impl Read + Seek>) -> Result<(), Error> {
        let here = self.position;
        self.take(reader, |chunk| chunk.position == here && chunk.kind == chunk::LEAP, |_| false)?;
        self.write_notes()?;
        reader.input.seek(SeekFrom::Start(self.offset))?;
        let rest = reader.length() - self.offset;
        std::io::copy(&mut reader.input.by_ref().take(rest), self.writer.output())?;
        Ok(self.writer.output().flush()?)
    }

    fn take(
        &mut self,
        reader: &mut Reader<impl Read + Seek>,
        is_due: impl Fn(&Chunk) -> bool,
        is_kept: impl Fn(&Chunk) -> bool,
    ) -> Result<(), Error> {
        reader.input.seek(SeekFrom::Start(self.offset))?;
        while self.offset < reader.length()
            && let Some(chunk) = Chunk::read(&mut reader.input, self.offset)?.filter(&is_due)
        {
            if is_kept(&chunk) {
                self.write_notes()?;
                chunk.copy_to(self.writer.output())?;
            } else if chunk.kind == chunk::NOTES {
                self.notes.extend(chunk.decode(|content| Some(content.to_vec()))?);
                if self.notes.len() >= NOTE_BYTES_PER_CHUNK {
                    self.write_notes()?;
                }
            }
            self.offset = chunk.end();
        }
        Ok(())
    }

    fn write_notes(&mut self) -> Result<(), Error> {
        if !self.notes.is_empty() {
            chunk::write(
                self.writer.output(),
                chunk::NOTES,
                self.position,
                0,
                &std::mem::take(&mut self.notes),
            )?;
        }
        Ok(())
    }
}
