//! Where the driver puts segments. Their order decides which of two equal free blocks is used.

use std::collections::BTreeMap;

const ALIGNMENT: u64 = 2 << 20;
/// Beyond every address that a driver gives.
const END: u64 = 1 << 60;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    /// In the first gap above this address.
    Rising(u64),
    /// In the first gap below it.
    Falling(u64),
    /// Each above all earlier ones, which stands for an allocator that prefers its older segments.
    ByAge,
}

pub(super) struct AddressSpace {
    placement: Placement,
    /// The end of each, by its start.
    gaps: BTreeMap<u64, u64>,
    /// For what has no gap to go to.
    next_unused: u64,
}

impl AddressSpace {
    pub fn new(placement: Placement) -> Self {
        Self { placement, gaps: BTreeMap::from([(0, END)]), next_unused: END }
    }

    pub fn take(&mut self, size: u64, recorded: Option<u64>) -> u64 {
        let size = size.next_multiple_of(ALIGNMENT);
        let recorded = recorded.filter(|_| self.placement != Placement::ByAge);
        let place = recorded.and_then(|address| Some((self.gap_around(address, size)?, address)));
        let Some((start, address)) = place.or_else(|| self.first_gap(size)) else {
            let address = self.next_unused;
            self.next_unused = address.saturating_add(size);
            return address;
        };
        let end = self.gaps.remove(&start).unwrap_or(start);
        for (from, to) in [(start, address), (address + size, end)] {
            if from < to {
                self.gaps.insert(from, to);
            }
        }
        address
    }

    pub fn give_back(&mut self, address: u64, size: u64) {
        if address >= END {
            return;
        }
        let own_end = address + size.next_multiple_of(ALIGNMENT);
        let end = self.gaps.remove(&own_end).unwrap_or(own_end);
        let before = self.gaps.range(..address).next_back().filter(|(_, end)| **end == address);
        let start = before.map_or(address, |(start, _)| *start);
        self.gaps.insert(start, end);
    }

    fn gap_around(&self, address: u64, size: u64) -> Option<u64> {
        let (&start, &end) = self.gaps.range(..=address).next_back()?;
        (address.checked_add(size)? <= end).then_some(start)
    }

    /// The start of the gap, and the address in it.
    fn first_gap(&self, size: u64) -> Option<(u64, u64)> {
        match self.placement {
            Placement::Rising(lowest) => self.gaps.iter().find_map(|(&start, &end)| {
                let address = start.max(lowest);
                (address.checked_add(size)? <= end).then_some((start, address))
            }),
            Placement::Falling(highest) => self.gaps.iter().rev().find_map(|(&start, &end)| {
                let address = end.min(highest).checked_sub(size)?;
                (address >= start).then_some((start, address))
            }),
            Placement::ByAge => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_is_used_again_from_the_side_that_the_driver_starts_at() {
        for (placement, expected) in [
            (Placement::Rising(10 * ALIGNMENT), [10, 12, 10, 13]),
            (Placement::Falling(10 * ALIGNMENT), [8, 7, 9, 5]),
        ] {
            let mut space = AddressSpace::new(placement);
            let first = space.take(2 * ALIGNMENT, None);
            let second = space.take(ALIGNMENT, None);
            space.give_back(first, 2 * ALIGNMENT);
            let later = [1, 2].map(|units| space.take(units * ALIGNMENT, None));
            assert_eq!([first, second, later[0], later[1]].map(|address| address / ALIGNMENT), expected);
        }
    }
}
