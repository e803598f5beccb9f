//! The output layer and the loss, computed for one chunk of the rows at a time.

use crate::what_if::workload::{Request, Workload};
use crate::{Case, Phase};

/// All that is as wide as the logits shrinks. The output layer's gradient is made for each chunk, beside their sum.
pub fn chunk_loss(case: &Case, workload: &mut Workload, chunks: u64) -> Option<()> {
    let catalog = &case.process.catalog;
    let sizes_of = |request: &Request| catalog.shape(request.details()).map_or(&[][..], |shape| &shape.sizes);
    let in_loss =
        workload.requests.iter().filter(|request| request.used.is_in_loss && request.used.follows_batch);
    let logits = *in_loss.max_by_key(|request| request.bytes)?;
    let width = sizes_of(&logits).last();
    let is_like_logits = |request: &Request| {
        let is_as_wide =
            if width.is_some() { sizes_of(request).last() == width } else { request.bytes == logits.bytes };
        is_as_wide && request.used.follows_batch
    };
    // An output as wide as the layers before it is no larger than theirs, and cannot be told from them.
    let is_of_layer = |request: &&Request| {
        let is_inner = catalog.modules_outwards(request.used.module).count() > 1;
        is_inner && request.used.is_in(Phase::Forward) && !request.used.is_in_loss
    };
    let alike = workload.requests.iter().filter(|request| is_like_logits(request));
    let mut makers = alike.filter(is_of_layer).map(|request| request.used.module);
    let first_maker = makers.next();
    makers.all(|maker| Some(maker) == first_maker).then_some(())?;
    let mut partial_gradients = Vec::new();
    let mut logits_gradient_end = 0;
    for request in &mut workload.requests {
        let is_in_backward = request.used.is_in(Phase::Backward);
        if is_like_logits(request) {
            request.scale(1, chunks);
            logits_gradient_end = if is_in_backward { request.died } else { 0 };
        } else if request.born < logits_gradient_end
            && width.is_some_and(|width| sizes_of(request).contains(width))
        {
            partial_gradients.push(request.copy_at(request.born, logits_gradient_end));
        }
    }
    workload.requests.extend(partial_gradients);
    Some(())
}
