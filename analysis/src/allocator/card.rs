//! The memory that an allocator can draw on.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Card {
    pub total_bytes: u64,
    /// What CUDA's context and other processes take.
    pub unavailable_bytes: u64,
}

impl Card {
    /// Larger than any that is made, and small enough for sums of addresses.
    pub const UNLIMITED_BYTES: u64 = 1 << 46;

    pub fn with_total(self, total_bytes: u64) -> Self {
        Self { total_bytes, ..self }
    }

    /// The size of the card of which `bytes` are that fraction.
    pub(super) fn size_with_share(fraction: f64, bytes: u64) -> u64 {
        (bytes as f64 / fraction).ceil() as u64
    }

    /// Rounded down, as PyTorch does.
    pub(super) fn share(self, fraction: f64) -> u64 {
        (fraction * self.total_bytes as f64) as u64
    }
}
