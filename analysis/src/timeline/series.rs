//! Levels along one axis, in a bounded number of points however long the run is.

use super::{Levels, Point};

#[derive(Clone)]
pub struct Series {
    origin: u64,
    most_points: u64,
    /// A bucket spans two to the power of this.
    scale: u32,
    /// `None` where nothing changed.
    buckets: Vec<Option<Bucket>>,
}

#[derive(Clone, Copy)]
struct Bucket {
    highest: Levels,
    last: Levels,
}

impl Bucket {
    #[inline]
    fn see(&mut self, levels: &Levels) {
        self.highest.raise_to(levels);
        self.last = *levels;
    }

    fn joined(pair: &[Option<Self>]) -> Option<Self> {
        pair.iter().flatten().copied().reduce(|mut both, later| {
            both.see(&later.highest);
            both.see(&later.last);
            both
        })
    }
}

impl Series {
    pub fn new(origin: u64, most_points: u64) -> Self {
        Self { origin, most_points, scale: 0, buckets: Vec::new() }
    }

    #[inline]
    pub fn see(&mut self, at: u64, levels: &Levels) {
        let offset = at.saturating_sub(self.origin);
        if offset >> self.scale >= self.buckets.len() as u64 {
            self.make_room(offset);
        }
        match &mut self.buckets[(offset >> self.scale) as usize] {
            Some(bucket) => bucket.see(levels),
            empty => *empty = Some(Bucket { highest: *levels, last: *levels }),
        }
    }

    #[cold]
    fn make_room(&mut self, offset: u64) {
        while offset >> self.scale >= self.most_points {
            self.buckets = self.buckets.chunks(2).map(Bucket::joined).collect();
            self.scale += 1;
        }
        self.buckets.resize(self.buckets.len().max((offset >> self.scale) as usize + 1), None);
    }

    pub fn step(&self) -> u64 {
        1 << self.scale
    }

    pub fn points(&self) -> Vec<Point> {
        let mut before = Levels::default();
        let point = |(index, bucket): (u64, &Option<Bucket>)| {
            let Bucket { mut highest, last } = bucket.unwrap_or(Bucket { highest: before, last: before });
            // The level from before lasts until the bucket's first change, unless that is its very start.
            if self.scale > 0 {
                highest.raise_to(&before);
            }
            before = last;
            Point { start: self.origin.saturating_add(index << self.scale), highest, last }
        };
        (0..).zip(&self.buckets).map(point).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Role;

    #[test]
    fn a_brief_peak_outlasts_every_halving_with_its_roles() {
        let mut series = Series::new(0, 1024);
        for at in 0..300_000 {
            let (role, live) = if at == 77 { (Role::Activations, 900) } else { (Role::Weights, 5) };
            let mut levels = Levels { live, ..Levels::default() };
            levels.roles.add(role, live);
            series.see(at, &levels);
        }
        let points = series.points();
        assert!((512..=1024).contains(&points.len()));
        assert_eq!([points[0].highest.live, points[0].last.live, points[1].highest.live], [900, 5, 5]);
        assert_eq!([Role::Activations, Role::Weights].map(|role| points[0].highest.roles[role]), [900, 0]);
    }
}
