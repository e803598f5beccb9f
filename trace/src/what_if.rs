//! Reads a trace for a replay of its allocator.

use anyhow::Result;
use gpuleak_analysis::Finding;
use gpuleak_analysis::what_if::{MOST_EVENTS_FOR_FINDINGS, MOST_REPLAYED_EVENTS, Recording, WhatIf};
use gpuleak_format::{Device, Position};

use crate::trace::Trace;

impl Trace {
    /// Adds what a replay shows to some of a device's findings. `all` are those of the process.
    pub fn assess<'a>(
        &self,
        device: Device,
        findings: impl Iterator<Item = &'a mut Finding>,
        all: &[Finding],
        ranks: u64,
    ) -> Result<()> {
        let findings = Vec::from_iter(findings.filter(|finding| finding.needs_replay()));
        if findings.is_empty() {
            return Ok(());
        }
        let has_failed = all.iter().any(|finding| finding.device == device && finding.is_fatal_failure());
        let most_events = if has_failed { MOST_REPLAYED_EVENTS } else { MOST_EVENTS_FOR_FINDINGS };
        let what_if = self.what_if(device, all, ranks, most_events)?;
        for finding in findings {
            what_if.assess(finding);
        }
        Ok(())
    }

    /// `findings` are all that the process has. Of a trace with more than `most_events`, it reads the start, the peak and the end.
    pub fn what_if(
        &self,
        device: Device,
        findings: &[Finding],
        ranks: u64,
        most_events: u64,
    ) -> Result<WhatIf<'_>> {
        let case = self.case()?;
        let spans = WhatIf::spans(&case, device, self.last.position(), most_events);
        let gaps = self.gaps();
        let gap_around =
            |position: Position| gaps.iter().find(|gap| gap.start < position && position < gap.end);
        let mut recording = Recording::new(case, device, spans.last().map_or(0, |span| span.end));
        for span in spans {
            let start = gap_around(span.start).map_or(span.start, |gap| gap.end);
            let end = gap_around(span.end).map_or(span.end, |gap| gap.start);
            if start > end {
                continue;
            }
            if start > 0 {
                recording.skip_to(self.ledger_at(start)?.as_ref());
            }
            self.follow(start, end, |ledger, change| match change {
                Some((event, freed)) => recording.see(ledger, event, freed),
                None => recording.leap(ledger),
            })?;
        }
        Ok(WhatIf::of(recording, findings, ranks, self.shortfall.is_some()))
    }
}
