//! What is live, event by event.

use gpuleak_format::{Block, Change, Device, DeviceKeyframe, Event, Keyframe, Position, Totals};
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
    bytes: u64,
}

impl Blocks {
    /// A block already at that address is one whose free was lost.
    #[inline]
    fn insert(&mut self, block: Block) {
        let replaced = self.by_address.insert(block.address, block);
        self.bytes = self.bytes.saturating_sub(replaced.map_or(0, |old| old.size)).saturating_add(block.size);
    }

    #[inline]
    fn remove(&mut self, address: u64) -> Option<Block> {
        self.by_address.remove(&address).inspect(|block| self.bytes = self.bytes.saturating_sub(block.size))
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
        self.totals.live.saturating_sub(self.blocks.bytes)
    }

    pub fn driver_bytes(&self) -> u64 {
        self.driver.bytes
    }

    fn set_live(&mut self, live: u64, position: Position) {
        self.totals.live = live;
        if live > self.totals.peak_live {
            (self.totals.peak_live, self.totals.peak_position) = (live, position);
        }
    }
}

impl Ledger {
    /// Returns the block that the event frees, if any.
    #[inline]
    pub fn apply(&mut self, event: &Event) -> Option<Block> {
        let block = |address, size, stack| Block {
            address,
            size,
            stack,
            born: self.position,
            born_us: event.time_us,
        };
        let device = entry(&mut self.devices, event.device);
        let mut freed = None;
        match event.change {
            Change::Alloc { address, size, stack } => {
                device.totals.allocations += 1;
                device.blocks.insert(block(address, size, stack));
                device.set_live(device.totals.live.saturating_add(size), self.position + 1);
            }
            Change::Free { address } => {
                device.totals.frees += 1;
                freed = device.blocks.remove(address);
                device.totals.live = device.totals.live.saturating_sub(freed.map_or(0, |block| block.size));
            }
            Change::Reserved { bytes } => device.totals.reserved = bytes,
            Change::Live { bytes } => device.set_live(bytes, self.position + 1),
            Change::DriverAlloc { address, size, stack } => {
                device.totals.driver_calls += 1;
                device.driver.insert(block(address, size, stack));
            }
            Change::DriverFree { address } => {
                device.totals.driver_calls += 1;
                device.driver.remove(address);
            }
        }
        self.position += 1;
        self.time_us = event.time_us;
        freed
    }

    #[inline]
    pub fn position(&self) -> Position {
        self.position
    }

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

    const CHANGES: [Change; 6] = [
        Change::Live { bytes: 100 },
        Change::Alloc { address: 8, size: 512, stack: 1 },
        Change::DriverAlloc { address: 0, size: 4096, stack: 1 },
        Change::Alloc { address: 1024, size: 1024, stack: 2 },
        Change::Free { address: 8 },
        Change::Alloc { address: 8, size: 512, stack: 3 },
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
        assert_eq!((device.untracked_bytes(), device.driver_bytes()), (100, 4096));
        assert_eq!(
            device.block_at(8),
            Some(&Block { address: 8, size: 512, stack: 3, born: 5, born_us: 50 })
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
