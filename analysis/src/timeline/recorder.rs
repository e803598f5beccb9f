//! Follows a trace's events, and keeps each device's levels along both axes.

use gpuleak_format::{Change, Device, Event, Mark, MarkKind, Position, Reading, Stretch};
use rustc_hash::FxHashMap;

use super::series::Series;
use super::{Axis, Levels, Tick, Timeline};
use crate::{Case, Ledger, Role, RoleBytes};

const AXES: [Axis; 2] = [Axis::Events, Axis::Time];

pub struct TimelineRecorder {
    ledger: Ledger,
    /// Where it starts on each axis.
    origins: [u64; 2],
    most_points: u64,
    devices: Vec<Line>,
    /// How many of NVML's readings it has taken.
    readings: usize,
}

#[derive(Clone)]
struct Line {
    series: [Series; 2],
    /// By address. A later scan can change what a block is taken for, so what was added is what has to be taken away.
    blocks: FxHashMap<u64, (Role, u64)>,
    roles: RoleBytes,
    used: u64,
}

impl Line {
    #[inline]
    fn put(&mut self, address: u64, block: Option<(Role, u64)>) {
        let old = match block {
            Some(block) => self.blocks.insert(address, block),
            None => self.blocks.remove(&address),
        };
        if let Some((role, size)) = old {
            self.roles[role] = self.roles[role].saturating_sub(size);
        }
        if let Some((role, size)) = block {
            self.roles.add(role, size);
        }
    }

    #[inline]
    fn see(&mut self, position: Position, time_us: u64, mut levels: Levels) {
        // A reading comes late, and what is reserved is used.
        levels.used = if self.used > 0 { self.used.max(levels.reserved) } else { 0 };
        self.series[0].see(position, &levels);
        self.series[1].see(time_us, &levels);
    }
}

impl TimelineRecorder {
    /// It goes on from `ledger`.
    pub fn new(ledger: Ledger, most_points: u64, case: &Case, readings: &[Reading]) -> Self {
        let origins = [ledger.position(), ledger.time_us()];
        let mut recorder = Self { ledger, origins, most_points, devices: Vec::new(), readings: 0 };
        let earlier = readings.partition_point(|reading| reading.time_us <= origins[1]);
        for reading in &readings[..earlier] {
            recorder.line(reading.device).used = reading.used_bytes;
        }
        recorder.readings = earlier;
        recorder.recount_roles(case);
        recorder
    }

    pub fn position(&self) -> Position {
        self.ledger.position()
    }

    #[inline]
    fn line(&mut self, device: Device) -> &mut Line {
        if usize::from(device) >= self.devices.len() {
            let series = self.origins.map(|origin| Series::new(origin, self.most_points));
            let line = Line { series, blocks: Default::default(), roles: Default::default(), used: 0 };
            self.devices.resize(usize::from(device) + 1, line);
        }
        &mut self.devices[usize::from(device)]
    }

    /// Sorts all that is live into roles anew.
    fn recount_roles(&mut self, case: &Case) {
        for device in Vec::from_iter(self.ledger.devices().map(|(device, _)| device)) {
            let blocks = self.ledger.device(device).into_iter().flat_map(|ledger| ledger.blocks());
            let blocks =
                Vec::from_iter(blocks.map(|block| (block.address, (case.role_of(block).0, block.size))));
            let line = self.line(device);
            line.blocks.clear();
            line.roles = RoleBytes::default();
            for (address, block) in blocks {
                line.put(address, Some(block));
            }
            self.note_levels(device, self.ledger.time_us(), case);
        }
    }

    pub fn follow(&mut self, stretch: Stretch, case: &Case, readings: &[Reading]) {
        match stretch {
            Stretch::Events(events) => {
                for event in events {
                    self.read_until(event.time_us, case, readings);
                    self.see(event, case);
                }
            }
            Stretch::Leap(keyframe) => {
                let first = case.marks.partition_point(|mark| mark.position <= self.ledger.position());
                for mark in case.marks[first..].iter().take_while(|mark| mark.position < keyframe.position) {
                    self.see_thinned(mark, case, readings);
                }
                self.ledger = keyframe.into();
                self.recount_roles(case);
            }
        }
    }

    #[inline]
    pub fn see(&mut self, event: &Event, case: &Case) {
        self.ledger.apply(event);
        if let Change::Alloc { address, .. } | Change::Free { address } | Change::Relabel { address, .. } =
            event.change
        {
            let block = self.ledger.device(event.device).and_then(|ledger| ledger.block_at(address));
            let block = block.map(|block| (case.role_of(block).0, block.size));
            self.line(event.device).put(address, block);
        }
        self.note_levels(event.device, event.time_us, case);
    }

    #[inline]
    pub fn read_until(&mut self, time_us: u64, case: &Case, readings: &[Reading]) {
        while let Some(reading) = readings.get(self.readings).filter(|reading| reading.time_us <= time_us) {
            self.readings += 1;
            self.line(reading.device).used = reading.used_bytes;
            self.note_levels(reading.device, reading.time_us.max(self.ledger.time_us()), case);
        }
    }

    #[inline]
    fn note_levels(&mut self, device: Device, time_us: u64, case: &Case) {
        let position = self.ledger.position();
        let ledger = self.ledger.device(device);
        let untracked = ledger.map_or(0, |ledger| ledger.untracked_bytes());
        // Without PyTorch, what the process took from the driver stands for live and reserved.
        let [live, reserved] = match ledger {
            Some(ledger) if ledger.totals.reserved == 0 && !case.process.has_pytorch() => {
                [ledger.driver_bytes(false); 2]
            }
            Some(ledger) => [ledger.totals.live, ledger.totals.reserved],
            None => [0; 2],
        };
        let line = self.line(device);
        let mut roles = line.roles;
        roles.add(Role::Other, untracked);
        line.see(position, time_us, Levels { live, reserved, used: 0, roles });
    }

    /// Where the events were thinned out, a mark's own figures draw the line, and roles are unknown.
    fn see_thinned(&mut self, mark: &Mark, case: &Case, readings: &[Reading]) {
        while let Some(reading) =
            readings.get(self.readings).filter(|reading| reading.time_us <= mark.time_us)
        {
            self.readings += 1;
            self.line(reading.device).used = reading.used_bytes;
        }
        for figures in mark.devices.iter().filter(|_| case.process.has_pytorch()) {
            let peak = figures.peak_live_bytes.filter(|_| mark.kind == MarkKind::Step);
            for live in peak.into_iter().chain(figures.live_bytes) {
                let levels =
                    Levels { live, reserved: figures.reserved_bytes.unwrap_or(0), ..Levels::default() };
                self.line(figures.device).see(mark.position, mark.time_us, levels);
            }
        }
    }

    /// Up to where it has followed.
    pub fn timeline(&self, device: Device, axis: Axis, case: &Case) -> Timeline {
        let side = AXES.iter().position(|known| *known == axis).unwrap_or(0);
        let series = self.devices.get(usize::from(device)).map(|line| &line.series[side]);
        let points = series.map_or(Vec::new(), Series::points);
        let step = series.map_or(1, Series::step);
        let positions = self.origins[0]..=self.ledger.position();
        let mut ticks: Vec<Tick> = Vec::new();
        let mut latest = [None::<usize>; MarkKind::ALL.len()];
        for mark in case.marks.iter().chain(case.working_loop_marks()) {
            if !positions.contains(&mark.position)
                || mark.request.is_some_and(|request| request.device != device)
            {
                continue;
            }
            let tick = Tick { at: axis.of(mark.position, mark.time_us), kind: mark.kind, index: mark.index };
            match latest[mark.kind as usize] {
                Some(index) if ticks[index].at / step == tick.at / step => ticks[index] = tick,
                _ => {
                    latest[mark.kind as usize] = Some(ticks.len());
                    ticks.push(tick);
                }
            }
        }
        let start = self.origins[side];
        let ends = [
            axis.of(self.ledger.position(), self.ledger.time_us()),
            points.last().map_or(0, |last| last.start),
        ];
        let end = ticks.iter().map(|tick| tick.at).chain(ends).fold(start, u64::max).saturating_add(1);
        let counted =
            [MarkKind::Step, MarkKind::Loop].into_iter().find(|&kind| latest[kind as usize].is_some());
        Timeline { axis, span: start.min(end - 1)..end, points, ticks, counted }
    }
}
