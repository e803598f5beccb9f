//! Another batch size, and one large tensor in chunks.

use crate::thresholds::{MOST, SIGNIFICANT};
use crate::what_if::workload::{Request, START, Schedule, Workload};
use crate::{Case, Part, Role, total};

/// Where the batch's size is unknown, it is tried in parts of this fineness.
const PARTS: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Batch {
    pub size: u64,
    pub recorded_size: u64,
    /// Otherwise only the ratio of the two is known.
    pub is_counted: bool,
}

/// The first dimension of the largest input of the last forward up to the peak. That of an earlier call, such as a
/// warm-up with one row, says nothing of it.
pub fn batch_size(case: &Case, schedule: &Schedule) -> Batch {
    let workload = &schedule.workload;
    let until_peak = || workload.requests.iter().take(schedule.peak_live.request + 1);
    let last_result = until_peak().rfind(|request| request.used.is_computed_activation());
    let forward_start = last_result.map_or(START, |result| workload.iteration_around(result.born).start);
    let is_input =
        |request: &&Request| request.used.part == Some(Part::Inputs) && request.died > forward_start;
    let size = until_peak().rfind(is_input).and_then(|latest| {
        let inputs = workload.requests[workload.born_in(workload.iteration_around(latest.born))]
            .iter()
            .filter(is_input);
        let shapes =
            inputs.filter_map(|input| Some((input.bytes, case.process.catalog.shape(input.details())?)));
        let (_, shape) = shapes.filter(|(_, shape)| shape.sizes.len() > 1).max_by_key(|(bytes, _)| *bytes)?;
        Some(shape.sizes[0]).filter(|&size| size > 0 && leads_results(case, workload, size))
    });
    Batch { size: size.unwrap_or(PARTS), recorded_size: size.unwrap_or(PARTS), is_counted: size.is_some() }
}

/// An input's first dimension can be something else, like the layers of an LSTM's state. Results do not begin with it.
fn leads_results(case: &Case, workload: &Workload, size: u64) -> bool {
    let results = workload.requests.iter().filter(|request| request.used.is_computed_activation());
    let shapes =
        results.filter_map(|result| Some((result.bytes, case.process.catalog.shape(result.details())?)));
    let led = shapes.clone().filter(|(_, shape)| shape.sizes.first() == Some(&size));
    SIGNIFICANT.is_reached(total(led.map(|(bytes, _)| bytes)), total(shapes.map(|(bytes, _)| bytes)))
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
