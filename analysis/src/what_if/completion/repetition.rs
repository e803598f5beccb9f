//! Plays the latest stretch of a workload once more.

use gpuleak_format::StackId;
use rustc_hash::FxHashMap;

use super::Continued;
use crate::thresholds::SCALAR_BYTES;
use crate::what_if::workload::{Control, NEVER, Request, Time};

impl Continued<'_> {
    /// Copies what came after `from`. A block that has outlived the stretch is freed like the block from the same
    /// stack that the stretch freed. One with no such block is copied only if it `piles_up`.
    pub(super) fn repeat_since(
        &mut self,
        from: Time,
        piles_up: impl Fn(&Request) -> bool,
        adapt: impl Fn(&Request, &mut Request),
    ) {
        let shift = self.now - from;
        let stretch = self.workload.born_in(from + 1..NEVER);
        let requests = &mut self.workload.requests;
        let mut earlier: FxHashMap<StackId, Vec<(u64, Time)>> = FxHashMap::default();
        for request in
            requests[..stretch.start].iter().filter(|request| (from + 1..=self.now).contains(&request.died))
        {
            earlier.entry(request.stack).or_default().push((request.bytes, request.died));
        }
        let mut copies = Vec::new();
        for request in requests[stretch].iter_mut().rev().filter(|request| !request.was_refused) {
            let mut copy = request.copy_at(request.born + shift, NEVER);
            if request.died <= self.now {
                copy.died = request.died + shift;
            } else if let Some(died) =
                earlier.get_mut(&request.stack).and_then(|alike| take_death(alike, request.bytes))
            {
                request.died = died + shift;
            } else if !piles_up(request) {
                continue;
            }
            adapt(request, &mut copy);
            copies.push(copy);
        }
        requests.extend(copies.into_iter().rev());
        let is_in_stretch = |time: Time| from < time && time <= self.now;
        let empties = self
            .workload
            .controls
            .iter()
            .filter(|(time, control)| is_in_stretch(*time) && *control == Control::EmptyCache);
        let empties = Vec::from_iter(empties.map(|(time, _)| (time + shift, Control::EmptyCache)));
        self.workload.controls.extend(empties);
        let boundaries = self.workload.boundaries.iter().filter(|time| is_in_stretch(**time));
        let boundaries = Vec::from_iter(boundaries.map(|time| time + shift));
        self.workload.boundaries.extend(boundaries);
        self.now += shift;
    }
}

/// One line can make several blocks that go at different times, so the latest of the same size is taken. Where sizes
/// have changed it is the latest, but a scalar never stands for a tensor.
fn take_death(alike: &mut Vec<(u64, Time)>, bytes: u64) -> Option<Time> {
    let has_same_size = |(other, _): &(u64, Time)| *other == bytes;
    let is_same_kind = |(other, _): &(u64, Time)| (*other <= SCALAR_BYTES) == (bytes <= SCALAR_BYTES);
    let index = alike.iter().rposition(has_same_size).or_else(|| alike.iter().rposition(is_same_kind))?;
    Some(alike.remove(index).1)
}
