//! Where a shape that fills the memory comes from.
//!
//! The logits are long gone when backward runs out of memory, but its gradients still have their shape.

use gpuleak_format::{Block, Details, NO_MODULE, Shape};
use gpuleak_libraries::Phase;

use super::{Breakdown, ModuleName, Role};
use crate::paths::Tensor;
use crate::thresholds::SIGNIFICANT;
use crate::{Case, Process};

/// The module whose forward first made a tensor with as many elements as large blocks, or a failed request, have.
pub struct ShapeOrigin {
    pub module: ModuleName,
    pub tensor: Tensor,
    /// Among the largest holdings.
    pub blocks: u64,
    pub has_request: bool,
}

/// By shape, the first block of it that a module's forward made.
#[derive(Default)]
pub(crate) struct FirstOfShapes(Vec<Option<Block>>);

impl FirstOfShapes {
    #[inline]
    pub fn see(&mut self, block: &Block, process: &Process) {
        let index = block.details.shape as usize;
        if index != 0 && self.0.get(index).is_none_or(Option::is_none) {
            self.add(block, process);
        }
    }

    fn add(&mut self, block: &Block, process: &Process) {
        let catalog = &process.catalog;
        let is_forward =
            matches!(process.stacks.purpose(block.stack).phase, Some(Phase::Forward | Phase::Evaluation));
        let has_module = || catalog.context(block.details).is_some_and(|context| context.module != NO_MODULE);
        if is_forward && has_module() && catalog.shape(block.details).is_some() {
            let index = block.details.shape as usize;
            self.0.resize(self.0.len().max(index + 1), None);
            self.0[index] = Some(*block);
        }
    }
}

/// Flattening the batch or casting changes neither: its number of elements, and its last dimension.
fn family(shape: &Shape) -> Option<(u64, u64)> {
    let elements = shape.sizes.iter().copied().fold(1, u64::saturating_mul);
    Some((elements, *shape.sizes.last().filter(|_| shape.sizes.len() > 1)?))
}

impl Case<'_> {
    /// Only if single tensors are a large part of the memory, and another module than theirs made the first like them.
    pub fn shape_origin(&self, breakdown: &Breakdown, request: Option<Details>) -> Option<ShapeOrigin> {
        let catalog = &self.process.catalog;
        let family_of = |details| family(catalog.shape(details)?);
        let is_large = |details: &Details| SIGNIFICANT.is_reached(details.requested, breakdown.roles.total());
        let made = breakdown
            .largest
            .iter()
            .filter(|group| matches!(group.role, Role::Activations | Role::Temporaries));
        let large = made.clone().map(|group| group.largest.details).chain(request).filter(is_large);
        let subject = large.clone().max_by_key(|details| details.requested)?;
        let wanted = family_of(subject)?;
        let is_alike = |details| family_of(details) == Some(wanted);
        let firsts = self.survey.first_of_shapes.0.iter().flatten();
        let first = firsts.filter(|block| is_alike(block.details)).min_by_key(|block| block.born)?;
        let has_other_maker = large
            .filter(|&details| is_alike(details))
            .any(|details| catalog.maker_of(details) != catalog.maker_of(first.details));
        has_other_maker.then_some(())?;
        let alike = made.filter(|group| is_alike(group.largest.details));
        Some(ShapeOrigin {
            module: ModuleName::of(catalog.maker_of(first.details)?, catalog)?,
            tensor: self.tensor_of(first.stack, first.details)?,
            blocks: alike.map(|group| group.blocks_like_largest).sum(),
            has_request: request.is_some_and(is_alike),
        })
    }
}
