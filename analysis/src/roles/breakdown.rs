//! All that is live on a device at one moment: by role, by module, and as its largest holdings.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gpuleak_format::{Block, Details, Device, Holder, MarkKind, ModuleId, NO_MODULE, Position, StackId};
use gpuleak_libraries::phases::is_loss_node;
use gpuleak_libraries::{Activity, Part, Phase};
use rustc_hash::FxHashMap;

use super::{ModuleName, ModuleUse, Role, RoleBytes};
use crate::paths::{Path, Tensor};
use crate::{Case, FrameId, Ledger, total};

const MOST_GROUPS: usize = 20;
/// The allocator leaves up to this much of a block unused.
const UNSPLIT_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Breakdown {
    pub roles: RoleBytes,
    pub parts: BTreeMap<(Role, Part), u64>,
    /// These two have the largest first.
    pub modules: Vec<ModuleUse>,
    pub largest: Vec<BlockGroup>,
    /// The same roles before the allocator rounded them up, as far as the trace says.
    pub requested: RoleBytes,
}

/// Blocks of one role that one operation made, in one module or in each of its repeats.
pub struct BlockGroup {
    pub role: Role,
    pub part: Option<Part>,
    pub bytes: u64,
    pub blocks: u64,
    pub module: Option<ModuleName>,
    /// How many modules that name stands for.
    pub layers: usize,
    /// These are of its largest block.
    pub work: Work,
    pub largest: Block,
    pub(super) blocks_like_largest: u64,
    pub holder: Option<Path>,
}

/// What a thread was doing when it asked for a block.
#[derive(Clone)]
pub struct Work {
    pub phase: Option<Phase>,
    pub is_in_loss: bool,
    /// The optimizer step that it leads up to, from 1, in a job that makes any.
    pub step: Option<u64>,
    pub module: Option<ModuleName>,
    pub node: Option<String>,
    pub site: Option<FrameId>,
    pub library_site: Option<FrameId>,
    /// The Python function that asked, unless autograd did.
    pub operation: Option<FrameId>,
    pub tensor: Option<Tensor>,
}

#[derive(PartialEq, Eq, Hash)]
struct GroupKey<'a> {
    role: Role,
    part: Option<Part>,
    /// A number for the pattern of the module's name.
    pattern: Option<usize>,
    maker: Option<(Option<FrameId>, Option<FrameId>, Option<&'a str>)>,
}

impl Case<'_> {
    pub fn breakdown(&self, ledger: &Ledger, device: Device) -> Breakdown {
        let mut breakdown = Breakdown::default();
        let Some(on_device) = ledger.device(device) else { return breakdown };
        let catalog = &self.process.catalog;
        let mut by_module: FxHashMap<ModuleId, RoleBytes> = FxHashMap::default();
        let mut patterns = Patterns::default();
        let mut groups: FxHashMap<GroupKey, Vec<&Block>> = FxHashMap::default();
        for block in on_device.blocks() {
            let (role, part) = self.role_of(block);
            let module = self.owner_of(block, role);
            breakdown.add(block, role, part);
            by_module.entry(module).or_default().add(role, block.size);
            let pattern = patterns.number(module, self);
            groups
                .entry(GroupKey { role, part, pattern, maker: self.maker_of(block, role) })
                .or_default()
                .push(block);
        }
        breakdown.roles.add(Role::Other, on_device.untracked_bytes());
        breakdown.requested.add(Role::Other, on_device.untracked_bytes());
        breakdown.modules = ModuleUse::list(by_module, catalog);
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_cached_key(|(_, blocks)| {
            (
                Reverse(total(blocks.iter().map(|block| block.size))),
                blocks.iter().map(|block| block.born).min(),
            )
        });
        let largest = groups.iter().take(MOST_GROUPS);
        breakdown.largest =
            largest.filter_map(|(key, blocks)| self.group(key, blocks, ledger.position())).collect();
        breakdown
    }

    /// A workspace that stays serves every module, and the first to need it is no more its owner than the others.
    pub fn owner_of(&self, block: &Block, role: Role) -> ModuleId {
        let stays =
            || self.survey.lifetimes.born_at(block.born).is_some_and(|life| life.died >= self.survey.end);
        let is_shared = role == Role::Workspaces && (self.survey.clues.is_lasting(block) || stays());
        if is_shared { NO_MODULE } else { self.process.catalog.module_of(block) }
    }

    /// The Python function that asked for a block, or else the autograd node.
    pub fn operation_of(&self, stack: StackId, details: Details) -> (Option<FrameId>, Option<&str>) {
        let stacks = &self.process.stacks;
        let function =
            stacks.operation(stack).filter(|&frame| !stacks.frame(frame).file.starts_with("torch/autograd/"));
        let node = self.process.catalog.context(details).and_then(|context| context.node.as_deref());
        (function, node.filter(|_| function.is_none()))
    }

    /// As the program sees it, if that is known, and otherwise as it was allocated.
    pub fn tensor_of(&self, stack: StackId, details: Details) -> Option<Tensor> {
        let shape = self.process.catalog.shape(details)?;
        let allocated = || Tensor { dtype: shape.dtype.clone(), shape: shape.sizes.clone() };
        Some(self.survey.clues.seen_as(stack, details.shape).cloned().unwrap_or_else(allocated))
    }

    /// It says nothing of a model's own state, which is one row however it was made.
    fn maker_of(
        &self,
        block: &Block,
        role: Role,
    ) -> Option<(Option<FrameId>, Option<FrameId>, Option<&str>)> {
        let is_state = Role::MODEL_STATE.contains(&role) || role == Role::Workspaces;
        let (function, node) = (!is_state).then(|| self.operation_of(block.stack, block.details))?;
        Some((self.process.stacks.site(block.stack), function, node))
    }

    fn group(&self, key: &GroupKey, blocks: &[&Block], position: Position) -> Option<BlockGroup> {
        let catalog = &self.process.catalog;
        let largest = blocks.iter().max_by_key(|block| (block.size, Reverse(block.born)))?;
        let ids = BTreeSet::from_iter(blocks.iter().map(|block| catalog.module_of(block)));
        let names = BTreeSet::from_iter(ids.into_iter().filter_map(|id| ModuleName::of(id, catalog)));
        let names = if key.pattern.is_some() { names } else { BTreeSet::new() };
        let holder = self.holder_near(largest, position);
        let mut work = self.work(largest.stack, largest.details, largest.born);
        let fills_block = |holder: &&Holder| {
            largest.size.checked_sub(holder.tensor_bytes).is_some_and(|spare| spare <= UNSPLIT_BYTES)
        };
        work.tensor = work.tensor.or(Tensor::largest_of(holder.filter(fills_block)));
        Some(BlockGroup {
            role: key.role,
            part: key.part,
            bytes: total(blocks.iter().map(|block| block.size)),
            blocks: blocks.len() as u64,
            module: ModuleName::merged(&names),
            layers: names.len(),
            work,
            largest: **largest,
            blocks_like_largest: blocks
                .iter()
                .filter(|block| block.details.shape == largest.details.shape)
                .count() as u64,
            holder: holder.map(Path::of),
        })
    }

    /// For the allocation at `position`.
    pub fn work(&self, stack: StackId, details: Details, position: Position) -> Work {
        let stacks = &self.process.stacks;
        let catalog = &self.process.catalog;
        let context = catalog.context(details);
        let block = Block { stack, details, born: position, ..Block::default() };
        let phase = self.phase_of(&block);
        let has_steps = self.marks.iter().any(|mark| mark.kind == MarkKind::Step);
        let is_training = matches!(phase, Some(Phase::Forward | Phase::Backward | Phase::Optimizer));
        let (operation, node) = self.operation_of(stack, details);
        Work {
            phase,
            is_in_loss: self.is_in_loss(&block, phase),
            step: (has_steps && is_training).then(|| self.steps_in(0..position + 1) as u64 + 1),
            module: context.and_then(|context| ModuleName::of(context.module, catalog)),
            node: node.map(Into::into),
            site: stacks.site(stack),
            library_site: stacks.library_site(stack),
            operation,
            tensor: self.tensor_of(stack, details),
        }
    }

    pub(crate) fn is_in_loss(&self, block: &Block, phase: Option<Phase>) -> bool {
        let has_loss_node = || self.operation_of(block.stack, block.details).1.is_some_and(is_loss_node);
        self.process.stacks.is_in(block.stack, Activity::Loss) && phase != Some(Phase::Building)
            || phase == Some(Phase::Backward) && has_loss_node()
    }

    /// A forward with gradients off is an evaluation, unless PyTorch itself has turned them off for a moment.
    pub(crate) fn phase_of(&self, block: &Block) -> Option<Phase> {
        let stacks = &self.process.stacks;
        let flags = self.process.catalog.flags(block.details);
        let is_in = |activity| stacks.is_in(block.stack, activity);
        let is_pytorchs_own =
            is_in(Activity::CustomFunction) || stacks.is_directly_in(block.stack, Activity::Collective);
        match stacks.purpose(block.stack).phase {
            Some(Phase::Forward) if flags.is_grad_disabled && !is_pytorchs_own => Some(Phase::Evaluation),
            None if self.survey.backward_results.is_from_backward(block, self.process) => {
                Some(Phase::Backward)
            }
            None if flags.is_differentiable => Some(Phase::Forward),
            phase => phase,
        }
    }

    /// Of the block whose allocation led to this ledger, if one did.
    pub fn latest_work(&self, ledger: &Ledger, device: Device) -> Option<Work> {
        let block = ledger.device(device)?.blocks().find(|block| block.born + 1 == ledger.position())?;
        Some(self.work(block.stack, block.details, block.born))
    }
}

impl Breakdown {
    fn add(&mut self, block: &Block, role: Role, part: Option<Part>) {
        self.roles.add(role, block.size);
        if let Some(part) = part {
            let sum = self.parts.entry((role, part)).or_default();
            *sum = sum.saturating_add(block.size);
        }
        self.requested.add(role, block.details.requested_bytes().unwrap_or(block.size));
    }
}

/// Numbers the patterns of modules' names, so that each module's name is spelled once.
#[derive(Default)]
struct Patterns {
    by_id: FxHashMap<ModuleId, Option<usize>>,
    numbers: FxHashMap<ModuleName, usize>,
}

impl Patterns {
    fn number(&mut self, id: ModuleId, case: &Case) -> Option<usize> {
        *self.by_id.entry(id).or_insert_with(|| {
            let pattern = ModuleName::of(id, &case.process.catalog)?.pattern();
            let next = self.numbers.len();
            Some(*self.numbers.entry(pattern).or_insert(next))
        })
    }
}
