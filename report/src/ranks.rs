//! What the ranks of a job have in common, and which of them differ.

use std::cmp::Reverse;

use anyhow::Result;
use gpuleak_analysis::{site_key, stands_out};
use gpuleak_format::{Device, Layer};
use gpuleak_trace::{Moment, Trace};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::live_set::{LiveSet, MemoryFilter};
use super::model::Site;
use super::text::{self, size};

const MOST_OUTLIERS: usize = 8;
const MOST_RUNS: usize = 6;

/// A rank whose peak is well above the others'.
#[derive(Serialize)]
pub struct Outlier<'a> {
    rank: u32,
    pid: Option<u32>,
    peak_live_bytes: u64,
    median_peak_live_bytes: u64,
    /// Where it has most beyond the median rank, at their peaks.
    site: Option<Site<'a>>,
    site_excess_bytes: u64,
}

/// "ranks 0-3, 7".
pub fn listed(ranks: &[u32]) -> String {
    let runs = Vec::from_iter(ranks.chunk_by(|one, next| next - one == 1));
    let run = |run: &&[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    match ranks {
        [only] => format!("rank {only}"),
        _ if runs.len() > MOST_RUNS => format!("{} ranks", ranks.len()),
        _ => format!("ranks {}", runs.iter().map(run).collect::<Vec<_>>().join(", ")),
    }
}

fn highest(trace: &Trace) -> Option<(u64, Device)> {
    trace
        .last
        .devices()
        .map(|(device, ledger)| (ledger.totals.peak_live, device))
        .max()
        .filter(|_| trace.process.sees(Layer::Live))
}

pub fn outliers(traces: &[Trace]) -> Result<Vec<Outlier<'_>>> {
    let mut peaks: Vec<_> =
        traces.iter().filter_map(|trace| Some((highest(trace)?, trace.process.rank?, trace))).collect();
    peaks.sort_by_key(|&((bytes, _), rank, _)| (Reverse(bytes), rank));
    // A worker has its rank's number too.
    let mut seen = FxHashSet::default();
    peaks.retain(|(_, rank, _)| seen.insert(*rank));
    let Some(&((median, usual_device), _, usual)) = peaks.get(peaks.len() / 2) else { return Ok(Vec::new()) };
    let mut found = Vec::new();
    for &((bytes, device), rank, trace) in
        peaks.iter().take(MOST_OUTLIERS).filter(|((bytes, _), ..)| stands_out(*bytes, median))
    {
        let usual: FxHashMap<_, _> = at_peak(usual, usual_device)?
            .into_iter()
            .map(|(site, bytes)| (site.map(|site| site_key(site.frame)), bytes))
            .collect();
        let excess = |(site, bytes): (Option<Site<'_>>, u64)| {
            bytes.saturating_sub(usual.get(&site.map(|site| site_key(site.frame))).copied().unwrap_or(0))
        };
        let most = at_peak(trace, device)?.into_iter().max_by_key(|&row| excess(row));
        found.push(Outlier {
            rank,
            pid: trace.process.pid(),
            peak_live_bytes: bytes,
            median_peak_live_bytes: median,
            site: most.and_then(|(site, _)| site),
            site_excess_bytes: most.map_or(0, excess),
        });
    }
    Ok(found)
}

fn at_peak(trace: &Trace, device: Device) -> Result<Vec<(Option<Site<'_>>, u64)>> {
    let live_set = LiveSet::in_trace(trace, device, Moment::Peak, None, MemoryFilter::Live)?;
    let stacks = &trace.process.stacks;
    Ok(live_set
        .usage
        .sites(stacks)
        .into_iter()
        .map(|found| (found.site.map(|site| stacks.frame(site).into()), found.bytes))
        .collect())
}

impl Outlier<'_> {
    pub fn sentence(&self) -> String {
        format!(
            "Rank {} differs: its peak is {} and the median rank's {}, with {} more from {}.",
            self.rank,
            size(self.peak_live_bytes),
            size(self.median_peak_live_bytes),
            size(self.site_excess_bytes),
            text::site(self.site.map(|site| site.frame))
        )
    }
}
