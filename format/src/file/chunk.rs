//! One chunk: a fixed header and a zstd frame.

use std::io::{self, Read, Write};

use super::Error;
use crate::Position;

pub type Kind = [u8; 4];
pub const NOTES: Kind = *b"NOTE";
pub const EVENTS: Kind = *b"EVNT";
pub const KEYFRAME: Kind = *b"KEYF";
pub const SNAPSHOT: Kind = *b"SNAP";
pub const SCAN: Kind = *b"SCAN";

const HEADER_BYTES: usize = 28;
const CHECKED_HEADER_BYTES: usize = 24;

/// A reader refuses a chunk that is larger, stored or unpacked.
const MAX_BYTES: u32 = 1 << 30;

pub fn write(
    out: &mut impl Write,
    kind: Kind,
    position: Position,
    events: u32,
    content: &[u8],
) -> io::Result<()> {
    if content.len() > MAX_BYTES as usize {
        return Err(io::Error::other("a chunk would be larger than 1 GiB"));
    }
    let stored = zstd::bulk::compress(content, 3)?;
    let mut bytes = Vec::with_capacity(HEADER_BYTES + stored.len());
    bytes.extend(kind);
    bytes.extend(position.to_le_bytes());
    for field in [events, stored.len() as u32, content.len() as u32] {
        bytes.extend(field.to_le_bytes());
    }
    bytes.extend(checksum(&bytes, &stored).to_le_bytes());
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
        let (stored_bytes, content_bytes) = (number(16), number(20));
        if stored_bytes.max(content_bytes) > MAX_BYTES {
            return damaged("damaged (a chunk claims more than 1 GiB)");
        }
        let stored = read_up_to(input, stored_bytes)?;
        if stored.len() < stored_bytes as usize {
            return damaged("cut short");
        }
        if checksum(&header[..CHECKED_HEADER_BYTES], &stored) != number(CHECKED_HEADER_BYTES) {
            return damaged("damaged (a checksum is wrong)");
        }
        let position = u64::from(number(4)) | u64::from(number(8)) << 32;
        Ok(Some(Self { kind: field(0), position, events: number(12), offset, content_bytes, stored }))
    }

    pub fn end(&self) -> u64 {
        self.offset + (HEADER_BYTES + self.stored.len()) as u64
    }

    pub fn decode<T>(&self, parse: impl FnOnce(&[u8]) -> Option<T>) -> Result<T, Error> {
        let content = zstd::bulk::decompress(&self.stored, self.content_bytes as usize).ok();
        content.and_then(|content| parse(&content)).ok_or(self.malformed())
    }

    pub fn malformed(&self) -> Error {
        Error::Damaged { offset: self.offset, what: "damaged (a chunk makes no sense)" }
    }
}

fn read_up_to(input: &mut impl Read, limit: u32) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(limit.into()).read_to_end(&mut bytes)?;
    Ok(bytes)
}
