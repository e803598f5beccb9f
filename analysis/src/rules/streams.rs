//! cuBLAS's workspaces, of which PyTorch keeps one for each stream that has multiplied.

use gpuleak_format::Device;
use rustc_hash::FxHashSet;

use super::Accounts;
use crate::thresholds::FEWEST_WASTED_STREAMS;
use crate::what_if::{Blocks, Until};
use crate::{Case, Evidence, Finding, Fix, HeldBy, Kind, NativeOwner, Severity, total};

pub fn account(case: &Case, device: Device, accounts: &mut Accounts) {
    let lifetimes = case.survey.lifetimes.all.iter();
    let workspaces = Vec::from_iter(
        lifetimes
            .filter(|life| life.device == device && case.survey.is_workspace(&life.block))
            .map(|life| life.block),
    );
    let Some(last) = case.survey.snapshots.last() else { return };
    let stream_of = |address: u64| {
        let mut segments = last.snapshot.on(device);
        segments
            .find(|segment| {
                address.checked_sub(segment.address).is_some_and(|offset| offset < segment.size())
            })
            .map(|segment| segment.stream)
    };
    let streams = FxHashSet::from_iter(workspaces.iter().filter_map(|block| stream_of(block.address)));
    let first_stream = workspaces.first().and_then(|block| stream_of(block.address));
    let further = Vec::from_iter(workspaces.iter().filter(|block| stream_of(block.address) != first_stream));
    let bytes = total(further.iter().map(|block| block.size));
    if streams.len() < FEWEST_WASTED_STREAMS || !case.is_large(device, bytes) {
        return;
    }
    let mut finding = Finding::new(Kind::HeldNatively, Severity::Waste, device, bytes)
        .made_at(case, further.iter().map(|block| (block.stack, block.size)));
    finding.holders.push(HeldBy::NoPath(NativeOwner::Workspaces));
    finding.evidence.push(Evidence::WorkspacePerStream { streams: streams.len() as u64 });
    finding.fixes.push(Fix::ReuseStream);
    finding.add_excess(Blocks::BornAt(further.iter().map(|block| block.born).collect()), Until::NeverMade);
    accounts.explain(further.iter().map(|block| block.born));
    accounts.findings.push(finding);
}
