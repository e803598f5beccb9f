//! A rank, a worker or a thread that allocates on a GPU which is not its own.

use gpuleak_format::{Device, Role};
use gpuleak_libraries::Activity;

use super::references::{Reference, variables};
use crate::thresholds::{DOMINANT, STRAY};
use crate::what_if::{Blocks, Until};
use crate::{Accounts, Case, Dismissal, Evidence, Finding, Fix, HeldBy, Kind, PlacedScan, Reason, Severity};

/// Where CUDA puts what is made with no device set.
const DEFAULT_DEVICE: Device = 0;

fn runs_model_on(case: &Case, device: Device) -> bool {
    let mut uses = case.survey.lifetimes.uses_on(device);
    uses.any(|(stack, _)| case.process.stacks.is_in(stack, Activity::Forward))
}

/// The device on which it runs a model, or else allocates most often.
pub fn own_device(case: &Case) -> Option<Device> {
    let used = case.survey.peaks.iter().filter(|(_, peaks)| peaks.allocations > 0);
    used.max_by_key(|(device, peaks)| (runs_model_on(case, **device), peaks.allocations))
        .map(|(device, _)| *device)
}

/// `is_taken` says whether a device is another process's own.
pub fn account(case: &Case, is_taken: impl Fn(Device) -> bool, accounts: &mut Accounts) {
    let Some(own) = own_device(case) else { return };
    let stacks = &case.process.stacks;
    for (&device, peaks) in
        case.survey.peaks.iter().filter(|(device, peaks)| **device != own && peaks.allocations > 0)
    {
        let is_rare =
            !STRAY.is_reached(peaks.allocations.saturating_sub(1), case.survey.peaks[&own].allocations);
        let all_in =
            |activity| case.survey.lifetimes.uses_on(device).all(|(stack, _)| stacks.is_in(stack, activity));
        let is_assigned = case.process.local_rank.or(case.process.rank) == Some(own.into());
        let is_by_default = device == DEFAULT_DEVICE
            && (is_rare || all_in(Activity::Thread))
            && (is_assigned || runs_model_on(case, own));
        let is_from_thread =
            device == DEFAULT_DEVICE && runs_model_on(case, own) && is_mostly_from_thread(case, device);
        let is_stray = is_rare && is_taken(device)
            || is_from_thread
            || !runs_model_on(case, device) && (is_by_default || all_in(Activity::Load));
        if is_stray {
            // All that is on a wrong device is waste, and is counted here.
            accounts.findings.retain(|other| {
                other.device != device || other.severity == Severity::Leak || other.kind == Kind::Oom
            });
            accounts.dismissed.retain(|other| other.device != device);
            accounts.findings.push(stray(case, own, device));
        } else if is_rare {
            let site = stacks.site(peaks.largest_stack);
            accounts.dismissed.push(Dismissal {
                device,
                bytes: peaks.peak_live,
                site,
                holder: None,
                reason: Reason::SecondDevice,
                born: None,
            });
        }
    }
}

/// Whether a thread made most of what is there, outside any model, and no part of a model is there.
fn is_mostly_from_thread(case: &Case, device: Device) -> bool {
    let stacks = &case.process.stacks;
    let largest = case.survey.peaks[&device].largest_stack;
    let has_weights =
        |scan: &PlacedScan| scan.on(device).any(|scanned| scan.role(scanned) == Some(Role::Weight));
    let scans = &case.survey.scans;
    stacks.is_in(largest, Activity::Thread)
        && !stacks.is_in_network(largest)
        && !scans.is_empty()
        && !scans.iter().any(has_weights)
}

fn stray(case: &Case, own: Device, device: Device) -> Finding {
    let peaks = &case.survey.peaks[&device];
    let stack = peaks.largest_stack;
    let mut finding = Finding::new(Kind::WrongDevice, Severity::Waste, device, peaks.peak_live)
        .made_at(case, [(stack, peaks.peak_live)]);
    if let Some(fullest) = case.survey.scans.iter().max_by_key(|scan| scan.held_bytes(device)) {
        let blocks = Vec::from_iter(fullest.on(device));
        let is_named = |reference: &Reference| DOMINANT.is_reached(reference.bytes, peaks.peak_live);
        let named = variables(fullest, &blocks).into_iter().filter(is_named);
        finding.holders.extend(named.map(|reference| HeldBy::Path(reference.path())));
    }
    finding.add_excess(Blocks::All, Until::NeverMade);
    finding.evidence.push(Evidence::OnWrongDevice { own, allocations: peaks.allocations });
    finding.fixes.push(match case.process.stacks.is_in(stack, Activity::Load) {
        true => Fix::LoadOnOwnDevice(own),
        false => Fix::SetDeviceFirst { own, in_thread: case.process.stacks.is_in(stack, Activity::Thread) },
    });
    finding
}
