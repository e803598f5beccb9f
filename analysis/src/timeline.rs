//! Memory over time, in a bounded number of points however long the run is.

use gpuleak_format::{Device, Mark, MarkKind, Reading};

use crate::{Ledger, Process};

const MOST_POINTS: usize = 1024;
const LIVE: usize = 0;
const RESERVED: usize = 1;
const USED: usize = 2;

/// In bytes. What is unknown is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Levels {
    pub live: u64,
    pub reserved: u64,
    pub used: u64,
}

/// The time from `time_us` to the next point.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    pub time_us: u64,
    pub highest: Levels,
    pub last: Levels,
    marks: u16,
}

#[derive(Clone, Copy, Default)]
struct Bucket {
    /// For each level that changed in it: the highest value and the last.
    levels: [Option<(u64, u64)>; 3],
    marks: u16,
}

#[derive(Clone, Default)]
struct Timeline {
    buckets: Vec<Bucket>,
    /// A bucket lasts two to the power of this many microseconds.
    scale: u32,
}

/// One for each device.
#[derive(Clone)]
pub struct Timelines {
    devices: Vec<Timeline>,
    /// Without PyTorch, what the process took from the driver stands for live and reserved.
    has_blocks: bool,
}

impl Point {
    pub fn marks(&self) -> impl Iterator<Item = MarkKind> {
        MarkKind::ALL.into_iter().filter(|&kind| self.marks >> kind as u16 & 1 == 1)
    }
}

impl Bucket {
    #[inline]
    fn set(&mut self, level: usize, bytes: u64) {
        self.levels[level] =
            Some((self.levels[level].map_or(bytes, |(highest, _)| highest.max(bytes)), bytes));
    }

    fn joined(pair: &[Self]) -> Self {
        let mut both = pair[0];
        for later in &pair[1..] {
            both.marks |= later.marks;
            for (level, (highest, last)) in
                later.levels.iter().enumerate().filter_map(|(level, span)| Some((level, (*span)?)))
            {
                both.set(level, highest);
                both.set(level, last);
            }
        }
        both
    }
}

impl Timelines {
    pub fn new(process: &Process) -> Self {
        Self { devices: Vec::new(), has_blocks: process.has_pytorch() }
    }

    #[inline]
    fn bucket(&mut self, device: Device, time_us: u64) -> &mut Bucket {
        let device = usize::from(device);
        if self.devices.get(device).is_none_or(|line| time_us >> line.scale >= line.buckets.len() as u64) {
            self.make_room(device, time_us);
        }
        let line = &mut self.devices[device];
        &mut line.buckets[(time_us >> line.scale) as usize]
    }

    #[cold]
    fn make_room(&mut self, device: usize, time_us: u64) {
        self.devices.resize_with(self.devices.len().max(device + 1), Timeline::default);
        let line = &mut self.devices[device];
        while time_us >> line.scale >= MOST_POINTS as u64 {
            (line.buckets, line.scale) =
                (line.buckets.chunks(2).map(Bucket::joined).collect(), line.scale + 1);
        }
        line.buckets.resize(line.buckets.len().max((time_us >> line.scale) as usize + 1), Bucket::default());
    }

    /// After each event on the device.
    #[inline]
    pub fn see(&mut self, ledger: &Ledger, device: Device) {
        let Some(on_device) = ledger.device(device) else { return };
        let [live, reserved] = if self.has_blocks {
            [on_device.totals.live, on_device.totals.reserved]
        } else {
            [on_device.driver_bytes(false); 2]
        };
        let bucket = self.bucket(device, ledger.time_us());
        bucket.set(LIVE, live);
        bucket.set(RESERVED, reserved);
    }

    /// Where the events were thinned out, a mark's own figures draw the line.
    pub fn mark(&mut self, mark: &Mark, is_in_gap: bool) {
        let has_blocks = self.has_blocks;
        for figures in &mark.devices {
            let bucket = self.bucket(figures.device, mark.time_us);
            bucket.marks |= 1 << mark.kind as u16;
            let peak = figures.peak_live_bytes.filter(|_| mark.kind == MarkKind::Step);
            let levels = [(LIVE, peak), (LIVE, figures.live_bytes), (RESERVED, figures.reserved_bytes)];
            for (level, bytes) in levels.into_iter().filter(|_| is_in_gap && has_blocks) {
                bytes.into_iter().for_each(|bytes| bucket.set(level, bytes));
            }
        }
    }

    pub fn read(&mut self, reading: &Reading) {
        self.bucket(reading.device, reading.time_us).set(USED, reading.used_bytes);
    }

    pub fn points(&self, device: Device) -> Vec<Point> {
        let Some(line) = self.devices.get(usize::from(device)) else { return Vec::new() };
        // A reading comes late, and what is reserved is used.
        let (mut last, levels) = ([0; 3], |[live, reserved, used]: [u64; 3]| Levels {
            live,
            reserved,
            used: if used > 0 { used.max(reserved) } else { 0 },
        });
        let point = |(index, bucket): (u64, &Bucket)| {
            let highest = [LIVE, RESERVED, USED]
                .map(|level| bucket.levels[level].map_or(0, |span| span.0).max(last[level]));
            last =
                [LIVE, RESERVED, USED].map(|level| bucket.levels[level].map_or(last[level], |span| span.1));
            Point {
                time_us: index << line.scale,
                highest: levels(highest),
                last: levels(last),
                marks: bucket.marks,
            }
        };
        (0..).zip(&line.buckets).map(point).collect()
    }
}

#[cfg(test)]
mod tests {
    use gpuleak_format::{Change, Event};

    use super::*;

    #[test]
    fn a_brief_peak_outlasts_every_halving() {
        let (mut lines, mut ledger) = (Timelines::new(&Process::default()), Ledger::default());
        for time_us in 0..300_000 {
            ledger.apply(&Event {
                time_us,
                device: 0,
                change: Change::Live { bytes: if time_us == 77 { 900 } else { 5 } },
            });
            lines.see(&ledger, 0);
        }
        let points = lines.points(0);
        assert!((MOST_POINTS / 2..=MOST_POINTS).contains(&points.len()));
        assert_eq!([points[0].highest.live, points[0].last.live, points[1].highest.live], [900, 5, 5]);
    }
}
