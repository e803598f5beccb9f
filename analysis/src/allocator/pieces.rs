//! The pieces that segments are cut into, and each pool's lists of those that are not in use.

use std::collections::BTreeMap;
use std::ops::Index;

use super::CacheId;
use super::free_list::FreeList;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PieceId(pub(super) u32);

/// A cache's pool for small blocks, or that for large ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PoolIndex(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// In no list.
    Taken,
    Free,
    /// Addresses of an expandable segment with no memory behind them.
    Unmapped,
}

/// An expandable segment. Its pages are counted from its start.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mapping {
    pub start: u64,
    pub page: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Piece {
    pub address: u64,
    pub size: u64,
    pub pool: PoolIndex,
    pub state: State,
    pub before: Option<PieceId>,
    pub after: Option<PieceId>,
    pub mapping: Option<Mapping>,
    searches_when_freed: u64,
}

#[derive(Default)]
struct Pool {
    free: FreeList,
    unmapped: BTreeMap<u64, PieceId>,
}

#[derive(Default)]
pub(super) struct Pieces {
    all: Vec<Piece>,
    unused: Vec<PieceId>,
    pools: Vec<Pool>,
    /// Of the general pools for large blocks, by which the garbage collector tells a block's age.
    searches: u64,
}

impl PoolIndex {
    pub fn of(cache: CacheId, is_small: bool) -> Self {
        Self(cache.0 * 2 + u32::from(is_small))
    }

    pub fn is_small(self) -> bool {
        self.0 % 2 == 1
    }

    pub fn cache(self) -> CacheId {
        CacheId(self.0 / 2)
    }
}

impl Piece {
    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.size)
    }

    pub fn is_whole_segment(&self) -> bool {
        self.before.is_none() && self.after.is_none()
    }
}

impl Index<PieceId> for Pieces {
    type Output = Piece;

    #[inline]
    fn index(&self, id: PieceId) -> &Piece {
        &self.all[id.0 as usize]
    }
}

impl Pieces {
    pub fn add_cache(&mut self) -> CacheId {
        let cache = CacheId(self.pools.len() as u32 / 2);
        self.pools.extend([Pool::default(), Pool::default()]);
        cache
    }

    /// A new segment, in no list.
    pub fn add(&mut self, pool: PoolIndex, address: u64, size: u64, mapping: Option<Mapping>) -> PieceId {
        self.store(Piece {
            address,
            size,
            pool,
            state: State::Taken,
            before: None,
            after: None,
            mapping,
            searches_when_freed: 0,
        })
    }

    /// For a whole segment.
    pub fn remove(&mut self, id: PieceId) {
        self.take(id);
        self.unused.push(id);
    }

    /// Takes it out of its list.
    #[inline]
    pub fn take(&mut self, id: PieceId) {
        let piece = &mut self.all[id.0 as usize];
        let pool = &mut self.pools[piece.pool.0 as usize];
        match std::mem::replace(&mut piece.state, State::Taken) {
            State::Free => pool.free.remove((piece.size, piece.address)),
            State::Unmapped => _ = pool.unmapped.remove(&piece.address),
            State::Taken => {}
        }
    }

    #[inline]
    pub fn put(&mut self, id: PieceId, state: State) {
        let piece = &mut self.all[id.0 as usize];
        let pool = &mut self.pools[piece.pool.0 as usize];
        piece.state = state;
        piece.searches_when_freed = self.searches;
        match state {
            State::Free => pool.free.insert((piece.size, piece.address), id),
            State::Unmapped => _ = pool.unmapped.insert(piece.address, id),
            State::Taken => {}
        }
    }

    /// Joins it with its neighbours in that state. It keeps its number.
    #[inline]
    pub fn put_merged(&mut self, id: PieceId, state: State) {
        if let Some(before) = self[id].before.filter(|&before| self[before].state == state) {
            let Piece { address, size, before: further, .. } = self[before];
            self.remove(before);
            self.get_mut(id).address = address;
            self.get_mut(id).size += size;
            self.link(further, Some(id));
        }
        if let Some(after) = self[id].after.filter(|&after| self[after].state == state) {
            let Piece { size, after: further, .. } = self[after];
            self.remove(after);
            self.get_mut(id).size += size;
            self.link(Some(id), further);
        }
        self.put(id, state);
    }

    /// Cuts a piece that is in no list to `size`, and returns the rest, which is in none either.
    #[inline]
    pub fn split(&mut self, id: PieceId, size: u64) -> PieceId {
        let whole = self[id];
        let rest = self.store(Piece {
            address: whole.address.saturating_add(size),
            size: whole.size - size,
            ..whole
        });
        self.get_mut(id).size = size;
        self.link(Some(id), Some(rest));
        self.link(Some(rest), whole.after);
        rest
    }

    #[inline]
    pub fn smallest_free(&self, pool: PoolIndex, size: u64) -> Option<PieceId> {
        self.pools[pool.0 as usize].free.first_from(size)
    }

    /// The smallest first.
    #[inline]
    pub fn free_from(&self, pool: PoolIndex, size: u64) -> impl DoubleEndedIterator<Item = PieceId> {
        self.pools[pool.0 as usize].free.all_from(size)
    }

    /// The lowest first.
    pub fn unmapped(&self, pool: PoolIndex) -> impl Iterator<Item = PieceId> {
        self.pools[pool.0 as usize].unmapped.values().copied()
    }

    pub fn count_search(&mut self) {
        self.searches += 1;
    }

    pub fn age(&self, id: PieceId) -> u64 {
        self.searches - self[id].searches_when_freed
    }

    #[inline]
    fn get_mut(&mut self, id: PieceId) -> &mut Piece {
        &mut self.all[id.0 as usize]
    }

    #[inline]
    fn link(&mut self, before: Option<PieceId>, after: Option<PieceId>) {
        if let Some(before) = before {
            self.get_mut(before).after = after;
        }
        if let Some(after) = after {
            self.get_mut(after).before = before;
        }
    }

    #[inline]
    fn store(&mut self, piece: Piece) -> PieceId {
        let Some(id) = self.unused.pop() else {
            self.all.push(piece);
            return PieceId(self.all.len() as u32 - 1);
        };
        *self.get_mut(id) = piece;
        id
    }
}
