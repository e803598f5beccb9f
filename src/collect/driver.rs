//! Turns the driver's calls into allocations and frees, by the driver's rules for when memory goes.

use std::collections::BTreeMap;
use std::ops::Range;

use gpuleak_format::wire::{Action, DriverCall};
use gpuleak_format::{Change, Device, Memory, StackId};
use rustc_hash::FxHashMap;

/// What has a handle in the place of an address gets a number from here on. No address is this high.
const FIRST_NUMBER: u64 = 1 << 62;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Name {
    Address(u64),
    Array(u64),
    Virtual(u64),
}

#[derive(Clone, Copy)]
struct Entry {
    /// In the trace.
    address: u64,
    device: Device,
    /// The context that it goes with, if any.
    context: Option<u64>,
    /// Its place in the ring.
    born: u64,
    /// Handles and mappings, or opens.
    references: u64,
    memory: Memory,
    size: u64,
    /// Of its call.
    stack: StackId,
    /// That of the unmapped segment which it is taken to bring back.
    segment_stack: Option<StackId>,
    /// It is one of PyTorch's blocks.
    is_block: bool,
}

#[derive(Clone, Copy)]
struct Mapping {
    size: u64,
    handle: u64,
    /// Of the memory, whose handle may have been given out again.
    address: u64,
    born: u64,
    stack: StackId,
}

/// One of PyTorch's, which has live blocks and no memory.
#[derive(Clone, Copy)]
struct UnmappedSegment {
    size: u64,
    stack: StackId,
}

#[derive(Default)]
pub struct DriverBook {
    /// There are allocations from before the attach, whose frees the findings have to know of.
    pub began_in_mid_run: bool,
    entries: FxHashMap<Name, Entry>,
    mappings: BTreeMap<u64, Mapping>,
    /// By address.
    unmapped_segments: BTreeMap<u64, UnmappedSegment>,
    numbers_taken: u64,
    changes: Vec<(Device, Change)>,
}

impl DriverBook {
    /// `offset` is the call's place in the ring. With `pools_make_blocks`, PyTorch uses `cudaMallocAsync`.
    pub fn apply(
        &mut self,
        call: &DriverCall,
        offset: u64,
        stack: StackId,
        pools_make_blocks: bool,
    ) -> Vec<(Device, Change)> {
        let DriverCall { address, size, entered_at, .. } = *call;
        let entry = |memory, context| Entry {
            address,
            device: call.device,
            context,
            born: offset,
            references: 1,
            memory,
            size,
            stack,
            segment_stack: None,
            is_block: false,
        };
        let by_address = Name::Address(address);
        match call.action {
            Action::Alloc(Memory::Imported) if self.is_imported(by_address) => self.retain(by_address),
            Action::Alloc(Memory::Array) => {
                self.add(Name::Array(address), entry(Memory::Array, Some(call.context)))
            }
            Action::Alloc(Memory::StreamOrdered) => self.add(by_address, entry(Memory::StreamOrdered, None)),
            Action::Alloc(memory) => self.add(by_address, entry(memory, Some(call.context))),
            Action::DevicePoolAlloc => {
                self.add(
                    by_address,
                    Entry { is_block: pools_make_blocks, ..entry(Memory::StreamOrdered, None) },
                );
            }
            Action::HostPoolAlloc => self.add(by_address, entry(Memory::Pinned, None)),
            Action::Create(memory) => {
                // Only the mapping will tell. Until then it would count twice, as PyTorch's and as other memory.
                let alike = self.unmapped_segments.values().find(|segment| segment.size == size);
                let segment_stack = alike.map(|segment| segment.stack);
                self.add(Name::Virtual(address), Entry { segment_stack, ..entry(memory, None) });
            }
            Action::Free if self.began_in_mid_run && !self.entries.contains_key(&by_address) => {
                self.free(entry(Memory::Device, None), false)
            }
            Action::Free => self.release(by_address, |entry| entry.born < entered_at),
            Action::FreeArray => self.release(Name::Array(address), |entry| entry.born < entered_at),
            Action::Release => self.release(Name::Virtual(address), |entry| entry.born < entered_at),
            Action::Retain => self.retain(Name::Virtual(address)),
            Action::Map => self.map(call, offset),
            Action::Unmap => self.unmap(address, size, entered_at),
            Action::EndContext => {
                let mut ended: Vec<_> =
                    self.entries.extract_if(|_, entry| entry.context == Some(call.context)).collect();
                ended.sort_by_key(|(_, entry)| entry.born);
                for (_, entry) in ended {
                    self.free(entry, true);
                }
            }
            Action::Refused(_) => {}
        }
        std::mem::take(&mut self.changes)
    }

    /// Before the call that unmaps this range, in which PyTorch has live blocks.
    pub fn note_unmapping_of_blocks(&mut self, range: Range<u64>) {
        for (&address, mapping) in self.mappings.range(range) {
            self.unmapped_segments
                .insert(address, UnmappedSegment { size: mapping.size, stack: mapping.stack });
        }
    }

    fn is_imported(&self, name: Name) -> bool {
        self.entries.get(&name).is_some_and(|entry| entry.memory == Memory::Imported)
    }

    fn add(&mut self, name: Name, mut entry: Entry) {
        if !matches!(name, Name::Address(_)) {
            self.numbers_taken += 1;
            entry.address = FIRST_NUMBER + self.numbers_taken;
        }
        // The driver has given the name out again, so the call that freed it is only late.
        if let Some(old) = self.entries.insert(name, entry) {
            self.free(old, false);
        }
        self.announce(entry);
    }

    fn announce(&mut self, entry: Entry) {
        let Entry { address, memory, size, .. } = entry;
        let stack = entry.segment_stack.unwrap_or(entry.stack);
        let change = if entry.is_block {
            Change::Alloc { address, size, stack, details: Default::default() }
        } else {
            Change::DriverAlloc { address, size, stack, memory }
        };
        self.changes.push((entry.device, change));
    }

    fn free(&mut self, Entry { address, device, is_block, .. }: Entry, with_context: bool) {
        self.changes.push((
            device,
            if is_block { Change::Free { address } } else { Change::DriverFree { address, with_context } },
        ));
    }

    /// Another process's memory has no entry.
    fn retain(&mut self, name: Name) {
        if let Some(entry) = self.entries.get_mut(&name) {
            entry.references += 1;
        }
    }

    fn release(&mut self, name: Name, is_meant: impl Fn(&Entry) -> bool) {
        let Some(entry) = self.entries.get_mut(&name).filter(|entry| is_meant(entry)) else { return };
        entry.references -= 1;
        if entry.references == 0
            && let Some(entry) = self.entries.remove(&name)
        {
            self.free(entry, false);
        }
    }

    fn map(&mut self, call: &DriverCall, born: u64) {
        let size = call.size;
        let handle = call.handle;
        self.retain(Name::Virtual(handle));
        let before = self.mappings.range(..call.address).next_back();
        let overlapping = before.filter(|(start, old)| start.saturating_add(old.size) > call.address);
        let start = overlapping.map_or(call.address, |(start, _)| *start);
        self.unmap(start, (call.address - start).saturating_add(size), born);
        let segment_stack = self.unmapped_segments.remove(&call.address).map(|segment| segment.stack);
        let Some(entry) = self.entries.get_mut(&Name::Virtual(handle)) else { return };
        let is_first_mapping = entry.references == 2;
        let was_mistaken = is_first_mapping && entry.segment_stack != segment_stack;
        if was_mistaken {
            entry.segment_stack = segment_stack;
        }
        let entry = *entry;
        let stack = entry.segment_stack.unwrap_or(entry.stack);
        self.mappings.insert(call.address, Mapping { size, handle, address: entry.address, born, stack });
        if was_mistaken {
            self.free(entry, false);
            self.announce(entry);
        }
    }

    /// One call can end several mappings.
    fn unmap(&mut self, start: u64, size: u64, entered_at: u64) {
        let within = self
            .mappings
            .range(start..start.saturating_add(size))
            .filter(|(_, mapping)| mapping.born < entered_at);
        for (start, mapping) in within.map(|(start, mapping)| (*start, *mapping)).collect::<Vec<_>>() {
            self.mappings.remove(&start);
            self.release(Name::Virtual(mapping.handle), |entry| entry.address == mapping.address);
        }
    }
}
