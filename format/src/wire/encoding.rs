//! A record as the words of the ring.

use std::borrow::Cow;

use super::{Action, DriverCall, MOST_DIMENSIONS, Record, Report, Request};
use crate::{Device, Flags, Memory};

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
const STEP: u64 = 13;

const REPORT_WORDS: usize = 7;
const REQUEST_WORDS: usize = 4;
/// A request's flags and its tensor's type lie above the kind and the device in the first word.
const FLAGS_SHIFT: u32 = 16;
const DTYPE_SHIFT: u32 = 24;
const HAS_TENSOR: u64 = 1 << 32;

fn tag(kind: u64, device: Device) -> u64 {
    kind | u64::from(device) << 8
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
            Self::Step { time_ns, stack } => write(&[STEP, time_ns, stack]),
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
            (STEP, &[time_ns, stack]) => Self::Step { time_ns, stack },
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
            let frame = Record::Frame { key, line, path: path.into(), qualified: format!("A.{function}").into(), function: function.into() };
            let words = frame.encode(<[u64]>::to_vec);
            prop_assert_eq!(Record::decode(&words), Some(frame));
        }

        #[test]
        fn any_words_decode_to_nothing_or_to_a_stable_record(
            words in prop::collection::vec(prop_oneof![0..14u64, any::<u64>()], 0..22),
        ) {
            if let Some(record) = Record::decode(&words) {
                let again = record.encode(<[u64]>::to_vec);
                prop_assert_eq!(Record::decode(&again), Some(record));
            }
        }
    }
}
