//! What each block is for, at any moment: its role, and the phase of the job that made it.

mod breakdown;
mod clues;
mod module_use;
mod origin;
mod present;

use std::ops::{Index, IndexMut};

pub use breakdown::{BlockGroup, Breakdown, Work};
pub(crate) use clues::Clues;
use gpuleak_format::{Block, Member};
use gpuleak_libraries::phases::MASTER_WEIGHT_MAKERS;
use gpuleak_libraries::{Activity, Part, Phase};
pub use module_use::{MergedModules, ModuleChange, ModuleName, ModuleUse};
pub(crate) use origin::FirstOfShapes;
pub use origin::ShapeOrigin;

use crate::Case;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Role {
    Weights,
    Gradients,
    OptimizerState,
    Activations,
    Temporaries,
    Workspaces,
    Other,
}

/// Bytes for each role.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RoleBytes([u64; Role::ALL.len()]);

impl Role {
    pub const ALL: [Self; 7] = [
        Self::Weights,
        Self::Gradients,
        Self::OptimizerState,
        Self::Activations,
        Self::Temporaries,
        Self::Workspaces,
        Self::Other,
    ];
    /// Those that are as large with any batch.
    pub const MODEL_STATE: [Self; 3] = [Self::Weights, Self::Gradients, Self::OptimizerState];

    /// For the parts that have one role, whatever else is known of a block.
    fn implied_by(part: Part) -> Option<Self> {
        match part {
            Part::GatheredWeights => Some(Self::Temporaries),
            Part::DdpBuckets | Part::GradientPartitions => Some(Self::Gradients),
            Part::MasterWeights => Some(Self::OptimizerState),
            Part::KvCache => Some(Self::Activations),
            _ => None,
        }
    }

    /// As JSON has it.
    pub fn key(self) -> &'static str {
        match self {
            Self::Weights => "weights",
            Self::Gradients => "gradients",
            Self::OptimizerState => "optimizer_state",
            Self::Activations => "activations",
            Self::Temporaries => "temporaries",
            Self::Workspaces => "workspaces",
            Self::Other => "other",
        }
    }
}

impl RoleBytes {
    #[inline]
    pub fn add(&mut self, role: Role, bytes: u64) {
        self[role] = self[role].saturating_add(bytes);
    }

    pub fn add_all(&mut self, other: &Self) {
        for (role, bytes) in other.iter() {
            self.add(role, bytes);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Role, u64)> + use<> {
        Role::ALL.into_iter().zip(self.0)
    }

    pub fn sum_of(&self, roles: &[Role]) -> u64 {
        crate::total(roles.iter().map(|&role| self[role]))
    }

    pub fn total(&self) -> u64 {
        self.sum_of(&Role::ALL)
    }
}

impl Index<Role> for RoleBytes {
    type Output = u64;

    fn index(&self, role: Role) -> &u64 {
        &self.0[role as usize]
    }
}

impl IndexMut<Role> for RoleBytes {
    fn index_mut(&mut self, role: Role) -> &mut u64 {
        &mut self.0[role as usize]
    }
}

impl Case<'_> {
    /// Whether roles rest on stacks and lifetimes alone, as the job's models were not read.
    pub fn infers_roles(&self) -> bool {
        !self.process.catalog.has_flags()
    }

    /// The first that applies counts: what a library makes it for, what a model or an optimizer has it as, what
    /// the agent saw, and last the phase that made it.
    pub fn role_of(&self, block: &Block) -> (Role, Option<Part>) {
        let part = self.process.stacks.purpose(block.stack).part();
        let flags = self.process.catalog.flags(block.details);
        let clues = &self.survey.clues;
        if flags.is_scratch || self.infers_roles() && self.survey.is_workspace(block) {
            return (Role::Workspaces, None);
        }
        let named = clues.named_part(block);
        if let Some(found) = [part, named].into_iter().find_map(|part| Some((Role::implied_by(part?)?, part)))
        {
            return found;
        }
        let part = part.or(named);
        let listed = self.process.catalog.membership(block.born).map(|found| found.member);
        match listed.or_else(|| clues.scanned_member(block)) {
            Some(Member::Weight) => (Role::Weights, None),
            Some(Member::Buffer) => (Role::Weights, Some(Part::Buffers)),
            Some(Member::Optimized) if self.is_master_copy(block) => {
                (Role::OptimizerState, Some(Part::MasterWeights))
            }
            Some(Member::Optimized) => (Role::Weights, None),
            Some(Member::Gradient) => (Role::Gradients, None),
            Some(Member::OptimizerState) => (Role::OptimizerState, None),
            _ if flags.is_gradient => (Role::Gradients, None),
            _ if flags.is_autocast_copy => (Role::Activations, Some(Part::AutocastCopies)),
            _ => self.role_by_phase(block, part, listed == Some(Member::Input)),
        }
    }

    fn is_master_copy(&self, block: &Block) -> bool {
        let mut frames = self.process.stacks.innermost_first(block.stack);
        frames.any(|frame| MASTER_WEIGHT_MAKERS.iter().any(|package| frame.file.starts_with(package)))
    }

    fn role_by_phase(&self, block: &Block, part: Option<Part>, is_input: bool) -> (Role, Option<Part>) {
        let stacks = &self.process.stacks;
        let purpose = stacks.purpose(block.stack);
        let clues = &self.survey.clues;
        let backward = &self.survey.backward_results;
        let is_state = || stacks.is_directly_in(block.stack, Activity::OptimizerState);
        match purpose.phase {
            _ if part == Some(Part::Recomputed) => (Role::Activations, part),
            _ if backward.is_from_backward(block, self.process) => {
                match backward.outlasts_backward(block, self.infers_roles()) {
                    true => (Role::Gradients, None),
                    false => (Role::Temporaries, part),
                }
            }
            Some(Phase::Forward | Phase::Evaluation) => (Role::Activations, part),
            _ if is_state() => (Role::OptimizerState, None),
            Some(Phase::Optimizer) if clues.is_lasting(block) => (Role::OptimizerState, None),
            Some(Phase::Optimizer) => (Role::Temporaries, part),
            _ if purpose.makes_weights => (Role::Weights, None),
            _ if part == Some(Part::CollectiveBuffers) => (Role::Temporaries, part),
            _ if is_input || clues.makes_inputs(block.stack) && !clues.is_lasting(block) => {
                (Role::Activations, Some(Part::Inputs))
            }
            None if self.process.catalog.flags(block.details).is_differentiable => (Role::Activations, None),
            None if self.is_short_lived(block) => (Role::Temporaries, None),
            _ => (Role::Other, part),
        }
    }

    /// Whether a loop that does the job's work made it, and lets go of it within an iteration or so.
    fn is_short_lived(&self, block: &Block) -> bool {
        let is_in_loop =
            self.survey.loops.unit_of(block.stack).is_some_and(|unit| !self.only_builds(unit.within));
        is_in_loop && !self.survey.clues.is_lasting(block)
    }
}
