//! Where one clock's turns began, in bounded memory.

use gpuleak_format::Position;

/// Beyond this many, every other start is dropped.
const MOST_LISTED: usize = 1 << 18;

#[derive(Clone, Default)]
pub struct TurnStarts {
    listed: Vec<Position>,
    /// One turn in two to the power of this is listed.
    stride_bits: u32,
    count: u64,
    latest: Position,
}

impl TurnStarts {
    #[inline]
    pub fn push(&mut self, position: Position) {
        if self.count.is_multiple_of(self.stride()) {
            if self.listed.len() == MOST_LISTED {
                self.listed = self.listed.iter().copied().step_by(2).collect();
                self.stride_bits += 1;
            }
            self.listed.push(position);
        }
        self.count += 1;
        self.latest = position;
    }

    /// How many turns each listed one stands for. It is 1 in all but very long loops.
    pub fn stride(&self) -> u64 {
        1 << self.stride_bits
    }

    /// Where the running turn began.
    #[inline]
    pub fn latest(&self) -> Position {
        self.latest
    }

    /// The listed turn that a position lies in: from 1, or 0 before the loop.
    pub fn turn_at(&self, position: Position) -> u64 {
        self.listed.partition_point(|&start| start <= position) as u64
    }

    /// Where the listed turn after that one begins.
    pub fn next_after(&self, position: Position) -> Option<Position> {
        self.listed.get(self.turn_at(position) as usize).copied()
    }

    pub fn last_turn(&self) -> u64 {
        self.listed.len() as u64
    }

    pub fn count(&self) -> u64 {
        self.count
    }
}
