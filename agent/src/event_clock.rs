//! The monotonic clock, for less than a system library's call: the processor's counter, from a recent reading of both.
#![allow(unsafe_code)]

use std::cell::Cell;

use gpuleak_format::clock::now_ns;

/// A reading serves for this many ticks, which is under a millisecond. So a counter that jumps does little harm.
const WINDOW_TICKS: u64 = 1 << 20;
/// A reading that took longer was interrupted.
const LONGEST_READING_TICKS: u64 = 1 << 12;
const FRACTION_BITS: u32 = 32;

/// One thread's.
pub struct EventClock {
    /// The ticks and the nanoseconds of the latest reading.
    ticks: Cell<u64>,
    ns: Cell<u64>,
    /// 0 until two readings have given the rate.
    window: Cell<u64>,
    ns_per_tick: Cell<u64>,
}

#[inline(always)]
fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

impl EventClock {
    pub const fn new() -> Self {
        Self { ticks: Cell::new(0), ns: Cell::new(0), window: Cell::new(0), ns_per_tick: Cell::new(0) }
    }

    #[inline(always)]
    pub fn now_ns(&self) -> u64 {
        match ticks().wrapping_sub(self.ticks.get()) {
            passed if passed < self.window.get() => {
                self.ns.get() + ((passed * self.ns_per_tick.get()) >> FRACTION_BITS)
            }
            _ => self.read(),
        }
    }

    /// Up to a window early. Times that repeat take no room in a trace.
    #[inline(always)]
    pub fn roughly_now_ns(&self) -> u64 {
        if ticks().wrapping_sub(self.ticks.get()) < self.window.get() { self.ns.get() } else { self.read() }
    }

    #[cold]
    fn read(&self) -> u64 {
        let before = ticks();
        let ns = now_ns();
        let after = ticks();
        let passed = after.wrapping_sub(self.ticks.get());
        if after.wrapping_sub(before) < LONGEST_READING_TICKS && passed >= WINDOW_TICKS {
            let rate = (u128::from(ns.saturating_sub(self.ns.get())) << FRACTION_BITS) / u128::from(passed);
            // Any real counter makes between a quarter of a tick and sixteen ticks in a nanosecond.
            let is_sound =
                self.ns.get() != 0 && (1 << (FRACTION_BITS - 4)..1 << (FRACTION_BITS + 2)).contains(&rate);
            self.window.set(if is_sound { WINDOW_TICKS } else { 0 });
            self.ns_per_tick.set(rate as u64);
            self.ticks.set(after);
            self.ns.set(ns);
        }
        ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_to_the_systems_clock() {
        let clock = EventClock::new();
        let end = now_ns() + 50_000_000;
        let mut has_used_counter = false;
        while now_ns() < end {
            let before = now_ns();
            let found = clock.now_ns();
            let after = now_ns();
            assert!((before - 10_000..after + 10_000).contains(&found), "{before} {found} {after}");
            has_used_counter |= clock.window.get() != 0;
        }
        assert!(has_used_counter);
    }
}
