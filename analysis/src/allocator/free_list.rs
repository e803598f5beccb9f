//! A pool's free pieces, in order of size and address.
//!
//! A replay spends most of its time here. A pool usually has few, for which a sorted vector is several times as
//! fast as a `BTreeMap`. Many are kept in several vectors, so that none is slow to change.

use super::pieces::PieceId;

const LONGEST_RUN: usize = 32;

/// A size and an address.
type Key = (u64, u64);

#[derive(Default)]
pub(super) struct FreeList {
    /// In order. Only a sole one can be empty.
    runs: Vec<Vec<(Key, PieceId)>>,
}

impl FreeList {
    #[inline]
    pub fn insert(&mut self, key: Key, id: PieceId) {
        if self.runs.is_empty() {
            self.runs.push(Vec::new());
        }
        let (run, index) = self.place_of(key);
        self.runs[run].insert(index, (key, id));
        if self.runs[run].len() > LONGEST_RUN {
            let upper = self.runs[run].split_off(LONGEST_RUN / 2);
            self.runs.insert(run + 1, upper);
        }
    }

    #[inline]
    pub fn remove(&mut self, key: Key) {
        let (run, index) = self.place_of(key);
        let Some(entries) = self.runs.get_mut(run).filter(|entries| index < entries.len()) else { return };
        entries.remove(index);
        if entries.is_empty() && self.runs.len() > 1 {
            self.runs.remove(run);
        }
    }

    #[inline]
    pub fn first_from(&self, size: u64) -> Option<PieceId> {
        let (run, index) = self.place_of((size, 0));
        self.runs.get(run)?.get(index).map(|(_, id)| *id)
    }

    pub fn all_from(&self, size: u64) -> impl DoubleEndedIterator<Item = PieceId> {
        let (run, index) = self.place_of((size, 0));
        let first = self.runs.get(run).map_or(&[][..], |entries| &entries[index..]);
        first.iter().chain(self.runs.iter().skip(run + 1).flatten()).map(|(_, id)| *id)
    }

    /// The run and the index of the first entry that is not below a key, or else the end of the last run.
    #[inline]
    fn place_of(&self, key: Key) -> (usize, usize) {
        // One wide comparison has no branch to mispredict.
        let joined = |(size, address): Key| u128::from(size) << 64 | u128::from(address);
        let is_below = |other: Key| joined(other) < joined(key);
        let all_but_last = &self.runs[..self.runs.len().saturating_sub(1)];
        let run =
            all_but_last.partition_point(|entries| entries.last().is_some_and(|(last, _)| is_below(*last)));
        (run, self.runs.get(run).map_or(0, |entries| entries.partition_point(|(other, _)| is_below(*other))))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(16))]

        #[test]
        fn it_keeps_the_order_of_a_sorted_set(keys in prop::collection::vec(0..3000u32, 0..4000)) {
            let mut list = FreeList::default();
            let mut set = BTreeSet::new();
            // The second round takes all of them out again.
            for &number in keys.iter().chain(&keys) {
                let key = (u64::from(number / 10), number.into());
                match set.insert(number) {
                    true => list.insert(key, PieceId(number)),
                    false => {
                        set.remove(&number);
                        list.remove(key);
                    }
                }
                let expected = set.range(number / 10 * 10..).map(|&number| PieceId(number));
                prop_assert_eq!(list.first_from(key.0), expected.clone().next());
                prop_assert!(list.all_from(key.0).take(300).eq(expected.take(300)));
            }
        }
    }
}
