//! The records that the agent writes into the ring.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::{Device, Fact, MarkKind, Scan, Snapshot};

/// The environment variable that names the collector's socket.
pub const SOCKET_VARIABLE: &str = "GPULEAK_SOCKET";
/// If it is set, the bootstrap starts no holder scans.
pub const NO_HOLDERS_VARIABLE: &str = "GPULEAK_NO_HOLDERS";

/// The agent's name for a frame or a stack: a hash, so that threads need no lock to agree on it.
pub type Key = u64;
pub const NO_KEY: Key = 0;

/// What the caching allocator reports, in its own terms.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Report {
    pub time_ns: u64,
    pub device: Device,
    pub address: u64,
    /// Negative for a free.
    pub size: i64,
    pub total_live: u64,
    pub total_reserved: u64,
    pub stack: Key,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Record<'a> {
    Block(Report),
    OutOfMemory(Report),
    DriverAlloc {
        time_ns: u64,
        device: Device,
        address: u64,
        size: u64,
        stack: Key,
    },
    /// `entered_at` is the ring's offset when the call began. Another thread may have been given the
    /// same address since.
    DriverFree {
        time_ns: u64,
        address: u64,
        entered_at: u64,
    },
    /// With an empty `path`, `function` is a remark.
    Frame {
        key: Key,
        line: Option<u32>,
        path: Cow<'a, str>,
        function: Cow<'a, str>,
    },
    /// `frames` start with the innermost, and were all called by the stack `caller`.
    Stack {
        key: Key,
        caller: Key,
        frames: &'a [Key],
    },
    /// A [`Message`] as JSON.
    Message {
        time_ns: u64,
        stack: Key,
        json: Cow<'a, str>,
    },
}

/// What the agent and the Python bootstrap have to say besides events. `since` is the ring's offset
/// before the allocator was asked, which shows whether another thread's event came in between.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    Hello { command: Vec<String>, folder: String },
    Fact(Fact),
    Mark { kind: MarkKind, since: u64, counters: Vec<Counters> },
    Snapshot { since: u64, snapshot: Snapshot },
    Scan(Scan),
}

/// A device, with the allocator's live and reserved bytes if it keeps them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counters(pub Device, pub Option<(u64, u64)>);

const BLOCK: u64 = 1;
const OUT_OF_MEMORY: u64 = 2;
const DRIVER_ALLOC: u64 = 3;
const DRIVER_FREE: u64 = 4;
const FRAME: u64 = 5;
const STACK: u64 = 6;
const MESSAGE: u64 = 7;

fn tag(kind: u64, device: Device) -> u64 {
    kind | u64::from(device) << 8
}

impl Report {
    fn words(&self, kind: u64) -> [u64; 7] {
        let Self { time_ns, device, address, size, total_live, total_reserved, stack } = *self;
        [tag(kind, device), time_ns, address, size as u64, total_live, total_reserved, stack]
    }
}

impl<'a> Record<'a> {
    /// Passes the record's words to `write`. Events are encoded without allocating.
    #[inline(always)]
    pub fn encode<T>(&self, write: impl FnOnce(&[u64]) -> T) -> T {
        match *self {
            Self::Block(report) => write(&report.words(BLOCK)),
            Self::OutOfMemory(report) => write(&report.words(OUT_OF_MEMORY)),
            Self::DriverAlloc { time_ns, device, address, size, stack } => {
                write(&[tag(DRIVER_ALLOC, device), time_ns, address, size, stack])
            }
            Self::DriverFree { time_ns, address, entered_at } => {
                write(&[DRIVER_FREE, time_ns, address, entered_at])
            }
            Self::Frame { key, line, ref path, ref function } => {
                write(&with_texts(&[FRAME, key, line.map_or(u64::MAX, u64::from)], &[path, function]))
            }
            Self::Stack { key, caller, frames } => write(&[&[STACK, key, caller], frames].concat()),
            Self::Message { time_ns, stack, ref json } => {
                write(&with_texts(&[MESSAGE, time_ns, stack], &[json]))
            }
        }
    }

    #[inline(always)]
    pub fn decode(words: &'a [u64]) -> Option<Self> {
        let (&first, body) = words.split_first()?;
        let device = (first >> 8) as Device;
        Some(match (first & 0xff, body) {
            (
                kind @ (BLOCK | OUT_OF_MEMORY),
                &[time_ns, address, size, total_live, total_reserved, stack],
            ) => {
                let report =
                    Report { time_ns, device, address, size: size as i64, total_live, total_reserved, stack };
                if kind == BLOCK { Self::Block(report) } else { Self::OutOfMemory(report) }
            }
            (DRIVER_ALLOC, &[time_ns, address, size, stack]) => {
                Self::DriverAlloc { time_ns, device, address, size, stack }
            }
            (DRIVER_FREE, &[time_ns, address, entered_at]) => {
                Self::DriverFree { time_ns, address, entered_at }
            }
            (FRAME, &[key, line, ref texts @ ..]) => {
                let (path, rest) = take_text(texts)?;
                Self::Frame { key, line: line.try_into().ok(), path, function: take_text(rest)?.0 }
            }
            (STACK, &[key, caller, ref frames @ ..]) => Self::Stack { key, caller, frames },
            (MESSAGE, &[time_ns, stack, ref text @ ..]) => {
                Self::Message { time_ns, stack, json: take_text(text)?.0 }
            }
            _ => return None,
        })
    }
}

fn with_texts(fields: &[u64], texts: &[&str]) -> Vec<u64> {
    let mut words = fields.to_vec();
    for text in texts {
        words.push(text.len() as u64);
        words.extend(text.as_bytes().chunks(8).map(|bytes| {
            let mut word = [0; 8];
            word[..bytes.len()].copy_from_slice(bytes);
            u64::from_le_bytes(word)
        }));
    }
    words
}

fn take_text(words: &[u64]) -> Option<(Cow<'static, str>, &[u64])> {
    let (&length, words) = words.split_first()?;
    let (text, rest) = words.split_at_checked(length.div_ceil(8) as usize)?;
    let bytes = text.iter().flat_map(|word| word.to_le_bytes()).take(length as usize).collect();
    Some((String::from_utf8(bytes).ok()?.into(), rest))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_frame_keeps_its_text(key: u64, line: Option<u32>, path: String, function: String) {
            let frame = Record::Frame { key, line, path: path.into(), function: function.into() };
            let words = frame.encode(<[u64]>::to_vec);
            prop_assert_eq!(Record::decode(&words), Some(frame));
        }

        #[test]
        fn any_words_decode_to_nothing_or_to_a_stable_record(
            words in prop::collection::vec(prop_oneof![0..9u64, any::<u64>()], 0..9),
        ) {
            if let Some(record) = Record::decode(&words) {
                let again = record.encode(<[u64]>::to_vec);
                prop_assert_eq!(Record::decode(&again), Some(record));
            }
        }
    }
}
