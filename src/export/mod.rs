//! Traces in other tools' formats.

pub mod perfetto;
mod perfetto_messages;
pub mod torch_snapshot;

use anyhow::Result;
use gpuleak_analysis::Ledger;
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
    mut visit: impl FnMut(&Ledger, &Event, Option<Block>),
) -> Result<()> {
    let start = from
        .max(to.saturating_sub(MOST_EVENTS))
        .max(trace.gaps().iter().rfind(|gap| gap.end <= to).map_or(0, |gap| gap.end));
    if start > from {
        say(format!(
            "only the last {} events are written; choose others with --at and --since",
            grouped(to - start)
        ));
    }
    trace.follow(start, to, |ledger, change| {
        change.into_iter().for_each(|(event, freed)| visit(ledger, event, freed))
    })
}
