//! Blocks that were freed, but cannot be used again until another stream gets to them.

use gpuleak_format::Device;

use super::{Case, Finding, Kind, MIB, Severity, total};
use crate::survey::PlacedSnapshot;
use crate::units::count;

/// A prefetcher keeps a batch or two waiting by design.
const FEWEST_WASTED_BLOCKS: usize = 8;

pub fn find(case: &Case) -> Vec<Finding> {
    case.survey.peaks.keys().filter_map(|&device| on_device(case, device)).collect()
}

fn on_device(case: &Case, device: Device) -> Option<Finding> {
    let waiting = |placed: &PlacedSnapshot| {
        Vec::from_iter(
            placed.deferred.iter().filter(|block| block.0 == device).map(|&(_, stack, size)| (stack, size)),
        )
    };
    // At the exit, blocks still count as waiting only because no allocation has asked since.
    let in_mid_run = case.survey.snapshots.iter().filter(|placed| placed.position < case.survey.end);
    let blocks = in_mid_run.map(waiting).max_by_key(|blocks| total(blocks.iter().map(|block| block.1)))?;
    let bytes = total(blocks.iter().map(|block| block.1));
    if bytes < MIB || !case.is_large(device, bytes) {
        return None;
    }
    let is_waste = blocks.len() >= FEWEST_WASTED_BLOCKS && bytes >= case.peak(device) / 4;
    let advice =
        "Make the allocating stream wait for the other one with wait_stream, in place of record_stream.";
    let mut finding = Finding::new(Kind::DeferredFree, Severity::waste_if(is_waste), device, bytes, advice);
    finding.evidence.push(format!(
        "{} had been freed, and waited at once for another stream.",
        count(blocks.len() as u64, "block")
    ));
    finding.sites = case.sites(blocks.into_iter());
    Some(finding)
}
