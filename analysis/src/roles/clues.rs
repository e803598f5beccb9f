//! What a whole trace says about single blocks, gathered once so that a role takes only a few lookups.

use gpuleak_format::{
    self as format, Block, Holder, Mark, MarkKind, Member, Position, Root, ShapeId, StackId, Step,
};
use gpuleak_libraries::Part;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::paths::Tensor;
use crate::{Process, Survey};

/// A block that sees this many iterations begin, or steps end, belongs to none of them.
const LASTING_ITERATIONS: u64 = 2;

#[derive(Default)]
pub(crate) struct Clues {
    /// These three by position of birth.
    lasting: FxHashSet<Position>,
    scanned_members: FxHashMap<Position, Member>,
    named_parts: FxHashMap<Position, Part>,
    input_stacks: FxHashSet<StackId>,
    /// A linear layer allocates a matrix, and its caller sees that with the batch's dimensions.
    seen_as: FxHashMap<(StackId, ShapeId), Tensor>,
}

impl Clues {
    pub fn gather(survey: &Survey, process: &Process, marks: &[Mark]) -> Self {
        let mut clues = Self::default();
        let steps =
            Vec::from_iter(marks.iter().filter(|mark| mark.kind == MarkKind::Step).map(|mark| mark.position));
        let steps_before = |position| steps.partition_point(|&step| step <= position) as u64;
        for life in survey.lifetimes.all.iter().filter(|life| !life.is_drivers) {
            let born = life.block.born;
            let iterations = survey.working_iterations_in(born + 1..life.died);
            if iterations.max(steps_before(life.died).saturating_sub(steps_before(born)))
                >= LASTING_ITERATIONS
            {
                clues.lasting.insert(born);
            }
            if process.catalog.membership(born).is_some_and(|found| found.member == Member::Input) {
                clues.input_stacks.insert(life.block.stack);
            }
        }
        for scan in &survey.scans {
            let parts = Vec::from_iter(scan.scan.holders.iter().map(named_part));
            for scanned in &scan.blocks {
                let Some(index) = scanned.holder_index() else { continue };
                clues.note(&scanned.block, &scan.scan.holders[index], process);
                if let Some(part) = parts[index] {
                    clues.named_parts.insert(scanned.block.born, part);
                }
            }
        }
        clues
    }

    fn note(&mut self, block: &Block, holder: &Holder, process: &Process) {
        let member = holder.traits.role.and_then(|role| match role {
            format::Role::Weight => Some(Member::Weight),
            format::Role::Buffer => Some(Member::Buffer),
            format::Role::Gradient => Some(Member::Gradient),
            format::Role::OptimizerState => Some(Member::OptimizerState),
            format::Role::Workspace => None,
        });
        let is_labelled = process.catalog.flags(block.details).is_gradient;
        if let Some(member) = member.filter(|_| !is_labelled) {
            self.scanned_members.insert(block.born, member);
        }
        let Some(shape) = process.catalog.shape(block.details) else { return };
        let is_same_matrix = shape.sizes.len() == 2
            && holder.shape.len() > 2
            && holder.shape.last() == shape.sizes.last()
            && holder.dtype == shape.dtype
            && holder.tensor_bytes == block.details.requested;
        if is_same_matrix && let Some(tensor) = Tensor::largest_of([holder]) {
            self.seen_as.insert((block.stack, block.details.shape), tensor);
        }
    }

    #[inline]
    pub fn is_lasting(&self, block: &Block) -> bool {
        self.lasting.contains(&block.born)
    }

    /// What a name in its holder's path says that it is.
    #[inline]
    pub fn named_part(&self, block: &Block) -> Option<Part> {
        self.named_parts.get(&block.born).copied()
    }

    #[inline]
    pub fn scanned_member(&self, block: &Block) -> Option<Member> {
        self.scanned_members.get(&block.born).copied()
    }

    #[inline]
    pub fn makes_inputs(&self, stack: StackId) -> bool {
        self.input_stacks.contains(&stack)
    }

    pub fn seen_as(&self, stack: StackId, shape: ShapeId) -> Option<&Tensor> {
        self.seen_as.get(&(stack, shape))
    }
}

fn named_part(holder: &Holder) -> Option<Part> {
    if holder.steps.contains(&Step::Graph) {
        return None;
    }
    let variable = match &holder.root {
        Root::Local { name, .. } | Root::Global { name, .. } => Some(name),
        _ => None,
    };
    let attributes = holder.steps.iter().filter_map(|step| match step {
        Step::Attribute(name) | Step::Key(name) => Some(name),
        _ => None,
    });
    variable.into_iter().chain(attributes).find_map(|name| Part::named(name))
}
