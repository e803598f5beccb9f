//! The allocator's segments at any moment, although it was asked for them only at some.

use gpuleak_format::{BlockState, Device, GENERAL_POOL, Memory, Segment};

use super::Survey;
use crate::{DeviceLedger, Ledger, Process};

const LARGEST_SMALL_SEGMENT: u64 = 2 << 20;

/// How the segments of a moment are known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Basis {
    Recorded,
    /// Their bounds are known, and the live blocks are laid into them.
    Derived,
    /// Some are missing, and a block outside all that are known stands as a segment of its own.
    Partial,
}

impl Survey {
    pub fn segments_in(&self, process: &Process, ledger: &Ledger, device: Device) -> (Vec<Segment>, Basis) {
        let Some(on_device) = ledger.device(device) else { return (Vec::new(), Basis::Recorded) };
        let next = self.snapshots.partition_point(|placed| placed.position <= ledger.position());
        let recorded =
            |index: usize| Some(Vec::from_iter(self.snapshots.get(index)?.snapshot.on(device).cloned()));
        let before = next.checked_sub(1).and_then(recorded);
        let after = recorded(next);
        if let Some(segments) =
            before.clone().filter(|_| self.snapshots[next - 1].position == ledger.position())
        {
            return (segments, Basis::Recorded);
        }
        let described = Vec::from_iter(before.iter().chain(&after).flatten());
        let taken = on_device
            .driver_allocations()
            .filter(|found| found.memory == Memory::Device && process.is_segment(found.stack));
        let from_driver = taken.map(|found| {
            let known = described
                .iter()
                .find(|segment| segment.address == found.address && segment.size() == found.size);
            known.map_or_else(|| bare(device, found.address, found.size), |&segment| segment.clone())
        });
        let mut from_driver = filled(from_driver.collect(), device, on_device);
        for segment in &mut from_driver {
            let first =
                segment.pieces(BlockState::Live).next().and_then(|(address, _)| on_device.block_at(address));
            if let Some((block, context)) =
                first.and_then(|block| Some((block, process.catalog.context(block.details)?)))
            {
                segment.stream = context.stream;
                let private_pool =
                    process.catalog.pool_of(device, block).filter(|&pool| pool != GENERAL_POOL);
                segment.pool = private_pool.unwrap_or(segment.pool);
            }
        }
        let adds_up = |segments: &Vec<Segment>| {
            segments.iter().map(Segment::size).fold(0, u64::saturating_add) == on_device.totals.reserved
                && on_device.untracked_bytes() == 0
        };
        let from_snapshots = before
            .into_iter()
            .chain(after)
            .filter(adds_up)
            .map(|segments| filled(segments, device, on_device));
        match [from_driver.clone()].into_iter().chain(from_snapshots).find(adds_up) {
            Some(segments) => (segments, Basis::Derived),
            None => (from_driver, Basis::Partial),
        }
    }
}

fn bare(device: Device, address: u64, size: u64) -> Segment {
    let small = size <= LARGEST_SMALL_SEGMENT;
    Segment {
        device,
        address,
        stream: 0,
        pool: (0, 0),
        small,
        expandable: false,
        blocks: vec![(size, BlockState::Free)],
    }
}

fn filled(mut segments: Vec<Segment>, device: Device, ledger: &DeviceLedger) -> Vec<Segment> {
    segments.sort_by_key(|segment| segment.address);
    let mut blocks = Vec::from_iter(ledger.blocks());
    blocks.sort_unstable_by_key(|block| block.address);
    let mut blocks = blocks.into_iter().peekable();
    let mut strays = Vec::new();
    for segment in &mut segments {
        let mut reached = segment.address;
        let end = segment.address.saturating_add(segment.size());
        segment.blocks.clear();
        while let Some(block) = blocks.next_if(|block| block.address < end) {
            if block.address >= reached && block.size <= end - block.address {
                segment
                    .blocks
                    .extend([(block.address - reached, BlockState::Free), (block.size, BlockState::Live)]);
                reached = block.address + block.size;
            } else {
                strays.push(block);
            }
        }
        segment.blocks.push((end - reached, BlockState::Free));
        segment.blocks.retain(|(size, _)| *size > 0);
    }
    let alone = strays.into_iter().chain(blocks).map(|block| Segment {
        blocks: vec![(block.size, BlockState::Live)],
        ..bare(device, block.address, block.size)
    });
    segments.extend(alone);
    segments
}
