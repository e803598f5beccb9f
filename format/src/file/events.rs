//! The content of an events chunk.
//!
//! Training repeats the same changes step after step, which zstd stores once. Times never repeat, so
//! they have a column of their own, where they cannot break those runs.

use super::details;
use super::varint::{put, put_step, take, take_step};
use crate::{Change, Details, Event, Memory};

const ALLOC: u64 = 0;
const FREE: u64 = 1;
const RESERVED: u64 = 2;
const LIVE: u64 = 3;
const DRIVER_ALLOC: u64 = 4;
const DRIVER_FREE: u64 = 5;
const FREED_WITH_CONTEXT: u64 = 6;
const DETAILED_ALLOC: u64 = 7;
const RELABEL: u64 = 8;
/// Plus the number of any kind of memory but the first.
const OTHER_DRIVER_ALLOC: u64 = 16;
const KIND_BITS: u32 = 5;
/// As many as stay in the processor's first cache.
const BATCH: usize = 512;

#[derive(Default)]
pub struct Encoder {
    changes: Vec<u8>,
    times: Vec<u8>,
    address: u64,
    time_us: u64,
    pub count: u32,
}

impl Encoder {
    #[inline]
    pub fn push(&mut self, event: &Event) {
        let (kind, address, size, stack) = match event.change {
            Change::Alloc { address, size, stack, details } => {
                let kind = if details.is_unknown() { ALLOC } else { DETAILED_ALLOC };
                (kind, Some(address), Some(size), Some(stack))
            }
            Change::Relabel { address, context } => (RELABEL, Some(address), Some(context.into()), None),
            Change::Free { address } => (FREE, Some(address), None, None),
            Change::Reserved { bytes } => (RESERVED, None, Some(bytes), None),
            Change::Live { bytes } => (LIVE, None, Some(bytes), None),
            Change::DriverAlloc { address, size, stack, memory } => {
                let kind =
                    if memory == Memory::Device { DRIVER_ALLOC } else { OTHER_DRIVER_ALLOC + memory as u64 };
                (kind, Some(address), Some(size), Some(stack))
            }
            Change::DriverFree { address, with_context } => {
                (if with_context { FREED_WITH_CONTEXT } else { DRIVER_FREE }, Some(address), None, None)
            }
        };
        put(&mut self.changes, kind | u64::from(event.device) << KIND_BITS);
        if let Some(address) = address {
            put_step(&mut self.changes, &mut self.address, address);
        }
        for number in [size, stack.map(u64::from)].into_iter().flatten() {
            put(&mut self.changes, number);
        }
        if let Change::Alloc { size, details, .. } = event.change
            && kind == DETAILED_ALLOC
        {
            details::put(&mut self.changes, details, size);
        }
        put(&mut self.times, event.time_us.wrapping_sub(self.time_us));
        self.time_us = event.time_us;
        self.count += 1;
    }

    pub fn finish(self) -> Vec<u8> {
        let mut content = Vec::with_capacity(10 + self.changes.len() + self.times.len());
        put(&mut content, self.changes.len() as u64);
        content.extend(self.changes);
        content.extend(self.times);
        content
    }
}

/// Passes the first `count` events to `visit`, some at a time.
pub fn decode(mut content: &[u8], count: u64, visit: &mut dyn FnMut(&[Event])) -> Option<()> {
    let length = take(&mut content)?;
    let (mut changes, mut times) = content.split_at_checked(length as usize)?;
    let bytes = &mut changes;
    let previous = &mut 0;
    let mut time_us = 0u64;
    let mut batch = Vec::with_capacity(BATCH);
    for left in (0..count).rev() {
        let head = take(bytes)?;
        let change = match head & ((1 << KIND_BITS) - 1) {
            kind @ (ALLOC | DETAILED_ALLOC | DRIVER_ALLOC | OTHER_DRIVER_ALLOC..) => {
                let address = take_step(bytes, previous)?;
                let size = take(bytes)?;
                let stack = take(bytes)?.try_into().ok()?;
                match kind {
                    ALLOC => Change::Alloc { address, size, stack, details: Details::default() },
                    DETAILED_ALLOC => {
                        Change::Alloc { address, size, stack, details: details::take(bytes, size)? }
                    }
                    _ => {
                        let memory = *Memory::ALL.get(kind.saturating_sub(OTHER_DRIVER_ALLOC) as usize)?;
                        Change::DriverAlloc { address, size, stack, memory }
                    }
                }
            }
            FREE => Change::Free { address: take_step(bytes, previous)? },
            RELABEL => Change::Relabel {
                address: take_step(bytes, previous)?,
                context: take(bytes)?.try_into().ok()?,
            },
            RESERVED => Change::Reserved { bytes: take(bytes)? },
            LIVE => Change::Live { bytes: take(bytes)? },
            kind @ (DRIVER_FREE | FREED_WITH_CONTEXT) => Change::DriverFree {
                address: take_step(bytes, previous)?,
                with_context: kind == FREED_WITH_CONTEXT,
            },
            _ => return None,
        };
        time_us = time_us.wrapping_add(take(&mut times)?);
        batch.push(Event { time_us, device: (head >> KIND_BITS).try_into().ok()?, change });
        if batch.len() == BATCH || left == 0 {
            visit(&batch);
            batch.clear();
        }
    }
    Some(())
}
