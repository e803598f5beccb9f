//! A checkpoint that is on the GPU for a moment, beside the state that it fills, and sets the job's peak.

use gpuleak_format::{Device, MarkKind};

use super::{Case, Explained, Finding, Kind, Severity};
use crate::peaks::Peaks;
use crate::survey::marks_in;
use crate::units::size;

pub fn find(case: &Case, explained: &Explained) -> Vec<Finding> {
    case.survey
        .peaks
        .iter()
        .filter_map(|(&device, peaks)| on_device(case, device, peaks, explained))
        .collect()
}

fn on_device(case: &Case, device: Device, peaks: &Peaks, explained: &Explained) -> Option<Finding> {
    let (load, survey) = (peaks.load_at_peak, case.survey);
    let otherwise = peaks.peak_unloaded.saturating_add(load.kept_bytes);
    let bytes = peaks.peak_live.checked_sub(otherwise)?;
    // A job that loads at every turn is reading its data.
    let is_rare = marks_in(case.marks, MarkKind::Load, 0..survey.end + 1) * 3 <= survey.turns.len();
    let is_brief = !case.is_long(peaks.peak..load.released) && case.is_long(load.released..survey.end);
    if !(is_rare && is_brief && case.is_large(device, bytes)) || explained.contains(&(device, load.stack)) {
        return None;
    }
    let advice = "Load with map_location=\"cpu\": load_state_dict then copies each tensor into place.";
    let mut finding = Finding::new(
        Kind::PeakShift,
        Severity::waste_if(bytes >= peaks.peak_live / 5 && case.steps_in(0..survey.end + 1) > 0),
        device,
        bytes,
        advice,
    );
    finding.sites = case.sites([(load.stack, bytes)].into_iter());
    finding.evidence.push(format!(
        "The peak of {} came while {} of a checkpoint were on the GPU; the rest of the job needs {}.",
        size(peaks.peak_live),
        size(load.bytes),
        size(otherwise)
    ));
    Some(finding)
}
