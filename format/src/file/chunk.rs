//! One chunk: a fixed header and a zstd frame.

use std::io::{self, Read, Write};

use super::Error;
use crate::Position;

pub type Kind = [u8; 4];
pub const NOTES: Kind = *b"NOTE";
pub const EVENTS: Kind = *b"EVNT";
pub const KEYFRAME: Kind = *b"KEYF";
pub const LEAP: Kind = *b"LEAP";
pub const SNAPSHOT: Kind = *b"SNAP";
pub const SCAN: Kind = *b"SCAN";

const HEADER_BYTES: usize = 28;
const CHECKED_HEADER_BYTES: usize = 24;

pub const MOST_EVENTS: u32 = 1 << 16;
const LAST_POSITION: Position = 1 << 56;

/// A reader refuses a chunk that is larger, stored or unpacked.
fn most_bytes(kind: Kind) -> u32 {
    match kind {
        EVENTS => 8 << 20,
        KEYFRAME | LEAP => 1 << 30,
        _ => 64 << 20,
    }
}

pub fn write(
    out: &mut impl Write,
    kind: Kind,
    position: Position,
    events: u32,
    content: &[u8],
) -> io::Result<()> {
    if content.len() > most_bytes(kind) as usize {
        return Err(io::Error::other("a chunk would be larger than the format allows"));
    }
    write_stored(out, kind, position, events, &zstd::bulk::compress(content, 3)?, content.len() as u32)
}

fn write_stored(
    out: &mut impl Write,
    kind: Kind,
    position: Position,
    events: u32,
    stored: &[u8],
    content_bytes: u32,
) -> io::Result<()> {
    let mut bytes = Vec::with_capacity(HEADER_BYTES + stored.len());
    bytes.extend(kind);
    bytes.extend(position.to_le_bytes());
    for field in [events, stored.len() as u32, content_bytes] {
        bytes.extend(field.to_le_bytes());
    }
    bytes.extend(checksum(&bytes, stored).to_le_bytes());
    bytes.extend(stored);
    out.write_all(&bytes)
}

fn checksum(header: &[u8], stored: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(header);
    hasher.update(stored);
    hasher.finalize()
}

/// A chunk whose checksum is right.
pub struct Chunk {
    pub kind: Kind,
    pub position: Position,
    pub events: u32,
    offset: u64,
    content_bytes: u32,
    stored: Vec<u8>,
}

impl Chunk {
    /// Reads the chunk that starts at `offset`, where `input` stands. `None` is the end of the file.
    pub fn read(input: &mut impl Read, offset: u64) -> Result<Option<Self>, Error> {
        let damaged = |what| Err(Error::Damaged { offset, what });
        let header = read_up_to(input, HEADER_BYTES as u32)?;
        if header.len() < HEADER_BYTES {
            return if header.is_empty() { Ok(None) } else { damaged("cut short") };
        }
        let field = |at: usize| [header[at], header[at + 1], header[at + 2], header[at + 3]];
        let number = |at| u32::from_le_bytes(field(at));
        let stored_bytes = number(16);
        let content_bytes = number(20);
        let position = u64::from(number(4)) | u64::from(number(8)) << 32;
        if stored_bytes.max(content_bytes) > most_bytes(field(0))
            || number(12) > MOST_EVENTS
            || position > LAST_POSITION
        {
            return damaged("damaged (a chunk claims more than the format allows)");
        }
        let stored = read_up_to(input, stored_bytes)?;
        if stored.len() < stored_bytes as usize {
            return damaged("cut short");
        }
        if checksum(&header[..CHECKED_HEADER_BYTES], &stored) != number(CHECKED_HEADER_BYTES) {
            return damaged("damaged (a checksum is wrong)");
        }
        Ok(Some(Self { kind: field(0), position, events: number(12), offset, content_bytes, stored }))
    }

    pub fn copy_to(&self, out: &mut impl Write) -> io::Result<()> {
        write_stored(out, self.kind, self.position, self.events, &self.stored, self.content_bytes)
    }

    pub fn end(&self) -> u64 {
        self.offset + (HEADER_BYTES + self.stored.len()) as u64
    }

    pub fn decode<T>(&self, parse: impl FnOnce(&[u8]) -> Option<T>) -> Result<T, Error> {
        let content = zstd::bulk::decompress(&self.stored, self.content_bytes as usize).ok();
        content.and_then(|content| parse(&content)).ok_or(self.malformed())
    }

    pub fn malformed(&self) -> Error {
        Error::Damaged { offset: self.offset, what: "damaged (a chunk cannot be decoded)" }
    }
}

fn read_up_to(input: &mut impl Read, limit: u32) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(limit.into()).read_to_end(&mut bytes)?;
    Ok(bytes)
}
