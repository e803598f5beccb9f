//! A model and its inputs in bfloat16.

use gpuleak_libraries::training::FLOAT32_LOSSES;

use super::{dtype_of, has_frame};
use crate::thresholds::MOST;
use crate::what_if::workload::{Request, Workload};
use crate::{Case, Part, Phase, Role, total};

const FLOAT32: &str = "float32";

/// A job under autocast has its activations in half precision already, and is left as it is.
pub fn convert_to_bfloat16(case: &Case, workload: &mut Workload) {
    let weights = || workload.requests.iter().filter(|request| request.used.role == Role::Weights);
    let in_float32 = weights().filter(|request| dtype_of(case, request) == Some(FLOAT32));
    let is_float32_model =
        MOST.is_reached(total(in_float32.map(Request::size)), total(weights().map(Request::size)).max(1));
    let uses_autocast =
        workload.requests.iter().any(|request| request.used.part == Some(Part::AutocastCopies));
    if !is_float32_model || uses_autocast {
        return;
    }
    let mut in_loss = workload.requests.iter().filter(|request| request.used.is_in_loss);
    let keeps_loss =
        in_loss.any(|request| has_frame(case, request, |frame| frame.file.starts_with(FLOAT32_LOSSES)));
    if keeps_loss {
        add_converted_logits(workload);
    }
    for request in &mut workload.requests {
        let stays = matches!(request.used.role, Role::Workspaces | Role::Other)
            || keeps_loss && request.used.is_in_loss;
        if !stays && dtype_of(case, request).is_none_or(|dtype| dtype == FLOAT32) {
            request.scale(1, 2);
        }
    }
}

/// The loss makes its float32 copy just before the first tensor of its own that is as large as the logits.
fn add_converted_logits(workload: &mut Workload) {
    let mut copies = Vec::new();
    let mut logits_bytes = None;
    for request in workload.requests.iter().filter(|request| request.used.is_in(Phase::Forward)) {
        if !request.used.is_in_loss {
            logits_bytes = Some(request.bytes);
        } else if logits_bytes.take_if(|bytes| *bytes == request.bytes).is_some() {
            copies.push(request.copy_at(request.born - 1, request.born + 1));
        }
    }
    workload.requests.extend(copies);
}
