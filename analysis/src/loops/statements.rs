//! Undoes what wrapping a statement over several lines does to the allocation stream.

use rustc_hash::FxHashMap;

use super::Part;
use crate::Stacks;
use crate::thresholds::{FEWEST_ITERATIONS, MOST_VISITS_TO_A_LINE};

/// In `a(x)\n+ b(x)` the sum is made on the first line, after the second has run, so that line is entered twice.
/// `lines` are those of one call.
pub fn count_runs(lines: &mut [Part], stacks: &Stacks) {
    let statement = |part: &Part| {
        let frame = stacks.innermost_frame(part.stack)?;
        Some((&frame.function, frame.statement_line.or(frame.line)?))
    };
    let mut runs = FxHashMap::default();
    for part in lines.iter().filter(|part| part.entries >= FEWEST_ITERATIONS) {
        let fewest = runs.entry(statement(part)).or_insert(part.entries);
        *fewest = part.entries.min(*fewest);
    }
    for part in lines {
        let Some(&runs) = statement(part).and_then(|statement| runs.get(&Some(statement))) else { continue };
        if (2..=MOST_VISITS_TO_A_LINE).any(|visits| part.entries.abs_diff(visits * runs) < visits) {
            part.entries = runs;
            part.is_reentered = true;
        }
    }
}
