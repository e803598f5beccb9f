//! Decides how often to scan and how far, so that routine scans take at most 2% of a minute.

use std::time::{Duration, Instant};

use gpuleak_format::clock::process_time;
use gpuleak_format::{NextUse, Root, Scan};

use super::modules::Modules;

/// Seconds for the first minute, and a share of the time after it. They are the scanning thread's own seconds, so
/// that a busy machine changes no verdict.
const QUICK: (f64, f64) = (0.25, 0.004);
const FULL: (f64, f64) = (0.8, 0.01);
/// For the quick scans after a failed allocation, and for that at the exit.
const FINAL_QUICK: (f64, f64) = (0.1, 0.001);
/// For the full ones then. Only they can finish in a large heap, so routine scans must not use up their time.
const FINAL_FULL: (f64, f64) = (2.0, 0.004);
/// For the censuses between scans.
const CENSUS: (f64, f64) = (0.15, 0.001);
const FIRST_MINUTE: Duration = Duration::from_secs(60);
const LONGEST_SCAN: Duration = Duration::from_secs(4);
/// For a routine quick scan and the full one after it. With the wait before them and the segments after, the job
/// stands still for less than 250 ms.
const LONGEST_PAUSE: Duration = Duration::from_millis(180);
/// Before its process has run for this long, a full scan would cost more than the rest. Importing PyTorch takes
/// longer, so only forked children are that young.
const AGE_FOR_FULL_SCANS: Duration = Duration::from_millis(500);
/// After this many, a scan goes ahead and leaves out what is changing.
const MOST_POSTPONEMENTS: u32 = 8;
/// With less time than this, a scan would see nothing.
const SHORTEST_SCAN: Duration = Duration::from_millis(10);

/// The number of allocations grows by a factor between these from one scan to the next.
const SPACING: (f64, f64) = (1.25, 4.0);
/// The quick budget should last for this many doublings.
const DOUBLINGS: f64 = 16.0;

/// cuBLAS's workspaces and a few temporaries have no path in any job.
const USUAL: Unexplained = Unexplained { blocks: 3, bytes: 12 << 20, unused_bytes: 1 << 19 };

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    Routine,
    FailedAllocation,
    Exit,
}

struct Budget {
    terms: (f64, f64),
    spent: Duration,
    last: Duration,
}

impl Budget {
    fn new(terms: (f64, f64)) -> Self {
        Self { terms, spent: Duration::ZERO, last: SHORTEST_SCAN }
    }

    /// The time for the next scan, if that is enough for one like the last.
    fn time_for_scan(&self, age: Duration) -> Option<Duration> {
        let earned =
            Duration::from_secs_f64(self.terms.0) + age.saturating_sub(FIRST_MINUTE).mul_f64(self.terms.1);
        Some(earned.saturating_sub(self.spent).min(LONGEST_SCAN)).filter(|&time| time >= self.last)
    }

    fn spend(&mut self, time: Duration) {
        self.spent += time;
        self.last = time.clamp(SHORTEST_SCAN, LONGEST_SCAN);
    }
}

/// What a quick scan leaves for a full one to explain or confirm.
#[derive(Clone, Copy)]
pub struct Unexplained {
    blocks: u64,
    bytes: u64,
    unused_bytes: u64,
}

impl Unexplained {
    /// The bytes are a guess, from the largest tensor of each holder.
    pub fn after(scan: &Scan, live_blocks: u64, live_bytes: u64) -> Self {
        let mut left = Self { blocks: live_blocks, bytes: live_bytes, unused_bytes: 0 };
        for holder in &scan.holders {
            let blocks = holder.addresses.len() as u64;
            let bytes = holder.tensor_bytes.saturating_mul(blocks);
            left.blocks = left.blocks.saturating_sub(blocks);
            left.bytes = left.bytes.saturating_sub(bytes);
            let is_replaced = matches!(
                holder.root,
                Root::Local { next_use: Some(NextUse::Replaced), .. }
                    | Root::Global { next_use: Some(NextUse::Replaced), .. }
            );
            if holder.traits.unused.is_some() && !is_replaced {
                left.unused_bytes = left.unused_bytes.saturating_add(bytes);
            }
        }
        left
    }

    fn doubles(self, known: Self) -> bool {
        self.blocks / 2 > known.blocks
            || self.bytes / 2 > known.bytes
            || self.unused_bytes / 2 > known.unused_bytes
    }
}

pub struct Plan {
    pub modules: Modules,
    began: Instant,
    quick: Budget,
    full: Budget,
    final_quick: Budget,
    final_full: Budget,
    census: Budget,
    last_quick: Duration,
    postponements: u32,
    /// At the last full scan.
    known: Unexplained,
}

impl Plan {
    pub fn new() -> Self {
        let [quick, full, final_quick, final_full] = [QUICK, FULL, FINAL_QUICK, FINAL_FULL].map(Budget::new);
        Self {
            modules: Modules::default(),
            began: Instant::now(),
            quick,
            full,
            final_quick,
            final_full,
            census: Budget::new(CENSUS),
            last_quick: Duration::ZERO,
            postponements: 0,
            known: USUAL,
        }
    }

    pub fn has_time_for_census(&self) -> bool {
        self.census.time_for_scan(self.began.elapsed()).is_some()
    }

    pub fn spend_on_census(&mut self, time: Duration) {
        self.census.spend(time);
    }

    fn budget(&mut self, full: bool, occasion: Occasion) -> &mut Budget {
        match (occasion, full) {
            (Occasion::Routine, true) => &mut self.full,
            (Occasion::Routine, false) => &mut self.quick,
            (_, true) => &mut self.final_full,
            (_, false) => &mut self.final_quick,
        }
    }

    /// The time for a scan. That for a full one allows for the quick one just before it.
    pub fn time_for_scan(&mut self, full: bool, occasion: Occasion) -> Option<Duration> {
        let age = self.began.elapsed();
        let time = self.budget(full, occasion).time_for_scan(age)?;
        let time = match (occasion, full) {
            (Occasion::Routine, true) => time.min(LONGEST_PAUSE.saturating_sub(self.last_quick)),
            // One slow scan must leave time for the next.
            (Occasion::Routine, false) => time.min(LONGEST_PAUSE) / 2,
            _ => time,
        };
        Some(time.max(SHORTEST_SCAN))
    }

    pub fn spend(&mut self, full: bool, occasion: Occasion, time: Duration) {
        self.budget(full, occasion).spend(time);
        self.postponements = 0;
        if !full {
            self.last_quick = time;
        }
    }

    /// Says whether the scan may wait for a better moment.
    pub fn postpone(&mut self, occasion: Occasion) -> bool {
        self.postponements += 1;
        occasion == Occasion::Routine && self.postponements <= MOST_POSTPONEMENTS
    }

    pub fn wants_full_scan(&self, unexplained: Unexplained, occasion: Occasion) -> bool {
        let is_old_enough = occasion == Occasion::FailedAllocation || process_time() >= AGE_FOR_FULL_SCANS;
        is_old_enough && unexplained.doubles(if occasion == Occasion::Routine { self.known } else { USUAL })
    }

    pub fn note_full_scan(&mut self, unexplained: Unexplained) {
        self.known = Unexplained {
            blocks: unexplained.blocks.max(self.known.blocks),
            bytes: unexplained.bytes.max(self.known.bytes),
            unused_bytes: unexplained.unused_bytes.max(self.known.unused_bytes),
        };
    }

    /// How many more allocations to wait for, after `so_far`.
    pub fn gap(&self, so_far: u64) -> u64 {
        let spacing =
            (self.last_quick.as_secs_f64() * DOUBLINGS / QUICK.0).exp2().clamp(SPACING.0, SPACING.1);
        ((so_far as f64 * (spacing - 1.0)) as u64).max(4)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routine_scans_take_no_time_from_those_at_the_end() {
        for occasion in [Occasion::FailedAllocation, Occasion::Exit] {
            let mut plan = Plan::new();
            let at_first = plan.time_for_scan(true, occasion);
            while let Some(time) = plan.time_for_scan(true, Occasion::Routine) {
                plan.spend(true, Occasion::Routine, time);
            }
            assert!(at_first > Some(LONGEST_PAUSE));
            assert_eq!(plan.time_for_scan(true, occasion), at_first);
        }
    }
}
