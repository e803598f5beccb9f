//! The records that the agent writes into the ring.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::census::Census;
use crate::{Device, Fact, Flags, MarkKind, Memory, Obstacle, PoolSegment, Scan, Snapshot};

/// The environment variable that names the collector's socket.
pub const SOCKET_VARIABLE: &str = "GPULEAK_SOCKET";
/// CUDA loads the library that it names.
pub const INJECTION_VARIABLE: &str = "CUDA_INJECTION64_PATH";
/// If it is set, the bootstrap starts no holder scans.
pub const NO_HOLDERS_VARIABLE: &str = "GPULEAK_NO_HOLDERS";
/// If it is set, blocks get native frames too.
pub const NATIVE_VARIABLE: &str = "GPULEAK_NATIVE";
/// The packages that the user has called their own, with commas between them.
pub const OWN_VARIABLE: &str = "GPULEAK_OWN";
/// `ebpf` if the driver layer is to come from uprobes, `auto` if it may, and `none` if it is not to be traced.
pub const BACKEND_VARIABLE: &str = "GPULEAK_BACKEND";

/// The body of the message that hands over a ring: who sends it, by the ids of its own pid namespace.
#[derive(Clone, Copy)]
pub struct SenderIds {
    pub process: u32,
    pub thread: u32,
}

impl SenderIds {
    pub const SIZE: usize = 8;

    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        (u64::from(self.process) << 32 | u64::from(self.thread)).to_ne_bytes()
    }

    pub fn from_bytes(bytes: [u8; Self::SIZE]) -> Self {
        let word = u64::from_ne_bytes(bytes);
        Self { process: (word >> 32) as u32, thread: word as u32 }
    }
}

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

/// A tensor with more dimensions has an unknown shape.
pub const MOST_DIMENSIONS: usize = 8;

/// What the agent knows of a request besides the allocator's report.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Request<'a> {
    pub bytes: u64,
    pub stream: u64,
    /// The keys of a [`Record::Module`] and a [`Record::Node`].
    pub module: Key,
    pub node: Key,
    pub flags: Flags,
    /// The number of its `c10::ScalarType`, and its sizes.
    pub tensor: Option<(u8, &'a [u64])>,
}

/// A call of the driver's that has returned.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DriverCall {
    pub time_ns: u64,
    pub device: Device,
    pub action: Action,
    /// Or a handle.
    pub address: u64,
    pub size: u64,
    /// What a mapping maps.
    pub handle: u64,
    pub context: u64,
    /// The ring's offset when the call began. Another thread may have been given the same address since.
    pub entered_at: u64,
    pub stack: Key,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Alloc(Memory),
    /// For lack of memory.
    Refused(Memory),
    /// Virtual memory, which has a handle and no address.
    Create(Memory),
    /// From the pool that the device has at the time.
    DevicePoolAlloc,
    HostPoolAlloc,
    Free,
    FreeArray,
    Retain,
    Release,
    Map,
    Unmap,
    EndContext,
}

impl Action {
    const PLAIN: [Self; 9] = [
        Self::DevicePoolAlloc,
        Self::HostPoolAlloc,
        Self::Free,
        Self::FreeArray,
        Self::Retain,
        Self::Release,
        Self::Map,
        Self::Unmap,
        Self::EndContext,
    ];

    pub fn has_stack(self) -> bool {
        matches!(
            self,
            Self::Alloc(_) | Self::Refused(_) | Self::Create(_) | Self::DevicePoolAlloc | Self::HostPoolAlloc
        )
    }

    fn number(self) -> u64 {
        match self {
            Self::Alloc(memory) => 0x10 | memory as u64,
            Self::Refused(memory) => 0x20 | memory as u64,
            Self::Create(memory) => 0x30 | memory as u64,
            plain => Self::PLAIN.iter().position(|known| *known == plain).unwrap_or(0) as u64,
        }
    }

    fn numbered(number: u64) -> Option<Self> {
        let memory = Memory::ALL.get(number as usize & 15).copied().filter(|memory| memory.is_allocation());
        match number >> 4 {
            0 => Self::PLAIN.get(number as usize).copied(),
            1 => memory.map(Self::Alloc),
            2 => memory.map(Self::Refused),
            3 => memory.map(Self::Create),
            _ => None,
        }
    }
}

impl DriverCall {
    pub fn of(action: Action) -> Self {
        Self {
            time_ns: 0,
            device: 0,
            action,
            address: 0,
            size: 0,
            handle: 0,
            context: 0,
            entered_at: 0,
            stack: NO_KEY,
        }
    }
}

/// What a device's pools and graphs keep, whether or not it is in use.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reserves {
    pub device: Device,
    pub default_pool: u64,
    pub other_pools: u64,
    pub graphs: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Record<'a> {
    Block(Report, Option<Request<'a>>),
    OutOfMemory(Report, Option<Request<'a>>),
    /// Autograd has made the block at `address` the gradient of the tensor at `weight`.
    Gradient {
        address: u64,
        weight: u64,
    },
    /// A running `nn.Module`.
    Module {
        key: Key,
        address: u64,
        /// A census has met it, under its present caller.
        is_listed: bool,
        class: Cow<'a, str>,
    },
    /// A class of autograd nodes, by its mangled name.
    Node {
        key: Key,
        class: Cow<'a, str>,
    },
    Driver(DriverCall),
    /// With an empty `path`, `function` is a [`crate::Remark`]'s code. `qualified` is `co_qualname`, or empty.
    Frame {
        key: Key,
        line: Option<u32>,
        path: Cow<'a, str>,
        function: Cow<'a, str>,
        qualified: Cow<'a, str>,
    },
    /// Stands for all the frames inside the driver.
    DriverFrame {
        key: Key,
        name: Cow<'a, str>,
    },
    Library {
        key: Key,
        path: Cow<'a, str>,
        build_id: Cow<'a, str>,
    },
    /// `offset` is an address in the library's file.
    NativeFrame {
        key: Key,
        library: Key,
        offset: u64,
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
    Hello {
        command: Vec<String>,
        folder: String,
        /// If it is not gpuleak's own.
        home: Option<String>,
    },
    /// The message's stack stands for what was live before.
    Attached {
        has_own_root: bool,
    },
    /// The agent waits for the ring's answer, by when the uprobes are in place or have failed.
    WantProbes {
        from_start: bool,
        /// Unless the user chose uprobes.
        cupti_failure: Option<Obstacle>,
    },
    Fact(Fact),
    Mark {
        kind: MarkKind,
        since: u64,
        counters: Vec<Counters>,
        #[serde(default)]
        name: Option<String>,
    },
    Snapshot {
        since: u64,
        snapshot: Snapshot,
    },
    Scan(Scan),
    Census(Census),
    /// Allocations may go to a private pool from here on.
    PoolBegins,
    PoolEnds {
        segments: Option<Vec<PoolSegment>>,
    },
    AllocatorCall(crate::AllocatorCall),
    Reserves(Vec<Reserves>),
    /// The file of the driver's library, beside which NVML's lies.
    DriverPath(String),
    /// A notebook's cell, whose code has this path but is in no file.
    Cell {
        path: String,
        name: String,
        source: String,
    },
}

/// A device, with the allocator's live and reserved bytes if it keeps them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counters(pub Device, pub Option<(u64, u64)>);

const BLOCK: u64 = 1;
const OUT_OF_MEMORY: u64 = 2;
const DRIVER: u64 = 3;
const DRIVER_FRAME: u64 = 4;
const FRAME: u64 = 5;
const STACK: u64 = 6;
const MESSAGE: u64 = 7;
const LIBRARY: u64 = 8;
const NATIVE_FRAME: u64 = 9;
const GRADIENT: u64 = 10;
const MODULE: u64 = 11;
const NODE: u64 = 12;

const REPORT_WORDS: usize = 7;
const REQUEST_WORDS: usize = 4;
/// A request's flags and its tensor's type lie above the kind and the device in the first word.
const FLAGS_SHIFT: u32 = 16;
const DTYPE_SHIFT: u32 = 24;
const HAS_TENSOR: u64 = 1 << 32;

fn tag(kind: u64, device: Device) -> u64 {
    kind | u64::from(device) << 8
}

impl Flags {
    #[inline]
    fn bits(self) -> u64 {
        u64::from(self.is_scratch)
            | u64::from(self.is_autocast_copy) << 1
            | u64::from(self.is_differentiable) << 2
            | u64::from(self.is_grad_disabled) << 3
    }

    #[inline]
    fn from_bits(bits: u64) -> Self {
        Self {
            is_scratch: bits & 1 != 0,
            is_autocast_copy: bits & 2 != 0,
            is_differentiable: bits & 4 != 0,
            is_grad_disabled: bits & 8 != 0,
            is_gradient: false,
        }
    }
}

impl Report {
    /// Those of a [`Record::Block`] with no request, or with `has_failed`, of a [`Record::OutOfMemory`].
    #[inline(always)]
    pub fn words(&self, has_failed: bool) -> [u64; REPORT_WORDS] {
        let Self { time_ns, device, address, size, total_live, total_reserved, stack } = *self;
        let kind = if has_failed { OUT_OF_MEMORY } else { BLOCK };
        [tag(kind, device), time_ns, address, size as u64, total_live, total_reserved, stack]
    }

    /// The same with a request. Its tensor's sizes follow the others.
    #[inline(always)]
    pub fn words_with<'a>(
        &self,
        has_failed: bool,
        request: &Request<'a>,
    ) -> ([u64; REPORT_WORDS + REQUEST_WORDS], &'a [u64]) {
        let [tag, time, address, size, live, reserved, stack] = self.words(has_failed);
        let (tensor, sizes) = match request.tensor {
            Some((dtype, sizes)) => (u64::from(dtype) << DTYPE_SHIFT | HAS_TENSOR, sizes),
            None => (0, &[][..]),
        };
        let first = tag | request.flags.bits() << FLAGS_SHIFT | tensor;
        let Request { bytes, stream, module, node, .. } = *request;
        ([first, time, address, size, live, reserved, stack, bytes, stream, module, node], sizes)
    }

    fn encode<T>(&self, has_failed: bool, request: Option<Request>, write: impl FnOnce(&[u64]) -> T) -> T {
        let Some(request) = request else { return write(&self.words(has_failed)) };
        let (words, sizes) = self.words_with(has_failed, &request);
        write(&[&words, sizes].concat())
    }
}

impl<'a> Request<'a> {
    #[inline]
    fn decode(first: u64, words: &'a [u64]) -> Option<Self> {
        let &[bytes, stream, module, node, ref sizes @ ..] = words else { return None };
        let has_tensor = first & HAS_TENSOR != 0 && sizes.len() <= MOST_DIMENSIONS;
        let tensor = has_tensor.then_some(((first >> DTYPE_SHIFT) as u8, sizes));
        Some(Self { bytes, stream, module, node, flags: Flags::from_bits(first >> FLAGS_SHIFT), tensor })
    }
}

impl<'a> Record<'a> {
    /// A definition has none.
    pub fn time_ns(&self) -> Option<u64> {
        match self {
            Self::Block(report, _) | Self::OutOfMemory(report, _) => Some(report.time_ns),
            Self::Driver(DriverCall { time_ns, .. }) | Self::Message { time_ns, .. } => Some(*time_ns),
            _ => None,
        }
    }

    /// Passes the record's words to `write`.
    #[inline(always)]
    pub fn encode<T>(&self, write: impl FnOnce(&[u64]) -> T) -> T {
        match *self {
            Self::Block(report, request) => report.encode(false, request, write),
            Self::OutOfMemory(report, request) => report.encode(true, request, write),
            Self::Gradient { address, weight } => write(&[GRADIENT, address, weight]),
            Self::Module { key, address, is_listed, ref class } => {
                write(&with_texts(&[MODULE, key, address, is_listed.into()], &[class]))
            }
            Self::Node { key, ref class } => write(&with_texts(&[NODE, key], &[class])),
            Self::Driver(DriverCall {
                time_ns,
                device,
                action,
                address,
                size,
                handle,
                context,
                entered_at,
                stack,
            }) => write(&[
                tag(DRIVER, device),
                action.number(),
                time_ns,
                address,
                size,
                handle,
                context,
                entered_at,
                stack,
            ]),
            Self::DriverFrame { key, ref name } => write(&with_texts(&[DRIVER_FRAME, key], &[name])),
            Self::Library { key, ref path, ref build_id } => {
                write(&with_texts(&[LIBRARY, key], &[path, build_id]))
            }
            Self::NativeFrame { key, library, offset } => write(&[NATIVE_FRAME, key, library, offset]),
            Self::Frame { key, line, ref path, ref function, ref qualified } => write(&with_texts(
                &[FRAME, key, line.map_or(u64::MAX, u64::from)],
                &[path, function, qualified],
            )),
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
                &[time_ns, address, size, total_live, total_reserved, stack, ref request @ ..],
            ) => {
                let report =
                    Report { time_ns, device, address, size: size as i64, total_live, total_reserved, stack };
                let request = Request::decode(first, request);
                if kind == BLOCK { Self::Block(report, request) } else { Self::OutOfMemory(report, request) }
            }
            (GRADIENT, &[address, weight]) => Self::Gradient { address, weight },
            (MODULE, &[key, address, is_listed, ref class @ ..]) => {
                Self::Module { key, address, is_listed: is_listed != 0, class: take_text(class)?.0 }
            }
            (NODE, &[key, ref class @ ..]) => Self::Node { key, class: take_text(class)?.0 },
            (DRIVER, &[action, time_ns, address, size, handle, context, entered_at, stack]) => {
                let action = Action::numbered(action)?;
                Self::Driver(DriverCall {
                    time_ns,
                    device,
                    action,
                    address,
                    size,
                    handle,
                    context,
                    entered_at,
                    stack,
                })
            }
            (DRIVER_FRAME, &[key, ref name @ ..]) => Self::DriverFrame { key, name: take_text(name)?.0 },
            (LIBRARY, &[key, ref texts @ ..]) => {
                let (path, rest) = take_text(texts)?;
                Self::Library { key, path, build_id: take_text(rest)?.0 }
            }
            (NATIVE_FRAME, &[key, library, offset]) => Self::NativeFrame { key, library, offset },
            (FRAME, &[key, line, ref texts @ ..]) => {
                let (path, rest) = take_text(texts)?;
                let (function, rest) = take_text(rest)?;
                Self::Frame { key, line: line.try_into().ok(), path, function, qualified: take_text(rest)?.0 }
            }
            (STACK, &[key, caller, ref frames @ ..]) => Self::Stack { key, caller, frames },
            (MESSAGE, &[time_ns, stack, ref text @ ..]) => {
                Self::Message { time_ns, stack, json: take_text(text)?.0 }
            }
            _ => return None,
        })
    }
}

/// As a [`Record::Library`] has it.
pub fn build_id_text(build_id: &[u8]) -> String {
    build_id.iter().map(|byte| format!("{byte:02x}")).collect()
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
            let frame = Record::Frame { key, line, path: path.into(), qualified: format!("A.{function}").into(), function: function.into() };
            let words = frame.encode(<[u64]>::to_vec);
            prop_assert_eq!(Record::decode(&words), Some(frame));
        }

        #[test]
        fn any_words_decode_to_nothing_or_to_a_stable_record(
            words in prop::collection::vec(prop_oneof![0..13u64, any::<u64>()], 0..22),
        ) {
            if let Some(record) = Record::decode(&words) {
                let again = record.encode(<[u64]>::to_vec);
                prop_assert_eq!(Record::decode(&again), Some(record));
            }
        }
    }
}
