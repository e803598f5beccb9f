//! What each request is for, which decides how a change to the job bears on it.

use gpuleak_format::{Block, ModuleId, NO_MODULE, Shape};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::workload::{Request, Source};
use crate::{Case, Part, Phase, Role};

/// An autograd node makes its gradients with fewer.
const MOST_REQUESTS_OF_NODE: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Use {
    pub role: Role,
    pub part: Option<Part>,
    pub phase: Option<Phase>,
    pub is_in_loss: bool,
    /// Its size is in proportion to the batch's.
    pub follows_batch: bool,
    pub module: ModuleId,
}

impl Default for Use {
    fn default() -> Self {
        Self {
            role: Role::Other,
            part: None,
            phase: None,
            is_in_loss: false,
            follows_batch: false,
            module: NO_MODULE,
        }
    }
}

impl Use {
    pub fn is_in(&self, phase: Phase) -> bool {
        self.phase == Some(phase)
    }

    /// What a forward computes, and not what it is given.
    pub fn is_computed_activation(&self) -> bool {
        self.role == Role::Activations && !matches!(self.part, Some(Part::Inputs | Part::KvCache))
    }
}

/// A gradient can be the transpose of its weight.
fn sorted_sizes(shape: &Shape) -> Vec<u64> {
    let mut sizes = shape.sizes.clone();
    sizes.sort_unstable();
    sizes
}

/// All but whether it follows the batch, which takes knowing the weights.
fn use_of(case: &Case, request: &Request) -> Use {
    let block = Block {
        address: request.address,
        size: request.size(),
        stack: request.stack,
        born: request.origin,
        details: request.details(),
        ..Block::default()
    };
    let (role, part) = case.role_of(&block);
    let phase = case.phase_of(&block);
    let module = case.process.catalog.module_of(&block);
    Use { role, part, phase, is_in_loss: case.is_in_loss(&block, phase), follows_batch: false, module }
}

pub fn describe(case: &Case, requests: &mut [Request]) {
    let catalog = &case.process.catalog;
    let blocks = requests.par_iter_mut().filter(|request| matches!(request.source, Source::Cache(_)));
    blocks.for_each(|request| request.used = use_of(case, request));
    let weights = || requests.iter().filter(|request| request.used.role == Role::Weights);
    let weight_bytes = FxHashSet::from_iter(weights().map(|weight| weight.bytes));
    let weight_shapes = FxHashSet::from_iter(
        weights().filter_map(|weight| catalog.shape(weight.details())).map(sorted_sizes),
    );
    let is_computed =
        |request: &&Request| request.used.is_computed_activation() && request.used.part.is_none();
    let activation_shapes =
        FxHashSet::from_iter(requests.iter().filter(is_computed).map(|request| request.shape));
    let mut is_like_weight = FxHashMap::default();
    for index in 0..requests.len() {
        let request = &requests[index];
        let used = request.used;
        let is_of_work = matches!(used.role, Role::Activations | Role::Temporaries)
            && !used.is_in(Phase::Optimizer)
            && !matches!(used.part, Some(Part::GatheredWeights | Part::CollectiveBuffers | Part::Checkpoint));
        let may_be_for_weight = used.part == Some(Part::AutocastCopies) || used.is_in(Phase::Backward);
        let mut is_for_weight = || match catalog.shape(request.details()) {
            Some(shape) => {
                let is_alike = *is_like_weight
                    .entry(request.shape)
                    .or_insert_with(|| weight_shapes.contains(&sorted_sizes(shape)));
                let is_activations = used.is_in(Phase::Backward)
                    && activation_shapes.contains(&request.shape)
                    && reaches_next_module(&requests[index..]);
                is_alike && !is_activations
            }
            None => weight_bytes.contains(&request.bytes),
        };
        requests[index].used.follows_batch = is_of_work && !(may_be_for_weight && is_for_weight());
    }
}

/// Of the first request. Where a batch is as large as a layer is wide, this tells an activation's gradient, which
/// is passed on, from a weight's, which is added to `.grad` at once.
fn reaches_next_module(requests: &[Request]) -> bool {
    let first = &requests[0];
    let mut meanwhile =
        requests.iter().take(MOST_REQUESTS_OF_NODE).take_while(|later| later.born < first.died);
    meanwhile.any(|later| later.used.module != first.used.module)
}
