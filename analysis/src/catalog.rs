//! The tables that blocks' details refer to: contexts, shapes, modules, members of models, and private pools.

use gpuleak_format::{
    Block, Context, Details, Device, Fact, Flags, GENERAL_POOL, Membership, Module, ModuleId, NO_MODULE,
    PoolId, PoolSpan, Position, Shape, Unallocated,
};
use rustc_hash::FxHashMap;

/// A damaged trace can make a module its own ancestor.
const DEEPEST_MODULE: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    contexts: Vec<Context>,
    shapes: Vec<Shape>,
    modules: FxHashMap<ModuleId, Module>,
    /// From a module's other number to its own.
    aliases: FxHashMap<ModuleId, ModuleId>,
    /// For a module whose address another has taken: from when, and which.
    successors: FxHashMap<ModuleId, (Position, ModuleId)>,
    /// By position of birth.
    members: FxHashMap<Position, Membership>,
    unallocated: FxHashMap<Device, Unallocated>,
    /// In order, and `None` if they were not recorded.
    pool_spans: Option<Vec<PoolSpan>>,
    has_flags: bool,
}

impl Catalog {
    pub(crate) fn add_context(&mut self, context: Context) {
        self.has_flags |= context.flags.is_some();
        self.contexts.push(context);
    }

    pub(crate) fn add_shape(&mut self, shape: Shape) {
        self.shapes.push(shape);
    }

    pub(crate) fn learn(&mut self, fact: Fact) {
        match fact {
            Fact::Module(module) => _ = self.modules.insert(module.id, module),
            Fact::ModuleAlias { id, same_as } => {
                self.modules.remove(&id);
                self.aliases.insert(id, same_as);
            }
            Fact::ModuleReplaced { id, by, from } => _ = self.successors.insert(id, (from, by)),
            Fact::Members(members) => {
                self.members.extend(members.into_iter().map(|found| (found.born, found)))
            }
            Fact::Unallocated(found) => _ = self.unallocated.insert(found.device, found),
            Fact::PoolsWatched => _ = self.pool_spans.get_or_insert_default(),
            Fact::PoolSpan(span) => {
                let spans = self.pool_spans.get_or_insert_default();
                spans.pop_if(|last| last.from == span.from);
                spans.push(span);
            }
            _ => {}
        }
    }

    /// Whether the agent saw what each allocation was for. If not, only stacks and scans can tell.
    pub fn has_flags(&self) -> bool {
        self.has_flags
    }

    #[inline]
    pub fn context(&self, details: Details) -> Option<&Context> {
        self.contexts.get((details.context as usize).checked_sub(1)?)
    }

    #[inline]
    pub fn flags(&self, details: Details) -> Flags {
        self.context(details).and_then(|context| context.flags).unwrap_or_default()
    }

    pub fn shape(&self, details: Details) -> Option<&Shape> {
        self.shapes.get((details.shape as usize).checked_sub(1)?)
    }

    pub fn module(&self, id: ModuleId) -> Option<&Module> {
        self.modules.get(&self.own_number(id)).filter(|_| id != NO_MODULE)
    }

    fn own_number(&self, id: ModuleId) -> ModuleId {
        self.aliases.get(&id).copied().unwrap_or(id)
    }

    /// The module that was running when a block was made.
    pub fn maker_of(&self, details: Details) -> Option<ModuleId> {
        self.context(details).map(|context| self.own_number(context.module))
    }

    pub fn modules(&self) -> impl Iterator<Item = &Module> {
        self.modules.values().filter(|module| module.id != NO_MODULE)
    }

    /// The numbered modules of its class in the same container, in order.
    pub fn numbered_like(&self, layer: &Module) -> Vec<ModuleId> {
        let alike = self.modules().filter(|other| other.parent == layer.parent && other.class == layer.class);
        let mut numbered = Vec::from_iter(alike.filter_map(|other| Some((other.number()?, other.id))));
        numbered.sort_unstable();
        numbered.into_iter().map(|(_, id)| id).collect()
    }

    /// The module itself, and then each that it lies in.
    pub fn modules_outwards(&self, id: ModuleId) -> impl Iterator<Item = &Module> {
        std::iter::successors(self.module(id), |module| self.module(module.parent)).take(DEEPEST_MODULE)
    }

    /// The innermost that both lie in.
    pub fn common_module(&self, one: ModuleId, other: ModuleId) -> ModuleId {
        let has_other = |id: &ModuleId| self.modules_outwards(other).any(|module| module.id == *id);
        self.modules_outwards(one).map(|module| module.id).find(has_other).unwrap_or(NO_MODULE)
    }

    #[inline]
    pub fn membership(&self, born: Position) -> Option<&Membership> {
        self.members.get(&born)
    }

    /// The module that has it, or else the one that made it.
    pub fn module_of(&self, block: &Block) -> ModuleId {
        let owner = self.membership(block.born).map(|found| found.module).filter(|&id| id != NO_MODULE);
        let maker = || {
            let id = self.maker_of(block.details)?;
            let successor = self.successors.get(&id).filter(|(from, _)| block.born >= *from);
            Some(successor.map_or(id, |(_, successor)| *successor))
        };
        owner.map(|id| self.own_number(id)).or_else(maker).unwrap_or(NO_MODULE)
    }

    pub fn unallocated_at(&self, device: Device, position: Position) -> Option<&Unallocated> {
        self.unallocated.get(&device).filter(|found| found.position == position)
    }

    /// `None` is unknown.
    pub fn pool_of(&self, device: Device, block: &Block) -> Option<PoolId> {
        let spans = self.pool_spans.as_ref()?;
        let next = spans.partition_point(|span| span.to <= block.born);
        let Some(span) = spans.get(next).filter(|span| span.from <= block.born) else {
            return Some(GENERAL_POOL);
        };
        let mut segments = span.segments.as_ref()?.iter().filter(|segment| segment.device == device);
        let around = segments.find(|segment| block.address.wrapping_sub(segment.address) < segment.size);
        Some(around.map_or(GENERAL_POOL, |segment| segment.pool))
    }
}
