//! The reasons why a replay's answers are only estimates.

use gpuleak_format::BlockState;

use super::workload::{Request, START};
use super::{Completion, WhatIf};
use crate::Case;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Inexactness {
    NotReproduced,
    /// Blocks waited for other streams, and a trace does not say for how long.
    DeferredFrees,
    Thinned,
    Attached,
    /// A snapshot's history.
    StartsInMidRun,
    LostEvents,
    CutShort,
    /// The run is too long to be replayed whole.
    Abridged {
        skipped_events: u64,
    },
    /// Format 1 has only the blocks' sizes.
    NoRequestedSizes,
    SurvivedFailures,
    /// Memory went back to the driver for no recorded reason.
    InferredEmpties,
    Completed(Completion),
    FindingLeftOut,
}

impl WhatIf<'_> {
    pub(super) fn find_inexactness(&self, skipped_events: u64, is_cut_short: bool) -> Vec<Inexactness> {
        let Case { process, survey, .. } = self.case;
        let requests = &self.schedule.workload.requests;
        let mut segments = survey.snapshots.iter().flat_map(|placed| placed.snapshot.on(self.device));
        let has_deferred = segments.any(|segment| segment.bytes_in(BlockState::Deferred) > 0);
        let has_start = !self.schedule.workload.first_segments.is_empty();
        let is_recorded_block = |request: &&Request| request.is_block() && request.born != START;
        let lacks_sizes = requests.iter().filter(is_recorded_block).all(|request| request.context == 0);
        let all = [
            (!self.proof.is_reproduced, Inexactness::NotReproduced),
            (!self.proof.is_reproduced && has_deferred, Inexactness::DeferredFrees),
            (!process.is_imported && !survey.gaps.is_empty(), Inexactness::Thinned),
            (!process.is_imported && process.before_attach.is_some(), Inexactness::Attached),
            (has_start, Inexactness::StartsInMidRun),
            (process.lost_events > 0, Inexactness::LostEvents),
            (is_cut_short, Inexactness::CutShort),
            (skipped_events > 0, Inexactness::Abridged { skipped_events }),
            (lacks_sizes && !process.is_imported, Inexactness::NoRequestedSizes),
            (!self.proof.unrecorded_empties.is_empty(), Inexactness::InferredEmpties),
            (requests.iter().any(|request| request.was_refused), Inexactness::SurvivedFailures),
        ];
        let found = all.into_iter().filter_map(|(holds, reason)| holds.then_some(reason));
        found.chain(self.completion.map(Inexactness::Completed)).collect()
    }
}
