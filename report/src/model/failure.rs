//! The last failed allocation on a device. The fields are the JSON format.

use gpuleak_analysis::{Cache, Case, Failure, ToCome};
use serde::Serialize;

use super::{BreakdownReport, Site, WorkReport};
use crate::findings::HoldingReport;
use crate::text::size;

#[derive(Serialize)]
pub struct FailureReport<'a> {
    pub at: String,
    pub site: Option<Site<'a>>,
    pub requested_bytes: u64,
    pub fatal: bool,
    pub live_bytes: Option<u64>,
    pub live: Vec<HoldingReport<'a>>,
    pub cache: Option<CacheReport<'a>>,
    /// The most that PyTorch could have reserved: the card, or its fraction of it, without what others had.
    pub limit_bytes: Option<u64>,
    #[serde(flatten)]
    pub work: WorkReport<'a>,
    #[serde(flatten)]
    pub breakdown: Option<BreakdownReport<'a>>,
    pub still_to_come: Option<ToComeReport>,
    /// Free memory in PyTorch's segments was a large part of what the request lacked.
    #[serde(skip)]
    pub gaps_matter: bool,
}

#[derive(Serialize)]
pub struct ToComeReport {
    pub gradient_bytes: u64,
    pub optimizer_state_bytes: Option<u64>,
    pub optimizers: Vec<String>,
}

#[derive(Serialize)]
pub struct CacheReport<'a> {
    pub free_bytes: u64,
    pub largest_free_bytes: u64,
    pub deferred_bytes: u64,
    pub pinned_segments: Vec<PinnedReport<'a>>,
}

#[derive(Serialize)]
pub struct PinnedReport<'a> {
    pub bytes: u64,
    pub free_bytes: u64,
    pub stream: u64,
    pub private_pool: bool,
    pub pinned_by: Vec<HoldingReport<'a>>,
}

impl<'a> FailureReport<'a> {
    pub fn of(case: &Case<'a>, failure: Failure) -> Self {
        let process = case.process;
        let cache = |Cache { free_bytes, largest_free_bytes, deferred_bytes, pinned, .. }| {
            let pinned = Vec::into_iter(pinned).map(|segment| PinnedReport {
                bytes: segment.bytes,
                free_bytes: segment.free_bytes,
                stream: segment.stream,
                private_pool: segment.is_private,
                pinned_by: HoldingReport::list(case, segment.pins),
            });
            CacheReport { free_bytes, largest_free_bytes, deferred_bytes, pinned_segments: pinned.collect() }
        };
        let to_come = |ToCome { gradient_bytes, state_bytes, optimizers }| ToComeReport {
            gradient_bytes,
            optimizer_state_bytes: state_bytes,
            optimizers,
        };
        Self {
            gaps_matter: failure.do_gaps_matter(),
            at: failure.mark.to_string(),
            site: Site::of(process, process.stacks.site(failure.mark.stack)),
            requested_bytes: failure.requested_bytes,
            fatal: failure.is_fatal,
            live_bytes: failure.live_bytes,
            live: HoldingReport::list(case, failure.live),
            cache: failure.cache.map(cache),
            limit_bytes: failure.limit_bytes,
            work: WorkReport::of(process, failure.work),
            breakdown: failure.breakdown.map(|breakdown| {
                BreakdownReport::of(case, breakdown, failure.mark.request.map(|request| request.details))
            }),
            still_to_come: failure.to_come.map(to_come),
        }
    }
}

impl PinnedReport<'_> {
    /// "112.0 MiB free of 120.0 MiB".
    pub fn room(&self) -> String {
        let owner = match self {
            Self { private_pool: true, .. } => ", private pool",
            Self { stream: 1.., .. } => ", side stream",
            _ => "",
        };
        format!("{} free of {}{owner}", size(self.free_bytes), size(self.bytes))
    }
}
