//! Where one device's highs fall: in the first steps, and while a checkpoint is loaded.

use gpuleak_format::{Block, MarkKind, Position, StackId, Totals};

use crate::Stacks;

/// A resumed step 1 is compared with fresh steps 1 and 2.
const EARLY_STEPS: usize = 2;

#[derive(Clone, Copy, Debug, Default)]
pub struct EarlyStep {
    /// Just before its first allocation inside a network.
    pub forward: Option<Position>,
    pub peak_bytes: u64,
    pub peak: Position,
}

/// The loaded blocks that were live at the peak.
#[derive(Clone, Copy, Debug, Default)]
pub struct LoadAtPeak {
    pub bytes: u64,
    pub stack: StackId,
    /// The least that loaded blocks came to afterwards, and where.
    pub kept_bytes: u64,
    pub released: Position,
}

#[derive(Clone, Debug, Default)]
pub struct Peaks {
    pub early_steps: [EarlyStep; EARLY_STEPS],
    pub allocations: u64,
    pub peak_live: u64,
    pub peak: Position,
    /// Of the largest allocation.
    pub largest_stack: StackId,
    largest: u64,
    pub peak_reserved: u64,
    /// With the driver allocations that are not PyTorch's.
    pub peak_with_others: u64,
    pub position_with_others: Position,
    pub other_bytes: u64,
    /// Of what did not come straight from a file.
    pub peak_unloaded: u64,
    pub load_at_peak: LoadAtPeak,
    steps: usize,
    loaded_bytes: u64,
    last_load: StackId,
}

impl Peaks {
    #[inline]
    pub fn allocate(&mut self, position: Position, stack: StackId, size: u64, stacks: &Stacks) {
        self.allocations += 1;
        if size > self.largest {
            (self.largest, self.largest_stack) = (size, stack);
        }
        if stacks.is_in_load(stack) {
            (self.loaded_bytes, self.last_load) = (self.loaded_bytes.saturating_add(size), stack);
        }
        if let Some(step) = self.early_steps.get_mut(self.steps).filter(|_| stacks.is_in_forward(stack)) {
            step.forward.get_or_insert(position);
        }
    }

    #[inline]
    pub fn free(&mut self, position: Position, block: &Block, stacks: &Stacks) {
        if stacks.is_in_load(block.stack) {
            self.loaded_bytes = self.loaded_bytes.saturating_sub(block.size);
            if self.loaded_bytes < self.load_at_peak.kept_bytes {
                (self.load_at_peak.kept_bytes, self.load_at_peak.released) = (self.loaded_bytes, position);
            }
        }
    }

    /// After every event.
    #[inline]
    pub fn note(&mut self, position: Position, totals: &Totals) {
        let with_others = totals.live.saturating_add(self.other_bytes);
        if with_others > self.peak_with_others {
            (self.peak_with_others, self.position_with_others) = (with_others, position);
        }
        self.peak_reserved = self.peak_reserved.max(totals.reserved);
        self.peak_unloaded = self.peak_unloaded.max(totals.live.saturating_sub(self.loaded_bytes));
        if totals.live > self.peak_live {
            let bytes = self.loaded_bytes;
            self.load_at_peak =
                LoadAtPeak { bytes, stack: self.last_load, kept_bytes: bytes, released: position };
            (self.peak_live, self.peak) = (totals.live, position);
        }
        if let Some(step) = self.early_steps.get_mut(self.steps).filter(|step| totals.live > step.peak_bytes)
        {
            (step.peak_bytes, step.peak) = (totals.live, position);
        }
    }

    pub fn mark(&mut self, kind: MarkKind) {
        match kind {
            MarkKind::Step => self.steps += 1,
            MarkKind::Resume if self.steps == 0 => self.early_steps = Default::default(),
            _ => {}
        }
    }
}
