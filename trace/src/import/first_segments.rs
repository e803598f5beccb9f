//! The segments from before a snapshot's history, worked out from those at its end.

use std::collections::BTreeMap;

use gpuleak_format::{BlockState, Device, GENERAL_POOL, Segment};

use super::snapshot::{Action, Contents, Entry};

const SMALL_SEGMENT: u64 = 2 << 20;
/// A large segment is not split for a rest of at most this size, so that belongs to the block before it.
const LARGEST_UNSPLIT: u64 = 1 << 20;

type Segments = BTreeMap<(Device, u64), Segment>;

/// `live` has the size of each block that was live then. Where that is only its request, the rest is added.
pub fn first_segments(contents: &Contents, live: &BTreeMap<(Device, u64), u64>) -> Vec<Segment> {
    let last = contents.segments.segments.iter();
    let mut segments: Segments = last
        .map(|segment| ((segment.device, segment.address), part(segment, segment.address, segment.size())))
        .collect();
    for entry in contents.history.iter().rev() {
        match entry.action {
            Action::Reserve => cut_out(&mut segments, entry),
            Action::Release => {
                let segment = released(contents, &segments, entry);
                segments.insert(entry.block(), segment);
            }
            _ => {}
        }
    }
    let mut joined: Vec<Segment> = Vec::new();
    for segment in segments.into_values() {
        match joined.last_mut().filter(|last| continues(last, &segment)) {
            Some(last) => *last = part(last, last.address, last.size().saturating_add(segment.size())),
            None => joined.push(segment),
        }
    }
    joined.into_iter().map(|segment| filled(segment, live)).collect()
}

fn part(segment: &Segment, address: u64, size: u64) -> Segment {
    let &Segment { device, stream, pool, small, expandable, .. } = segment;
    Segment { device, address, stream, pool, small, expandable, blocks: vec![(size, BlockState::Free)] }
}

fn end_of(segment: &Segment) -> u64 {
    segment.address.saturating_add(segment.size())
}

fn continues(one: &Segment, next: &Segment) -> bool {
    let kind =
        |segment: &Segment| (segment.device, segment.stream, segment.pool, segment.small, segment.expandable);
    one.expandable && kind(one) == kind(next) && end_of(one) == next.address
}

fn cut_out(segments: &mut Segments, entry: &Entry) {
    let end = entry.address.saturating_add(entry.size);
    let below = segments.range((entry.device, 0)..(entry.device, end)).rev();
    let overlapping = below.take_while(|(_, segment)| end_of(segment) > entry.address);
    for key in Vec::from_iter(overlapping.map(|(key, _)| *key)) {
        let Some(segment) = segments.remove(&key) else { continue };
        for (from, to) in [(segment.address, entry.address), (end, end_of(&segment))] {
            if from < to {
                segments.insert((entry.device, from), part(&segment, from, to - from));
            }
        }
    }
}

/// Pages that were unmapped are of the same kind as those beside them.
fn released(contents: &Contents, segments: &Segments, entry: &Entry) -> Segment {
    let own = Segment {
        device: entry.device,
        address: entry.address,
        stream: contents.process.catalog.context(entry.details).map_or(0, |context| context.stream),
        pool: GENERAL_POOL,
        small: entry.size == SMALL_SEGMENT,
        expandable: entry.is_mapping,
        blocks: Vec::new(),
    };
    let before =
        segments.range(..entry.block()).next_back().filter(|(_, other)| end_of(other) == entry.address);
    let after = || segments.get(&(entry.device, entry.address.saturating_add(entry.size)));
    let neighbour = before.map(|(_, segment)| segment).or_else(after);
    let model = neighbour.filter(|other| entry.is_mapping && other.expandable && other.stream == own.stream);
    part(model.unwrap_or(&own), entry.address, entry.size)
}

fn filled(mut segment: Segment, live: &BTreeMap<(Device, u64), u64>) -> Segment {
    let end = end_of(&segment);
    let largest_rest = if segment.small || segment.expandable { 0 } else { LARGEST_UNSPLIT };
    let mut inside = live.range((segment.device, segment.address)..(segment.device, end)).peekable();
    let mut reached = segment.address;
    segment.blocks.clear();
    while let Some((&(_, address), &size)) = inside.next() {
        let room = inside.peek().map_or(end, |((_, next), _)| *next) - address;
        let size = if room.saturating_sub(size) <= largest_rest { room } else { size };
        segment.blocks.extend([(address - reached, BlockState::Free), (size, BlockState::Live)]);
        reached = address + size;
    }
    segment.blocks.push((end - reached, BlockState::Free));
    segment.blocks.retain(|(size, _)| *size > 0);
    segment
}
