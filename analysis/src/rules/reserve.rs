//! A reserve far above what was ever live.

use gpuleak_format::{Device, StackId};

use super::Accounts;
use crate::thresholds::{ALWAYS_LARGE_BYTES, DOMINANT, FULL_CARD, NOTABLE_RESERVE, WASTED_RESERVES};
use crate::{Case, Dismissal, Evidence, Finding, Fix, Kind, Reason, ReserveSetting, Severity, total};

pub fn account(case: &Case, device: Device, accounts: &mut Accounts) {
    let peaks = &case.survey.peaks[&device];
    // A pool of the driver's, or of a CUDA graph's, is not the caching allocator's to give back.
    let private = case.survey.snapshots.iter().map(|placed| {
        total(placed.snapshot.on(device).filter(|segment| segment.is_private()).map(|segment| segment.size()))
    });
    let reserved_bytes = peaks.peak_reserved.saturating_sub(private.max().unwrap_or(0));
    let live_bytes = peaks.peak_live;
    let slack = reserved_bytes.saturating_sub(live_bytes);
    // A fault's blocks pin segments, or leave them behind as they grow, so it is fixed first.
    let is_explained = accounts.findings.iter().any(|finding| {
        finding.device == device && finding.severity != Severity::Info && finding.kind != Kind::NativeLeak
    });
    // After an attach, the peak that made the reserve may lie before the trace.
    if case.process.before_attach.is_some() || case.process.pools_make_blocks() || slack < ALWAYS_LARGE_BYTES
    {
        return;
    }
    let is_times_live = |times: u64| reserved_bytes >= live_bytes.saturating_mul(times);
    let card = case.process.devices.get(&device).map(|card| card.total_bytes);
    let fills_card = card
        .is_some_and(|card| FULL_CARD.is_reached(reserved_bytes, card) && DOMINANT.is_reached(slack, card));
    let is_waste = fills_card && is_times_live(NOTABLE_RESERVE) || is_wasted(reserved_bytes, live_bytes);
    if !is_waste && (is_explained || !is_times_live(NOTABLE_RESERVE)) {
        return;
    }
    let sites = growth_sites(case, device, slack);
    if is_explained {
        let site = case.sites(sites).first().and_then(|site| site.0);
        let reason = Reason::ReserveBesideFault;
        return accounts.dismissed.push(Dismissal {
            device,
            bytes: slack,
            site,
            holder: None,
            reason,
            born: None,
        });
    }
    let mut finding =
        Finding::new(Kind::Fragmentation, Severity::waste_if(is_waste), device, slack).made_at(case, sites);
    finding.evidence.push(Evidence::ReserveAboveLive { reserved_bytes, live_bytes });
    let last = case.survey.snapshots.last().into_iter().flat_map(|placed| placed.snapshot.on(device));
    let on_side_streams = total(
        last.clone()
            .filter(|segment| segment.stream != 0 && !segment.is_private())
            .map(|segment| segment.size()),
    );
    if DOMINANT.is_reached(on_side_streams, reserved_bytes) {
        finding.fixes.push(Fix::ReuseStream);
    } else {
        finding.fixes.push(Fix::LargestBatchFirst);
        if !last.into_iter().any(|segment| segment.expandable) {
            finding.fixes.push(Fix::Allocator(ReserveSetting::BestByReplay));
        }
    }
    accounts.findings.push(finding);
}

pub fn is_wasted(reserved_bytes: u64, live_bytes: u64) -> bool {
    let slack = reserved_bytes.saturating_sub(live_bytes);
    WASTED_RESERVES
        .iter()
        .any(|&(times, least)| reserved_bytes >= live_bytes.saturating_mul(times) && slack >= least)
}

/// Shares `bytes` among the stacks that made the reserve grow.
pub fn growth_sites(case: &Case, device: Device, bytes: u64) -> Vec<(StackId, u64)> {
    let uses =
        Vec::from_iter(case.survey.lifetimes.uses_on(device).filter(|(_, used)| used.reserved_bytes > 0));
    let grown = total(uses.iter().map(|(_, used)| used.reserved_bytes)).max(1);
    let share = |own: u64| (u128::from(own) * u128::from(bytes) / u128::from(grown)) as u64;
    uses.iter().map(|(stack, used)| (*stack, share(used.reserved_bytes))).collect()
}
