//! Frees of what was allocated before the attach. While they go on, a full queue looks as if it grew.

use std::ops::Range;

use gpuleak_format::{Change, Device, Event, Position};

#[derive(Default)]
pub struct Elders {
    /// With the size of a block. That of a driver allocation is unknown.
    frees: Vec<(Position, Device, Option<u64>)>,
}

impl Elders {
    /// For an event that freed nothing known. A block's size shows in the total that follows its free.
    #[cold]
    pub fn see(&mut self, position: Position, event: &Event, live_before: u64) {
        match event.change {
            Change::DriverFree { .. } => self.frees.push((position, event.device, None)),
            Change::Live { bytes } if bytes < live_before => {
                self.frees.push((position, event.device, Some(live_before - bytes)))
            }
            _ => {}
        }
    }

    /// How many went in `span` that were about this large, or with `None`, were driver allocations.
    pub fn count(&self, device: Device, span: Range<Position>, size: Option<u64>) -> u64 {
        let is_alike = |other: Option<u64>| match other.zip(size) {
            Some((one, other)) => one / 4 <= other && other / 4 <= one,
            None => other == size,
        };
        self.frees
            .iter()
            .filter(|free| span.contains(&free.0) && free.1 == device && is_alike(free.2))
            .count() as u64
    }
}
