//! Node ids by address. Objects that refer to each other are mostly neighbours, so a table for each
//! stretch of memory misses the cache far less than one hash map would.

use rustc_hash::FxHashMap;

use super::graph::NodeId;

/// With the collector's links, no two containers start closer than this.
const SLOT_BITS: usize = 5;
const PAGE_BITS: usize = 13;
const SLOTS: usize = 1 << (PAGE_BITS - SLOT_BITS);

const UNSEEN: u32 = 0;
const LEFT_OUT: u32 = u32::MAX;

#[derive(Default)]
pub struct Index {
    pages: FxHashMap<usize, usize>,
    slots: Vec<u32>,
}

impl Index {
    /// The inner `None` is for an object that the scan leaves out.
    #[inline]
    pub fn get(&self, address: usize) -> Option<Option<NodeId>> {
        match self.slots[self.pages.get(&(address >> PAGE_BITS))? + (address >> SLOT_BITS) % SLOTS] {
            UNSEEN => None,
            LEFT_OUT => Some(None),
            slot => Some(Some(slot - 1)),
        }
    }

    pub fn insert(&mut self, address: usize, node: Option<NodeId>) {
        let page = *self.pages.entry(address >> PAGE_BITS).or_insert_with(|| {
            self.slots.extend([UNSEEN; SLOTS]);
            self.slots.len() - SLOTS
        });
        self.slots[page + (address >> SLOT_BITS) % SLOTS] = node.map_or(LEFT_OUT, |node| node + 1);
    }
}
