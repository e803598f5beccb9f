//! How much of one stack's memory is alive as each turn of its loop begins.

use gpuleak_format::{Memory, Position};

const FEWEST_RISES: u64 = 3;
const MOST_TEMPORARIES: u64 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Level {
    pub blocks: u64,
    pub bytes: u64,
}

/// The turns since the level last fell by half.
#[derive(Clone, Copy, Debug, Default)]
pub struct Climb {
    pub top: Level,
    /// How many turns began with more blocks than any before, and how many with more bytes.
    pub rises: u64,
    pub swells: u64,
    /// The turn and the bytes of the first swell and of the last.
    first: (u64, u64),
    last: (u64, u64),
    steepest: u64,
    /// By how much it grew in turns that were thinned out.
    unseen: u64,
    /// The blocks of the first swell, if the turns before it were thinned out. Then that is no warm-up.
    pub inherited: Option<u64>,
    pub began: Position,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Trend {
    pub now: Level,
    pub climb: Climb,
    /// The highest of all earlier climbs.
    pub earlier_top: Level,
    pub at_exit: Level,
    pub last_address: u64,
    /// For a stack of driver allocations.
    pub driver: Option<Memory>,
    turn: u64,
    /// The most that was live since the last swell.
    recent_bytes: u64,
    /// It has changed across thinned turns since the last sample.
    leapt: bool,
    /// The start of the last leap that changed it, and its blocks there.
    before_leap: (Position, u64),
    /// Most of its blocks went in turns that were thinned out, from a height that nobody knows.
    pub was_emptied_unseen: bool,
}

impl Trend {
    /// To be called before each change, with the loop's present turn.
    #[inline]
    pub fn catch_up(&mut self, turn: u64, position: Position) {
        if turn > self.turn {
            self.sample(position);
            self.turn = turn;
        }
    }

    #[inline]
    pub fn allocate(&mut self, address: u64, size: u64) {
        self.now = Level { blocks: self.now.blocks + 1, bytes: self.now.bytes.saturating_add(size) };
        (self.recent_bytes, self.last_address) = (self.recent_bytes.max(self.now.bytes), address);
    }

    #[inline]
    pub fn free(&mut self, size: u64) {
        self.now =
            Level { blocks: self.now.blocks.saturating_sub(1), bytes: self.now.bytes.saturating_sub(size) };
    }

    /// A block came or went in turns that were thinned out. Those that went come first.
    pub fn leap(&mut self, from: Position, size: u64, is_new: bool) {
        if self.before_leap.0 != from {
            self.before_leap = (from, self.now.blocks);
        }
        if is_new {
            self.allocate(self.last_address, size)
        } else {
            self.free(size)
        }
        self.leapt = true;
        self.was_emptied_unseen |=
            self.before_leap.1 > MOST_TEMPORARIES && self.now.blocks * 2 < self.before_leap.1;
    }

    #[inline]
    fn sample(&mut self, position: Position) {
        let (now, top) = (self.now, self.climb.top);
        if if top.blocks > 2 { now.blocks * 2 < top.blocks } else { now.bytes < top.bytes / 2 } {
            self.earlier_top = self.earlier_top.max(top);
            self.climb = Climb { began: position, ..Climb::default() };
        }
        let (climb, has_leapt) = (&mut self.climb, std::mem::take(&mut self.leapt));
        climb.rises += u64::from(now.blocks > climb.top.blocks);
        if now.bytes > climb.top.bytes {
            climb.last = (self.turn + 1, now.bytes);
            if climb.swells == 0 {
                (climb.first, climb.inherited) = (climb.last, has_leapt.then_some(now.blocks));
            } else if has_leapt {
                // This turn counts as one of the usual kind.
                let usual = (climb.top.bytes - climb.first.1).saturating_sub(climb.unseen)
                    / (self.turn + 1 - climb.first.0).saturating_sub(1).max(1);
                climb.unseen += (now.bytes - climb.top.bytes).saturating_sub(usual);
            } else {
                climb.steepest = climb.steepest.max(now.bytes - climb.top.bytes);
            }
            climb.swells += 1;
            self.recent_bytes = now.bytes;
        }
        climb.top = climb.top.max(now);
    }

    /// The last turn's survivors count too, if they were there at the exit.
    pub fn rises(&self) -> u64 {
        self.climb.rises + u64::from(self.at_exit.blocks > self.climb.top.blocks)
    }

    /// More blocks turn after turn, and far more than in any earlier round of filling and emptying.
    pub fn accumulates(&self) -> bool {
        self.rises() >= FEWEST_RISES && self.climb.top.blocks >= 2 * self.earlier_top.blocks
    }

    /// Bytes for each turn. The first swell is left out, as it holds the warm-up.
    pub fn slope(&self) -> Option<f64> {
        let Climb { first, last, unseen, .. } = self.climb;
        (last.0 > first.0).then(|| (last.1 - first.1 - unseen) as f64 / (last.0 - first.0) as f64)
    }

    /// Whether the turns since the last swell are no more than its usual pauses.
    pub fn is_still_climbing(&self) -> bool {
        let Climb { first, last, swells, .. } = self.climb;
        swells > 1 && (self.turn - last.0) * (swells - 1) <= 2 * (last.0 - first.0)
    }

    /// The most that outlived a turn, with what the last turn added but without its temporaries.
    pub fn most_bytes(&self) -> u64 {
        let climbed = self.climb.top.bytes;
        let last = if self.at_exit.bytes >= climbed { self.at_exit.bytes } else { self.recent_bytes };
        last.min(climbed.saturating_add(self.climb.steepest)).max(climbed).max(self.earlier_top.bytes)
    }

    /// Without what the first turn left beyond any other's share, such as a workspace made on the same line.
    pub fn grown_bytes(&self) -> u64 {
        let Climb { first, steepest, inherited, .. } = self.climb;
        self.most_bytes() - if inherited.is_some() { 0 } else { first.1.saturating_sub(steepest) }
    }

    pub fn most_within_turns(&self) -> u64 {
        self.recent_bytes
    }

    pub fn turns(&self) -> u64 {
        self.turn
    }
}

impl Level {
    fn max(self, other: Self) -> Self {
        Self { blocks: self.blocks.max(other.blocks), bytes: self.bytes.max(other.bytes) }
    }
}
