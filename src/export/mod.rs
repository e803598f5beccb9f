//! Traces in other tools' formats.

pub mod torch_snapshot;

use anyhow::Result;
use gpuleak_format::{Block, Event, Position};

use crate::trace::Trace;
use crate::view::say;
use crate::view::text::grouped;

/// Viewers give up long before this.
const MOST_EVENTS: u64 = 2_000_000;

/// Visits the events in a span, each with the block that it frees.
fn history(
    trace: &Trace,
    from: Position,
    to: Position,
    mut visit: impl FnMut(&Event, Option<Block>),
) -> Result<()> {
    let start = from.max(to.saturating_sub(MOST_EVENTS));
    if start > from {
        say(format!(
            "only the last {} events are written; choose others with --at and --since",
            grouped(MOST_EVENTS)
        ));
    }
    trace.follow(start, to, |_, event, freed| visit(event, freed))
}
