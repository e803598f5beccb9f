//! The content of a keyframe chunk.

use super::details;
use super::varint::{put, put_step, take, take_step};
use crate::{Block, Details, DeviceKeyframe, Keyframe, Memory, Position, Totals};

/// In the number that has a block's stack and kind. Format 1 never sets it.
const HAS_DETAILS: u64 = 1 << 40;

pub fn encode(keyframe: &Keyframe) -> Vec<u8> {
    let mut out = Vec::new();
    put(&mut out, keyframe.time_us);
    for DeviceKeyframe { device, totals, blocks, driver } in &keyframe.devices {
        let Totals { live, reserved, peak_live, peak_position, allocations, frees, driver_calls } = *totals;
        for number in
            [u64::from(*device), live, reserved, peak_live, peak_position, allocations, frees, driver_calls]
        {
            put(&mut out, number);
        }
        put_blocks(&mut out, blocks);
        put_blocks(&mut out, driver);
    }
    out
}

fn put_blocks(out: &mut Vec<u8>, blocks: &[Block]) {
    put(out, blocks.len() as u64);
    let mut address = 0;
    let mut born = 0;
    let mut born_us = 0;
    for block in blocks {
        put_step(out, &mut address, block.address);
        put(out, block.size);
        let has_details = !block.details.is_unknown();
        let flag = if has_details { HAS_DETAILS } else { 0 };
        put(out, u64::from(block.stack) | (block.memory as u64) << 32 | flag);
        put_step(out, &mut born, block.born);
        put_step(out, &mut born_us, block.born_us);
        if has_details {
            details::put(out, block.details, block.size);
        }
    }
}

pub fn decode(mut content: &[u8], position: Position) -> Option<Keyframe> {
    let bytes = &mut content;
    let mut keyframe = Keyframe { position, time_us: take(bytes)?, devices: Vec::new() };
    while !bytes.is_empty() {
        keyframe.devices.push(DeviceKeyframe {
            device: take(bytes)?.try_into().ok()?,
            totals: Totals {
                live: take(bytes)?,
                reserved: take(bytes)?,
                peak_live: take(bytes)?,
                peak_position: take(bytes)?,
                allocations: take(bytes)?,
                frees: take(bytes)?,
                driver_calls: take(bytes)?,
            },
            blocks: take_blocks(bytes)?,
            driver: take_blocks(bytes)?,
        });
    }
    Some(keyframe)
}

fn take_blocks(bytes: &mut &[u8]) -> Option<Vec<Block>> {
    let mut address = 0;
    let mut born = 0;
    let mut born_us = 0;
    (0..take(bytes)?)
        .map(|_| {
            let address = take_step(bytes, &mut address)?;
            let size = take(bytes)?;
            let origin = take(bytes)?;
            Some(Block {
                address,
                size,
                stack: origin as u32,
                memory: *Memory::ALL.get(((origin & !HAS_DETAILS) >> 32) as usize)?,
                born: take_step(bytes, &mut born)?,
                born_us: take_step(bytes, &mut born_us)?,
                details: match origin & HAS_DETAILS {
                    0 => Details::default(),
                    _ => details::take(bytes, size)?,
                },
            })
        })
        .collect()
}
