//! A checkpoint that is on the GPU for a moment, beside the state that it fills, and sets the job's peak.

use gpuleak_format::{Device, MarkKind};

use super::Accounts;
use crate::survey::marks_in;
use crate::thresholds::{FEWEST_ITERATIONS, LOAD_PEAK};
use crate::what_if::{Blocks, Until};
use crate::{Case, Evidence, Finding, Fix, Kind, Severity};

pub fn account(case: &Case, device: Device, accounts: &mut Accounts) {
    let survey = case.survey;
    let peaks = &survey.peaks[&device];
    let load = peaks.load_at_peak;
    let otherwise_bytes = peaks.peak_unloaded.saturating_add(load.kept_bytes);
    let bytes = peaks.peak_live.saturating_sub(otherwise_bytes);
    let whole_run = 0..survey.end + 1;
    // A job that loads in every iteration is reading its data.
    let is_rare = marks_in(case.marks, MarkKind::Load, whole_run.clone()) as u64 * FEWEST_ITERATIONS
        <= survey.iterations_in(whole_run.clone());
    let is_brief = !case.is_long(peaks.peak..load.released) && case.is_long(load.released..survey.end);
    let site = case.process.stacks.site(load.stack);
    let is_explained =
        accounts.findings.iter().any(|finding| finding.device == device && finding.site() == site);
    if !(is_rare && is_brief && case.is_large(device, bytes)) || is_explained {
        return;
    }
    let is_waste = LOAD_PEAK.is_reached(bytes, peaks.peak_live) && case.steps_in(whole_run) > 0;
    let mut finding = Finding::new(Kind::PeakShift, Severity::waste_if(is_waste), device, bytes)
        .made_at(case, [(load.stack, bytes)]);
    finding.evidence.push(Evidence::LoadSetPeak {
        peak_bytes: peaks.peak_live,
        loaded_bytes: load.bytes,
        otherwise_bytes,
    });
    finding.fixes.push(Fix::LoadOnCpu { holders: Vec::new() });
    finding.add_excess(Blocks::LoadedUntil(load.released), Until::NeverMade);
    accounts.findings.push(finding);
}
