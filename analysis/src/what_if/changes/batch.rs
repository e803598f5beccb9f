//! Another batch size, and one large tensor in chunks.

use crate::thresholds::MOST;
use crate::what_if::workload::{Request, Schedule, Workload};
use crate::{Case, Part, Role};

/// Where the batch's size is unknown, it is tried in parts of this fineness.
const PARTS: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Batch {
    pub size: u64,
    pub recorded_size: u64,
    /// Otherwise only the ratio of the two is known.
    pub is_counted: bool,
}

/// The first dimension of the model's largest input, in the last iteration up to the peak that had any.
pub fn batch_size(case: &Case, schedule: &Schedule) -> Batch {
    let workload = &schedule.workload;
    let is_input = |request: &&Request| request.used.part == Some(Part::Inputs);
    let mut until_peak = workload.requests.iter().take(schedule.peak_live.request + 1);
    let size = until_peak.rfind(is_input).and_then(|latest| {
        let inputs = workload.requests[workload.born_in(workload.iteration_around(latest.born))]
            .iter()
            .filter(is_input);
        let shapes =
            inputs.filter_map(|input| Some((input.bytes, case.process.catalog.shape(input.details())?)));
        let (_, shape) = shapes.filter(|(_, shape)| shape.sizes.len() > 1).max_by_key(|(bytes, _)| *bytes)?;
        Some(shape.sizes[0]).filter(|&size| size > 0)
    });
    Batch { size: size.unwrap_or(PARTS), recorded_size: size.unwrap_or(PARTS), is_counted: size.is_some() }
}

pub fn scale_batch(workload: &mut Workload, batch: Batch) {
    for request in workload.requests.iter_mut().filter(|request| request.used.follows_batch) {
        request.scale(batch.size, batch.recorded_size);
    }
}

/// Shrinks the request that failed, and those of about its size that are made with it.
pub fn split_into_chunks(workload: &mut Workload, failed: &Request, chunks: u64) {
    let from = workload.iteration_around(failed.born).start;
    for request in workload.requests.iter_mut().filter(|request| request.born >= from) {
        let is_made_with_it = request.stack == failed.stack || request.used.follows_batch;
        if is_made_with_it
            && MOST.is_reached(request.bytes, failed.bytes)
            && !Role::MODEL_STATE.contains(&request.used.role)
        {
            request.scale(1, chunks);
        }
    }
}
