//! A rank or worker that allocates on a GPU which is not its own.

use gpuleak_format::{Device, StackId};
use rustc_hash::FxHashSet;

use super::{Case, Finding, Kind, Severity};
use crate::units::{count, size};

/// A model that is split over devices works on each of them all the time.
const STRAY_SHARE: u64 = 10;

/// The device on which it allocates most often.
fn own_device(case: &Case) -> Option<Device> {
    let used = case.survey.peaks.iter().filter(|(_, peaks)| peaks.allocations > 0);
    used.max_by_key(|(_, peaks)| peaks.allocations).map(|(device, _)| *device)
}

/// Each with the index of its case.
pub fn wrong_devices(cases: &[Case]) -> Vec<(usize, Finding)> {
    let owners: Vec<_> = cases.iter().map(own_device).collect();
    let owned: FxHashSet<_> = cases.iter().map(|case| &case.process.identity.host).zip(&owners).collect();
    let mut found = Vec::new();
    for (index, case) in cases.iter().enumerate() {
        let Some(own) = owners[index] else { continue };
        let is_assigned = case.process.local_rank.or(case.process.rank) == Some(own.into());
        for (&device, peaks) in &case.survey.peaks {
            let is_stray = peaks.allocations > 0
                && peaks.allocations * STRAY_SHARE <= case.survey.peaks[&own].allocations;
            if is_stray && (is_assigned || owned.contains(&(&case.process.identity.host, &Some(device)))) {
                found.push((index, stray(case, own, device, peaks.largest_stack)));
            }
        }
    }
    found
}

fn stray(case: &Case, own: Device, device: Device, stack: StackId) -> Finding {
    let advice = if case.process.stacks.is_in_load(stack) {
        format!(
            "Load with map_location=\"cpu\" or \"cuda:{own}\": without it, tensors go back to the GPU that saved them."
        )
    } else {
        "Call torch.cuda.set_device(local_rank) before the first use of CUDA, and name no other GPU.".into()
    };
    let (peaks, bytes) = (&case.survey.peaks, case.peak(device));
    let mut finding = Finding::new(Kind::WrongDevice, Severity::Waste, device, bytes, advice);
    finding.sites = case.sites([(stack, bytes)].into_iter());
    finding.evidence.push(format!(
        "The process works on cuda:{own}, but put {} on cuda:{device} in {}. Its CUDA context there costs memory too.",
        size(bytes),
        count(peaks[&device].allocations, "allocation")
    ));
    finding
}
