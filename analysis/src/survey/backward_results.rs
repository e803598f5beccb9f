//! Learns which of backward's blocks outlast it, for the gradients that autograd did not announce.
//!
//! Those are FSDP's shards and sparse gradients, and all of them in a snapshot, an attached job or format 1.

use gpuleak_format::{Block, ContextId, NO_STACK, Position, StackId};
use gpuleak_libraries::Phase;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Process;

/// After this many passes with no new stack, there is nothing left to learn.
const PASSES_TO_LEARN: u32 = 16;
const MOST_SIGNATURES: usize = 100_000;

/// Blocks that agree in these are taken to have one fate.
type Signature = (StackId, ContextId, u64);

#[derive(Clone, Copy, Default)]
struct Fates {
    freed_within: u64,
    /// After the pass's last allocation, which may have been before its end or after it.
    freed_at_end: u64,
    outlasted: u64,
}

#[derive(Default)]
pub struct BackwardResults {
    fates: FxHashMap<Signature, Fates>,
    /// Where the running pass made its first allocation.
    running_since: Option<Position>,
    /// Since its latest allocation.
    just_freed: Vec<Signature>,
    known_stacks: Vec<bool>,
    passes_without_news: u32,
    weight_sizes: FxHashSet<u64>,
    /// In a snapshot whose other blocks have frames, a block without any comes from autograd's thread.
    first_stackless: Option<Position>,
}

fn size_of(block: &Block) -> u64 {
    block.details.requested_bytes().unwrap_or(block.size)
}

fn signature(block: &Block) -> Signature {
    (block.stack, block.details.context, size_of(block))
}

impl BackwardResults {
    #[inline]
    pub fn is_from_backward(&self, block: &Block, process: &Process) -> bool {
        match process.stacks.purpose(block.stack).phase {
            Some(phase) => phase == Phase::Backward,
            None => block.stack == NO_STACK && self.first_stackless.is_some_and(|first| block.born >= first),
        }
    }

    /// For the blocks that were there when a history began.
    pub(super) fn note_earlier(&mut self, block: &Block, process: &Process) {
        if process.stacks.purpose(block.stack).makes_weights && self.weight_sizes.len() < MOST_SIGNATURES {
            self.weight_sizes.insert(size_of(block));
        }
    }

    #[inline]
    pub(super) fn allocate(&mut self, block: &Block, process: &Process) {
        if !self.is_from_backward(block, process) {
            if process.is_imported && process.stacks.purpose(block.stack).phase == Some(Phase::Forward) {
                self.first_stackless.get_or_insert(block.born);
            }
            self.note_earlier(block, process);
            return self.end_pass();
        }
        self.running_since.get_or_insert(block.born);
        let index = (block.stack as usize).min(process.stacks.count());
        if self.known_stacks.get(index) != Some(&true) {
            self.known_stacks.resize(self.known_stacks.len().max(index + 1), false);
            self.known_stacks[index] = true;
            self.passes_without_news = 0;
        }
        self.settle(|fates| fates.freed_within += 1);
    }

    #[inline]
    pub(super) fn free(&mut self, block: &Block, process: &Process) {
        let is_learning = self.passes_without_news < PASSES_TO_LEARN && self.fates.len() < MOST_SIGNATURES;
        if !is_learning
            || !self.is_from_backward(block, process)
            || process.catalog.flags(block.details).is_gradient
        {
            return;
        }
        match self.running_since {
            Some(start) if block.born >= start => self.just_freed.push(signature(block)),
            _ => self.fates.entry(signature(block)).or_default().outlasted += 1,
        }
    }

    /// Something has happened that is no part of a backward.
    #[inline]
    pub(super) fn end_pass(&mut self) {
        if self.running_since.take().is_some() {
            self.passes_without_news = self.passes_without_news.saturating_add(1);
            self.settle(|fates| fates.freed_at_end += 1);
        }
    }

    #[inline]
    fn settle(&mut self, count: impl Fn(&mut Fates)) {
        for signature in self.just_freed.drain(..) {
            count(self.fates.entry(signature).or_default());
        }
    }

    /// With `may_guess`, so does one that went as its pass ended, if it has the size of a weight.
    #[inline]
    pub fn outlasts_backward(&self, block: &Block, may_guess: bool) -> bool {
        let fates = self.fates.get(&signature(block)).copied().unwrap_or_default();
        let is_like_weight =
            may_guess && (self.weight_sizes.is_empty() || self.weight_sizes.contains(&size_of(block)));
        match is_like_weight {
            true => fates.outlasted + fates.freed_at_end > fates.freed_within,
            false => fates.outlasted > fates.freed_within + fates.freed_at_end,
        }
    }
}
