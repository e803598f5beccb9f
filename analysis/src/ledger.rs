//! What is live, event by event.

use gpuleak_format::{
    Block, Change, Details, Device, DeviceKeyframe, Event, Keyframe, Memory, Position, Stretch, Totals,
};
use rustc_hash::FxHashMap;

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    position: Position,
    time_us: u64,
    /// By index; `None` for a device that has had no event.
    devices: Vec<Option<DeviceLedger>>,
}

#[derive(Clone, Debug, Default)]
pub struct DeviceLedger {
    pub totals: Totals,
    blocks: Blocks,
    driver: Blocks,
}

/// Blocks by address, with their sum.
#[derive(Clone, Debug, Default)]
struct Blocks {
    by_address: FxHashMap<u64, Block>,
    /// By kind of memory.
    bytes: [u64; Memory::ALL.len()],
}

impl Blocks {
    /// A block already at that address is one whose free was lost.
    #[inline]
    fn insert(&mut self, block: Block) {
        self.by_address.insert(block.address, block).inspect(|old| self.subtract(old));
        self.bytes[block.memory as usize] = self.bytes[block.memory as usize].saturating_add(block.size);
    }

    #[inline]
    fn remove(&mut self, address: u64) -> Option<Block> {
        self.by_address.remove(&address).inspect(|block| self.subtract(block))
    }

    #[inline]
    fn subtract(&mut self, block: &Block) {
        self.bytes[block.memory as usize] = self.bytes[block.memory as usize].saturating_sub(block.size);
    }

    fn sorted(&self) -> Vec<Block> {
        let mut blocks: Vec<_> = self.by_address.values().copied().collect();
        blocks.sort_unstable_by_key(|block| block.address);
        blocks
    }
}

impl From<Vec<Block>> for Blocks {
    fn from(list: Vec<Block>) -> Self {
        let mut blocks = Self::default();
        blocks.by_address.reserve(list.len());
        list.into_iter().for_each(|block| blocks.insert(block));
        blocks
    }
}

impl DeviceLedger {
    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.blocks.by_address.values()
    }

    pub fn block_at(&self, address: u64) -> Option<&Block> {
        self.blocks.by_address.get(&address)
    }

    /// Live bytes that no known block accounts for: from before the hook, or of lost events.
    pub fn untracked_bytes(&self) -> u64 {
        self.totals.live.saturating_sub(self.blocks.bytes[Memory::Device as usize])
    }

    /// With PyTorch's segments.
    pub fn driver_allocations(&self) -> impl Iterator<Item = &Block> {
        self.driver.by_address.values().filter(|block| block.memory.is_allocation())
    }

    pub fn bytes_of(&self, memory: Memory) -> u64 {
        self.driver.bytes[memory as usize]
    }

    /// All that the process took on the device. With `pools_make_blocks`, the live blocks lie in a pool.
    pub fn driver_bytes(&self, pools_make_blocks: bool) -> u64 {
        let in_pools = self.bytes_of(Memory::StreamOrdered).saturating_add(if pools_make_blocks {
            self.totals.reserved
        } else {
            0
        });
        let own = [Memory::Device, Memory::Managed, Memory::Array, Memory::Virtual, Memory::GraphReserve];
        // The pools' reserve is polled, so it can lag behind what they have handed out.
        own.map(|memory| self.bytes_of(memory))
            .into_iter()
            .fold(in_pools.max(self.bytes_of(Memory::PoolReserve)), u64::saturating_add)
    }

    #[inline]
    fn set_live(&mut self, live: u64, position: Position) {
        self.totals.live = live;
        if live > self.totals.peak_live {
            (self.totals.peak_live, self.totals.peak_position) = (live, position);
        }
    }
}

impl Ledger {
    /// Returns the block or driver allocation that the event frees, if any.
    #[inline]
    pub fn apply(&mut self, event: &Event) -> Option<Block> {
        let block = |address, size, stack, memory| Block {
            address,
            size,
            stack,
            memory,
            born: self.position,
            born_us: event.time_us,
            details: Details::default(),
        };
        let device = entry(&mut self.devices, event.device);
        let mut freed = None;
        match event.change {
            Change::Alloc { address, size, stack, details } => {
                device.totals.allocations += 1;
                device.blocks.insert(Block { details, ..block(address, size, stack, Memory::Device) });
                device.set_live(device.totals.live.saturating_add(size), self.position + 1);
            }
            Change::Free { address } => {
                device.totals.frees += 1;
                freed = device.blocks.remove(address);
                device.totals.live = device.totals.live.saturating_sub(freed.map_or(0, |block| block.size));
            }
            Change::Relabel { address, context } => {
                if let Some(block) = device.blocks.by_address.get_mut(&address) {
                    block.details.context = context;
                }
            }
            Change::Reserved { bytes } => device.totals.reserved = bytes,
            Change::Live { bytes } => device.set_live(bytes, self.position + 1),
            Change::DriverAlloc { address, size, stack, memory } => {
                device.totals.driver_calls += u64::from(memory.is_allocation());
                device.driver.insert(block(address, size, stack, memory));
            }
            Change::DriverFree { address, .. } => {
                device.totals.driver_calls += 1;
                freed = device.driver.remove(address);
            }
        }
        self.position += 1;
        self.time_us = event.time_us;
        freed
    }

    pub fn follow(&mut self, stretch: Stretch) {
        match stretch {
            Stretch::Events(events) => events.iter().for_each(|event| _ = self.apply(event)),
            Stretch::Leap(keyframe) => *self = keyframe.into(),
        }
    }

    /// Its blocks and driver allocations that `other` lacks, oldest first, and whether each is the driver's.
    pub(crate) fn beyond(&self, other: &Self) -> Vec<(Device, Block, bool)> {
        let (mut found, none) = (Vec::new(), DeviceLedger::default());
        for (device, ours) in self.devices() {
            let theirs = other.device(device).unwrap_or(&none);
            for (ours, theirs, is_drivers) in
                [(&ours.blocks, &theirs.blocks, false), (&ours.driver, &theirs.driver, true)]
            {
                let lacking = ours.by_address.values().filter(|block| {
                    theirs.by_address.get(&block.address).is_none_or(|other| other.born != block.born)
                });
                found.extend(lacking.map(|block| (device, *block, is_drivers)));
            }
        }
        found.sort_unstable_by_key(|(_, block, _)| block.born);
        found
    }

    #[inline]
    pub fn position(&self) -> Position {
        self.position
    }

    #[inline]
    pub fn time_us(&self) -> u64 {
        self.time_us
    }

    #[inline]
    pub fn device(&self, device: Device) -> Option<&DeviceLedger> {
        self.devices.get(usize::from(device))?.as_ref()
    }

    #[inline]
    pub fn totals(&self, device: Device) -> Totals {
        self.device(device).map(|ledger| ledger.totals).unwrap_or_default()
    }

    pub fn devices(&self) -> impl Iterator<Item = (Device, &DeviceLedger)> {
        (0..=Device::MAX).zip(&self.devices).filter_map(|(device, ledger)| Some((device, ledger.as_ref()?)))
    }

    pub fn block_count(&self) -> usize {
        self.devices()
            .map(|(_, ledger)| ledger.blocks.by_address.len() + ledger.driver.by_address.len())
            .sum()
    }

    pub fn keyframe(&self) -> Keyframe {
        let devices = self.devices().map(|(device, DeviceLedger { totals, blocks, driver })| {
            DeviceKeyframe { device, totals: *totals, blocks: blocks.sorted(), driver: driver.sorted() }
        });
        Keyframe { position: self.position, time_us: self.time_us, devices: devices.collect() }
    }
}

impl From<Keyframe> for Ledger {
    fn from(Keyframe { position, time_us, devices }: Keyframe) -> Self {
        let mut ledger = Self { position, time_us, devices: Vec::new() };
        for DeviceKeyframe { device, totals, blocks, driver } in devices {
            *entry(&mut ledger.devices, device) =
                DeviceLedger { totals, blocks: blocks.into(), driver: driver.into() };
        }
        ledger
    }
}

#[inline]
fn entry(devices: &mut Vec<Option<DeviceLedger>>, device: Device) -> &mut DeviceLedger {
    let index = usize::from(device);
    if index >= devices.len() {
        devices.resize(index + 1, None);
    }
    devices[index].get_or_insert_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(ledger: &mut Ledger, changes: &[Change]) {
        for &change in changes {
            ledger.apply(&Event { time_us: ledger.position() * 10, device: 0, change });
        }
    }

    const DETAILS: Details = Details { requested: 500, context: 1, shape: 2 };
    const CHANGES: [Change; 6] = [
        Change::Live { bytes: 100 },
        Change::Alloc { address: 8, size: 512, stack: 1, details: DETAILS },
        Change::DriverAlloc { address: 0, size: 4096, stack: 1, memory: Memory::Virtual },
        Change::Alloc { address: 1024, size: 1024, stack: 2, details: DETAILS },
        Change::Free { address: 8 },
        Change::Alloc { address: 8, size: 512, stack: 3, details: DETAILS },
    ];

    #[test]
    fn the_peak_is_placed_where_it_was_first_reached() {
        let mut ledger = Ledger::default();
        apply(&mut ledger, &CHANGES);
        let device = ledger.device(0).unwrap();
        assert_eq!(
            (device.totals.live, device.totals.peak_live, device.totals.peak_position),
            (1636, 1636, 4)
        );
        assert_eq!((device.untracked_bytes(), device.driver_bytes(false)), (100, 4096));
        assert_eq!(
            device.block_at(8),
            Some(&Block {
                address: 8,
                size: 512,
                stack: 3,
                memory: Memory::Device,
                born: 5,
                born_us: 50,
                details: DETAILS
            })
        );
    }

    #[test]
    fn going_on_from_a_keyframe_is_like_never_stopping() {
        let mut whole = Ledger::default();
        apply(&mut whole, &CHANGES);
        for cut in 0..CHANGES.len() {
            let mut first = Ledger::default();
            apply(&mut first, &CHANGES[..cut]);
            let mut resumed = Ledger::from(first.keyframe());
            apply(&mut resumed, &CHANGES[cut..]);
            assert_eq!(resumed.keyframe(), whole.keyframe());
        }
    }
}
