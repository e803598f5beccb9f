//! The most that was live in a span of a trace.

use std::ops::Range;

use anyhow::Result;
use gpuleak_format::{Device, MarkKind, Position};

use crate::trace::Trace;

impl Trace {
    /// Both ends count. It is `None` if the answer was thinned out.
    pub fn peak_between(&self, device: Device, from: Position, to: Position) -> Result<Option<u64>> {
        let totals = self.last.totals(device);
        if (from..=to).contains(&totals.peak_position) {
            return Ok(Some(totals.peak_live));
        }
        let by_marks =
            MarkKind::ALL.into_iter().filter_map(|kind| self.peak_by_marks(kind, device, from, to));
        let (mut peak, unknown_spans) = match by_marks.max_by_key(|(span, _)| span.end - span.start) {
            Some((known, peak)) => {
                let edges = [from..known.start, known.end..to];
                (peak, Vec::from_iter(edges.into_iter().filter(|edge| !edge.is_empty())))
            }
            None => (0, Vec::from([Range { start: from, end: to }])),
        };
        for span in unknown_spans {
            let Some(replayed) = self.peak_by_replay(device, span)? else { return Ok(None) };
            peak = peak.max(replayed);
        }
        Ok(Some(peak))
    }

    /// A mark has the peak since the previous one of its kind. So these cover a span with no replay, even a thinned one.
    fn peak_by_marks(
        &self,
        kind: MarkKind,
        device: Device,
        from: Position,
        to: Position,
    ) -> Option<(Range<Position>, u64)> {
        let first = self.marks.partition_point(|mark| mark.position < from);
        let inside = self.marks[first..].iter().take_while(|mark| mark.position <= to);
        let mut marks = inside.filter(|mark| mark.kind == kind);
        let start = if from == 0 { 0 } else { marks.next()?.position };
        let mut covered = None;
        let mut peak = 0;
        for mark in marks {
            // A mark leaves out the devices that have had no event yet.
            peak = peak.max(mark.figures(device).map_or(Some(0), |figures| figures.peak_live_bytes)?);
            covered = Some(start..mark.position);
        }
        Some((covered?, peak))
    }

    fn peak_by_replay(&self, device: Device, span: Range<Position>) -> Result<Option<u64>> {
        if !self.is_whole_in(&span) {
            return Ok(None);
        }
        let mut peak = self.ledger_at(span.start)?.totals(device).live;
        self.follow(span.start, span.end, |ledger, _| {
            if ledger.position() >= span.start {
                peak = peak.max(ledger.totals(device).live);
            }
        })?;
        Ok(Some(peak))
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn between_any_two_marks_it_is_the_highest_level_of_a_full_replay() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../sample-traces/fabric-loop-keep.gpuleak");
        let trace = Trace::open(&path).unwrap();
        let mut levels = vec![0];
        trace.follow(0, trace.last.position(), |ledger, _| levels.push(ledger.totals(0).live)).unwrap();
        let mut positions =
            Vec::from_iter([0].into_iter().chain(trace.marks.iter().map(|mark| mark.position)));
        positions.dedup();
        assert!(positions.len() > 10);
        for (index, &from) in positions.iter().enumerate().step_by(2) {
            for &to in positions[index..].iter().step_by(3) {
                let expected = levels[from as usize..=to as usize].iter().max().copied();
                assert_eq!(trace.peak_between(0, from, to).unwrap(), expected, "{from} to {to}");
            }
        }
    }
}
