//! Expandable segments: a range of addresses for each pool, in which pages are mapped as they are needed.

use super::pieces::{Mapping, PieceId, PoolIndex, State};
use super::{Allocator, SMALL_SEGMENT};

impl Allocator {
    /// A block that borders on unmapped addresses counts with those, so that it is the last to be used.
    pub(super) fn prefer_enclosed(&self, smallest: PieceId, pool: PoolIndex, size: u64) -> Option<PieceId> {
        if !self.settings.is_expandable {
            return self.pieces.free_from(pool, size).find(|&piece| self.pieces[piece].mapping.is_none());
        }
        let reach = |piece: PieceId| {
            let unmapped =
                self.pieces[piece].after.filter(|&after| self.pieces[after].state == State::Unmapped);
            self.pieces[piece].size + unmapped.map_or(0, |after| self.pieces[after].size)
        };
        let mut chosen = smallest;
        for next in self.pieces.free_from(pool, size).skip(1) {
            if self.pieces[chosen].mapping.is_none() || reach(next) >= reach(chosen) {
                break;
            }
            chosen = next;
        }
        Some(chosen)
    }

    /// Returns a free piece of at least `size`. What was mapped before a refusal stays mapped.
    pub(super) fn map_for(&mut self, pool: PoolIndex, size: u64) -> Option<PieceId> {
        let mut piece = self.lowest_with_room(pool, size).unwrap_or_else(|| self.add_mapping(pool, None));
        if self.pieces[piece].state == State::Unmapped {
            self.map(piece, size)?;
        }
        while self.pieces[piece].size < size {
            let lacking = size - self.pieces[piece].size;
            piece = self.pieces[piece].after?;
            self.map(piece, lacking)?;
        }
        Some(piece)
    }

    /// Gives back the whole pages in a free piece, and its segment if nothing else is mapped in that.
    pub(super) fn unmap(&mut self, mut piece: PieceId, Mapping { start, page }: Mapping) {
        let from = start + (self.pieces[piece].address - start).next_multiple_of(page);
        let to = start + (self.pieces[piece].end() - start) / page * page;
        if from >= to {
            return;
        }
        self.pieces.take(piece);
        if from > self.pieces[piece].address {
            let before = piece;
            piece = self.pieces.split(before, from - self.pieces[before].address);
            self.pieces.put(before, State::Free);
        }
        if to < self.pieces[piece].end() {
            let after = self.pieces.split(piece, to - from);
            self.pieces.put(after, State::Free);
        }
        self.pieces.put_merged(piece, State::Unmapped);
        self.note_released(to - from);
        if self.pieces[piece].is_whole_segment() {
            self.addresses.give_back(start, self.pieces[piece].size);
            self.pieces.remove(piece);
        }
    }

    /// For a mapped range from before the history. Ranges come in rising order. It returns a piece in no list.
    pub(super) fn restore_mapping(&mut self, pool: PoolIndex, address: u64, size: u64) -> Option<PieceId> {
        let has_range = |piece: &PieceId| {
            self.pieces[*piece].address <= address
                && address.saturating_add(size) <= self.pieces[*piece].end()
        };
        let known = self.pieces.unmapped(pool).find(has_range);
        let mut piece = known.unwrap_or_else(|| self.add_mapping(pool, Some(address)));
        let offset = known.map_or(0, |piece| address - self.pieces[piece].address);
        if self.pieces[piece].size < offset + size {
            return None;
        }
        self.pieces.take(piece);
        if offset > 0 {
            let before = piece;
            piece = self.pieces.split(before, offset);
            self.pieces.put(before, State::Unmapped);
        }
        self.leave_rest_unmapped(piece, size);
        Some(piece)
    }

    fn lowest_with_room(&self, pool: PoolIndex, size: u64) -> Option<PieceId> {
        let is_unused = |piece: &PieceId| self.pieces[*piece].state != State::Taken;
        let has_room = |first: &PieceId| {
            let run =
                std::iter::successors(Some(*first), |&piece| self.pieces[piece].after).take_while(is_unused);
            let mut sums = run.scan(0, |sum, piece| {
                *sum += self.pieces[piece].size;
                Some(*sum)
            });
            sums.any(|sum| sum >= size)
        };
        let with_free_neighbour =
            |piece: PieceId| self.pieces[piece].before.filter(is_unused).unwrap_or(piece);
        self.pieces.unmapped(pool).map(with_free_neighbour).find(has_room)
    }

    /// PyTorch reserves addresses for an eighth more than the card has.
    fn add_mapping(&mut self, pool: PoolIndex, recorded_address: Option<u64>) -> PieceId {
        let page = if pool.is_small() { SMALL_SEGMENT } else { self.settings.large_segment };
        let size = (self.card.total_bytes + self.card.total_bytes / 8).max(1).next_multiple_of(page);
        let start = recorded_address.unwrap_or_else(|| self.addresses.take(size, None));
        let piece = self.pieces.add(pool, start, size, Some(Mapping { start, page }));
        self.pieces.put(piece, State::Unmapped);
        piece
    }

    /// Maps the start of an unmapped piece, which then takes in its free neighbours.
    fn map(&mut self, piece: PieceId, bytes: u64) -> Option<()> {
        let mapping = self.pieces[piece].mapping.filter(|_| self.pieces[piece].state == State::Unmapped)?;
        let size = bytes.next_multiple_of(mapping.page).min(self.pieces[piece].size);
        self.driver_has_room(size).then_some(())?;
        self.pieces.take(piece);
        self.leave_rest_unmapped(piece, size);
        self.pieces.put_merged(piece, State::Free);
        self.add_reserved(size);
        Some(())
    }

    fn leave_rest_unmapped(&mut self, piece: PieceId, size: u64) {
        if self.pieces[piece].size > size {
            let rest = self.pieces.split(piece, size);
            self.pieces.put(rest, State::Unmapped);
        }
    }
}
