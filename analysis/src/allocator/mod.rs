//! A model of PyTorch's caching allocator on one device. `docs/what-would-fix-it.md` says what it covers.

mod addresses;
mod card;
mod expandable;
mod free_list;
mod pieces;
mod release;
mod releasing;
mod settings;

use std::ops::Range;

use addresses::AddressSpace;
pub use addresses::Placement;
pub use card::Card;
use gpuleak_format::{BlockState, Segment};
pub use pieces::PieceId;
use pieces::{Pieces, PoolIndex, State};
pub use release::Release;
pub use settings::{AllocatorSettings, SettingError};

const MIB: u64 = 1 << 20;
/// Every block is a multiple of it.
const SMALLEST_BLOCK: u64 = 512;
const LARGEST_SMALL_BLOCK: u64 = MIB;
const SMALL_SEGMENT: u64 = 2 * MIB;
/// From this size on, a request gets a segment of its own size, rounded up to the step.
const OWN_SEGMENT_FROM: u64 = 10 * MIB;
const OWN_SEGMENT_STEP: u64 = 2 * MIB;

/// Each stream has a cache of its own in the general pool, and in each private pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CacheId(pub u32);

pub struct Allocator {
    release: Release,
    settings: AllocatorSettings,
    card: Card,
    fraction: Option<f64>,
    pieces: Pieces,
    addresses: AddressSpace,
    /// By cache. A private pool's segments stay until its graph or `MemPool` has gone.
    keeps_segments: Vec<bool>,
    reserved: u64,
    peak_reserved: u64,
    /// What the process took from the driver past the allocator.
    outside: u64,
    like_cards: Range<u64>,
    /// How often it has emptied its cache, or given some of it back.
    releases: u64,
}

impl Allocator {
    pub fn new(release: Release, settings: AllocatorSettings, card: Card, placement: Placement) -> Self {
        Self {
            release,
            fraction: settings.memory_fraction,
            settings,
            card,
            pieces: Pieces::default(),
            addresses: AddressSpace::new(placement),
            keeps_segments: Vec::new(),
            reserved: 0,
            peak_reserved: 0,
            outside: 0,
            like_cards: 0..u64::MAX,
            releases: 0,
        }
    }

    pub fn add_cache(&mut self, is_private: bool) -> CacheId {
        self.keeps_segments.push(is_private);
        self.pieces.add_cache()
    }

    pub fn reserved(&self) -> u64 {
        self.reserved
    }

    pub fn peak_reserved(&self) -> u64 {
        self.peak_reserved
    }

    /// The sizes of the cards on which the same requests to the driver would have been granted and refused.
    pub fn like_cards(&self) -> Range<u64> {
        self.like_cards.clone()
    }

    /// As `torch.cuda.memory._set_allocator_settings` does. PyTorch refuses a text with an error too.
    pub fn change_settings(&mut self, text: &str) {
        if let Ok(settings) = self.settings.changed_to(text, self.release) {
            self.settings = settings;
        }
    }

    /// As `torch.cuda.set_per_process_memory_fraction` does.
    pub fn set_fraction(&mut self, fraction: f64) {
        self.fraction = (fraction < 1.0 || self.release.counts_whole_card_as_fraction()).then_some(fraction);
    }

    /// `None` is an out-of-memory error. A new segment is put at `recorded_address`, if there is one.
    #[inline]
    pub fn allocate(&mut self, bytes: u64, cache: CacheId, recorded_address: Option<u64>) -> Option<PieceId> {
        let size = self.settings.block_size(bytes, self.release);
        let pool = PoolIndex::of(cache, size <= LARGEST_SMALL_BLOCK);
        let piece = self.find_cached(pool, size).or_else(|| self.grow(pool, size, recorded_address))?;
        self.pieces.take(piece);
        if self.should_split(piece, size) {
            let rest = self.pieces.split(piece, size);
            self.pieces.put(rest, State::Free);
        }
        Some(piece)
    }

    #[inline]
    pub fn free(&mut self, piece: PieceId) {
        self.pieces.put_merged(piece, State::Free);
    }

    pub(crate) fn releases(&self) -> u64 {
        self.releases
    }

    pub(crate) fn reset_peak(&mut self, bytes: u64) {
        self.peak_reserved = bytes;
    }

    /// Memory past the allocator, which does not empty its cache to make room for that.
    pub fn allocate_outside(&mut self, bytes: u64) -> bool {
        let has_room = self.driver_has_room(bytes);
        if has_room {
            self.outside += bytes;
        }
        has_room
    }

    pub fn free_outside(&mut self, bytes: u64) {
        self.outside = self.outside.saturating_sub(bytes);
    }

    /// Takes over a segment that was there before the history, and returns its live blocks by address.
    pub(crate) fn restore(&mut self, segment: &Segment, cache: CacheId) -> Vec<(u64, PieceId)> {
        let pool = PoolIndex::of(cache, segment.small);
        let size = segment.size();
        let whole = match segment.expandable {
            true => self.restore_mapping(pool, segment.address, size),
            false => {
                let address = self.addresses.take(size, Some(segment.address));
                Some(self.pieces.add(pool, address, size, None))
            }
        };
        self.add_reserved(size);
        let mut live = Vec::new();
        let mut free = Vec::new();
        let mut address = segment.address;
        let mut next = whole;
        for &(size, state) in segment.blocks.iter().filter(|(size, _)| *size > 0) {
            let Some(piece) = next else { break };
            next = (self.pieces[piece].size > size).then(|| self.pieces.split(piece, size));
            match state {
                BlockState::Free => free.push(piece),
                _ => live.push((address, piece)),
            }
            address = address.saturating_add(size);
        }
        for piece in free {
            self.free(piece);
        }
        live
    }

    /// Whether what is reserved fits the card, if need be after emptying the cache.
    pub(crate) fn settle_restored(&mut self) -> bool {
        if !self.driver_has_room(0) {
            self.empty_cache();
            self.peak_reserved = self.reserved;
        }
        self.driver_has_room(0)
    }

    #[inline]
    fn find_cached(&mut self, pool: PoolIndex, size: u64) -> Option<PieceId> {
        if self.collects_garbage() && !pool.is_small() && !self.keeps_segments[pool.cache().0 as usize] {
            self.pieces.count_search();
        }
        let mut piece = self.pieces.smallest_free(pool, size)?;
        if self.pieces[piece].mapping.is_some() {
            piece = self.prefer_enclosed(piece, pool, size)?;
        }
        let largest = match size < self.settings.max_split {
            true => self.settings.max_split,
            false => size.saturating_add(self.settings.max_non_split_rounding),
        };
        (self.pieces[piece].size < largest).then_some(piece)
    }

    #[inline]
    fn should_split(&self, piece: PieceId, size: u64) -> bool {
        let rest = self.pieces[piece].size - size;
        match self.pieces[piece].pool.is_small() || self.settings.is_expandable {
            true => rest >= SMALLEST_BLOCK,
            false => size < self.settings.max_split && rest > LARGEST_SMALL_BLOCK,
        }
    }

    /// Asks the driver, and after each refusal gives more of the cache back.
    #[cold]
    fn grow(&mut self, pool: PoolIndex, size: u64, recorded_address: Option<u64>) -> Option<PieceId> {
        if self.collects_garbage() {
            self.collect_garbage();
        }
        if let Some(piece) = self.take_from_driver(pool, size, recorded_address) {
            return Some(piece);
        }
        if self.release_oversize(pool, size)
            && let Some(piece) = self.take_from_driver(pool, size, recorded_address)
        {
            return Some(piece);
        }
        self.empty_cache();
        self.take_from_driver(pool, size, recorded_address)
    }

    fn take_from_driver(
        &mut self,
        pool: PoolIndex,
        size: u64,
        recorded_address: Option<u64>,
    ) -> Option<PieceId> {
        let segment_size = self.settings.segment_size(size);
        if !self.fraction_has_room(segment_size) {
            return None;
        }
        if self.settings.is_expandable {
            return self.map_for(pool, size);
        }
        if !self.driver_has_room(segment_size) {
            return None;
        }
        let address = self.addresses.take(segment_size, recorded_address);
        let piece = self.pieces.add(pool, address, segment_size, None);
        self.pieces.put(piece, State::Free);
        self.add_reserved(segment_size);
        Some(piece)
    }

    fn add_reserved(&mut self, bytes: u64) {
        self.reserved = self.reserved.saturating_add(bytes);
        self.peak_reserved = self.peak_reserved.max(self.reserved);
    }

    fn driver_has_room(&mut self, bytes: u64) -> bool {
        let needed =
            crate::total([self.card.unavailable_bytes, self.outside, self.reserved, bytes].into_iter());
        self.note_need(needed, needed <= self.card.total_bytes)
    }

    fn fraction_has_room(&mut self, bytes: u64) -> bool {
        let Some(fraction) = self.fraction else { return true };
        let needed = self.reserved.saturating_add(bytes);
        self.note_need(Card::size_with_share(fraction, needed), needed <= self.card.share(fraction))
    }

    /// Something takes a card of this size. Returns `has_room`.
    fn note_need(&mut self, card_bytes: u64, has_room: bool) -> bool {
        let Range { start, end } = &mut self.like_cards;
        match has_room {
            true => *start = card_bytes.min(self.card.total_bytes).max(*start),
            false => *end = card_bytes.max(self.card.total_bytes + 1).min(*end),
        }
        has_room
    }
}
