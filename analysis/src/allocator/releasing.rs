//! The ways in which cached memory goes back to the driver.

use super::pieces::{PieceId, PoolIndex};
use super::{Allocator, CacheId, Card};

impl Allocator {
    pub fn empty_cache(&mut self) {
        self.releases += 1;
        for cache in self.releasable_caches() {
            self.empty(cache);
        }
    }

    /// The graph or `MemPool` that the cache belongs to has gone.
    pub fn end_private_cache(&mut self, cache: CacheId) {
        self.keeps_segments[cache.0 as usize] = false;
        self.empty(cache);
    }

    /// For `max_split_size_mb`: frees the one block that is large enough, or else the largest. Says if that sufficed.
    pub(super) fn release_oversize(&mut self, pool: PoolIndex, size: u64) -> bool {
        let max_split = self.settings.max_split;
        let wanted = size.max(max_split);
        let is_plain_segment =
            |piece: &PieceId| self.pieces[*piece].is_whole_segment() && self.pieces[*piece].mapping.is_none();
        let candidates = match self.pieces.smallest_free(pool, wanted).filter(is_plain_segment) {
            Some(piece) => vec![piece],
            None => self.pieces.free_from(pool, max_split).rev().filter(is_plain_segment).collect(),
        };
        let mut released = 0;
        for piece in candidates {
            if released < wanted {
                released += self.release_segment(piece);
            }
        }
        released >= wanted
    }

    /// PyTorch ignores `garbage_collection_threshold` unless the process has a memory fraction.
    #[inline]
    pub(super) fn collects_garbage(&self) -> bool {
        self.fraction.is_some() && self.settings.garbage_threshold.is_some()
    }

    /// Frees the unused large segments of more than average age, until the reserve is down to the threshold.
    pub(super) fn collect_garbage(&mut self) {
        let Some((fraction, threshold)) = self.fraction.zip(self.settings.garbage_threshold) else { return };
        let allowed = (threshold * self.card.share(fraction) as f64) as u64;
        if self
            .note_need(Card::size_with_share(fraction * threshold, self.reserved), self.reserved <= allowed)
        {
            return;
        }
        // How much it frees depends on the card's size.
        self.like_cards = self.card.total_bytes..self.card.total_bytes + 1;
        let pools = self.releasable_caches().into_iter().map(|cache| PoolIndex::of(cache, false));
        let free = pools.flat_map(|pool| self.pieces.free_from(pool, 0));
        let mut unused = Vec::from_iter(free.filter(|&piece| self.pieces[piece].is_whole_segment()));
        while self.reserved > allowed && !unused.is_empty() {
            let ages = crate::total(unused.iter().map(|&piece| self.pieces.age(piece)));
            let average = ages as f64 / unused.len() as f64;
            let is_old = |piece: &mut PieceId| {
                self.pieces.age(*piece) as f64 >= average && self.pieces[*piece].mapping.is_none()
            };
            let old = Vec::from_iter(unused.extract_if(.., is_old));
            if old.is_empty() {
                break;
            }
            for piece in old {
                self.release_segment(piece);
            }
        }
    }

    pub(super) fn note_released(&mut self, bytes: u64) {
        self.reserved = self.reserved.saturating_sub(bytes);
        self.releases += 1;
    }

    fn releasable_caches(&self) -> Vec<CacheId> {
        (0..)
            .zip(&self.keeps_segments)
            .filter(|(_, keeps)| !**keeps)
            .map(|(index, _)| CacheId(index))
            .collect()
    }

    fn empty(&mut self, cache: CacheId) {
        let pools = [false, true].map(|is_small| PoolIndex::of(cache, is_small));
        let free = Vec::from_iter(pools.into_iter().flat_map(|pool| self.pieces.free_from(pool, 0)));
        for piece in free {
            match self.pieces[piece].mapping {
                Some(mapping) => self.unmap(piece, mapping),
                None if self.pieces[piece].is_whole_segment() => _ = self.release_segment(piece),
                None => {}
            }
        }
    }

    /// Returns its size.
    fn release_segment(&mut self, piece: PieceId) -> u64 {
        let size = self.pieces[piece].size;
        self.addresses.give_back(self.pieces[piece].address, size);
        self.pieces.remove(piece);
        self.note_released(size);
        size
    }
}
