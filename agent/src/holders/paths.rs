//! Writes out the path to each tensor, and gathers the blocks that share one.

use gpuleak_format::{Holder, Role, Root, Step, Traits, Unused};
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{Graph, Leaf, NodeId};
use super::kinds::Kind;
use super::names::{Contents, Names, Naming};
use super::owners::{Owners, capacity_of};
use super::path_table::{PathId, PathTable};
use super::reach::{Parent, Reachability};
use super::roots::{Roots, Source};
use super::tensors::{Link, Tensors};
use crate::python::Object;

#[derive(Clone, Copy, Default)]
struct PathEnd<'a> {
    path: PathId,
    contents: Contents<'a>,
    traits: Traits,
    name: Option<&'a str>,
    in_graph: bool,
    capacity: Option<u64>,
    /// The first reference on the way that a fix would remove, if one has come yet.
    reference: Option<Reference>,
    in_model: bool,
    /// The only way here is through an attribute whose value nothing will read.
    is_behind_dead_attribute: bool,
    /// `reference` is a container above the model or optimizer.
    is_in_collection_of_models: bool,
    /// An index among the roots' starts.
    start: Option<u32>,
    /// Its turn in the walk: the lower, the better the path.
    rank: usize,
}

/// What has to go so that a path no longer holds its block.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Reference {
    /// An index among the roots' starts.
    Variable(u32),
    /// All that an object refers to.
    Contents(NodeId),
    Edge(NodeId, NodeId),
}

/// A block, with the best path of all its tensors.
pub struct HeldBlock {
    pub address: u64,
    pub tensor_bytes: u64,
    /// `None` for a model's or an optimizer's own state, and where no variable of the user's is the root.
    pub reference: Option<Reference>,
    node: NodeId,
    path: PathId,
    traits: Traits,
    shape: Vec<u64>,
}

/// A container with fewer entries than this is more likely a record.
const FEWEST_ENTRIES: usize = 3;

pub struct PathWriter<'a, 'b> {
    graph: &'b Graph<'a>,
    reach: &'b Reachability,
    roots: &'b Roots<'a>,
    names: Names<'a>,
    paths: PathTable,
    owners: Owners,
    places: FxHashMap<NodeId, PathEnd<'a>>,
}

impl<'a, 'b> PathWriter<'a, 'b> {
    pub fn new(graph: &'b Graph<'a>, reach: &'b Reachability, roots: &'b Roots<'a>) -> Self {
        let mut writer = Self {
            graph,
            reach,
            roots,
            names: Default::default(),
            paths: Default::default(),
            owners: Default::default(),
            places: Default::default(),
        };
        writer.place_all();
        writer
    }

    fn object(&self, node: NodeId) -> (Object<'a>, Kind) {
        let node = &self.graph.nodes[node as usize];
        (node.object, node.kind)
    }

    /// Only the objects on a path to a tensor are asked for names.
    fn place_all(&mut self) {
        let mut children: FxHashMap<NodeId, Vec<(NodeId, Option<Link>)>> = FxHashMap::default();
        let mut needed = vec![false; self.graph.nodes.len()];
        for leaf in &self.graph.leaves {
            let mut node = leaf.node;
            while !std::mem::replace(&mut needed[node as usize], true)
                && let Parent::Node(parent, link) = self.reach.parents[node as usize]
            {
                children.entry(parent).or_default().push((node, link));
                node = parent;
            }
        }
        for (rank, &node) in self.reach.order.iter().enumerate().filter(|(_, node)| needed[**node as usize]) {
            let place = self.places.get(&node).copied().unwrap_or_else(|| self.place_root(node));
            self.places.insert(node, PathEnd { rank, ..place });
            let children = children.remove(&node).unwrap_or_default();
            let placed = self.place_children(node, place, &children);
            self.places.extend(children.iter().map(|(child, _)| *child).zip(placed));
        }
    }

    fn place_root(&mut self, node: NodeId) -> PathEnd<'a> {
        let (object, kind) = self.object(node);
        let (root, unused) = match self.reach.parents[node as usize] {
            Parent::Start(index) => {
                let start = &self.roots.starts[index as usize];
                let is_atexit = matches!(start.source, Source::Atexit).then_some(Unused::Atexit);
                (start.root(), is_atexit.or(start.is_dead().then_some(Unused::DeadVariable)))
            }
            Parent::Cycle => {
                let function = (object.class_name() == "function").then(|| object.peek(c"__name__")?.text());
                let head = function.flatten().map_or(object.class_name(), |name| format!("{name}()"));
                (Root::Cycle { head, around: self.way_around(node) }, None)
            }
            _ if kind.belongs_to_torch() => (Root::Native, None),
            _ => (Root::Hidden(object.class_name()), None),
        };
        let path = self.paths.start(root);
        let start = match self.reach.parents[node as usize] {
            Parent::Start(index) => Some(index),
            _ => None,
        };
        PathEnd { path, start, traits: Traits { unused, ..Traits::default() }, ..PathEnd::default() }
    }

    fn way_around(&mut self, head: NodeId) -> Vec<Step> {
        let mut place = PathEnd { path: self.paths.start(Root::Native), ..PathEnd::default() };
        let mut node = head;
        for &next in self.reach.cycles[&head].iter().chain([&head]) {
            place = self.place_children(node, place, &[(next, None)])[0];
            node = next;
        }
        self.paths.spell(place.path).steps
    }

    fn place_children(
        &mut self,
        node: NodeId,
        mut place: PathEnd<'a>,
        children: &[(NodeId, Option<Link>)],
    ) -> Vec<PathEnd<'a>> {
        let (object, kind) = self.object(node);
        place.traits.unused = self.reach.barriers.get(&node).copied().or(place.traits.unused);
        place.capacity = capacity_of(object, kind).or(place.capacity);
        place.traits.bounded = place.capacity.is_some();
        place.in_model |= kind.is_nn_module() || kind == Kind::Optimizer;
        if !place.in_graph
            && let Some(owner) = self.owners.describe(object, kind, self.roots)
        {
            self.paths.note_owner(place.path, owner);
        }
        if self.reach.barriers.contains_key(&node) {
            place.reference = place.reference.or(Some(Reference::Contents(node)));
        }
        let is_named = |link: &Option<Link>| link.is_none() && !place.in_graph;
        let named: Vec<_> = children
            .iter()
            .filter(|(_, link)| is_named(link))
            .map(|(child, _)| self.object(*child).0)
            .collect();
        let namings =
            if named.is_empty() { Vec::new() } else { self.names.of(object, kind, place.contents, &named) };
        let mut namings = namings.into_iter();
        let place_one = |&(child, link): &(NodeId, Option<Link>)| {
            let in_graph = place.in_graph || matches!(link, Some(Link::GradFn | Link::Graph));
            let step = |step| Naming { step: Some(step), ..Naming::default() };
            let naming = match link {
                _ if in_graph => step(Step::Graph),
                None if self.graph.nodes[child as usize].kind == Kind::AutogradNode
                    && kind == Kind::Tensor =>
                {
                    namings.next();
                    step(Step::Graph)
                }
                None if kind == Kind::BoundMethod && place.traits.unused == Some(Unused::Atexit) => {
                    namings.next();
                    step(Step::Receiver(self.graph.nodes[child as usize].object.class_name()))
                }
                None => namings.next().unwrap_or_default(),
                Some(Link::Grad) => Naming {
                    role: (kind == Kind::Parameter).then_some(Role::Gradient),
                    ..step(Step::Attribute("grad".into()))
                },
                Some(_) => Naming { name: place.name, ..Naming::default() },
            };
            let is_entry = matches!(naming.step, Some(Step::Item | Step::AsKey | Step::Inside(_)));
            let is_collection = is_entry && children.len() >= FEWEST_ENTRIES;
            let child_kind = self.graph.nodes[child as usize].kind;
            let reference = match () {
                () if is_collection && !(place.in_model && child_kind == Kind::Parameter) => {
                    Some(Reference::Contents(node))
                }
                () if child_kind.has_graph() && link.is_none() => Some(Reference::Edge(node, child)),
                () => None,
            };
            let is_unread =
                matches!(&naming.step, Some(Step::Attribute(name)) if self.roots.attributes.is_dead(name));
            let has_one_referrer = self.graph.nodes[child as usize].object.reference_count() == 1;
            PathEnd {
                is_behind_dead_attribute: (is_unread || place.is_behind_dead_attribute)
                    && has_one_referrer
                    && !in_graph,
                capacity: place.capacity,
                reference: place.reference.or(reference),
                in_model: place.in_model,
                is_in_collection_of_models: place.is_in_collection_of_models
                    || is_collection && !place.in_model,
                start: place.start,
                in_graph: naming.step == Some(Step::Graph),
                path: naming.step.map_or(place.path, |step| self.paths.extend(place.path, step)),
                contents: naming.contents,
                traits: Traits { role: naming.role.or(place.traits.role), ..place.traits },
                name: naming.name,
                rank: 0,
            }
        };
        children.iter().map(place_one).collect()
    }

    fn role(&self, leaf: &Leaf) -> Option<Role> {
        let is_weight = self.object(leaf.node).1 == Kind::Parameter;
        is_weight.then_some(Role::Weight).or(self.places[&leaf.node].traits.role)
    }

    /// A parameter's path says more than that of a `state_dict` which shares its block, unless only garbage leads to it.
    fn rank(&self, leaf: &Leaf) -> (bool, usize) {
        let place = &self.places[&leaf.node];
        let is_weight = self.object(leaf.node).1 == Kind::Parameter && place.in_model;
        (!(is_weight && place.start.is_some()), place.rank)
    }

    pub fn blocks(&self, tensors: &Tensors<'a>) -> Vec<HeldBlock> {
        let mut leaves: Vec<_> = self.graph.leaves.iter().collect();
        leaves.sort_by_cached_key(|leaf| (leaf.address, self.rank(leaf)));
        let signature = |leaf: &Leaf| {
            let name = self.places[&leaf.node].name?.rsplit('.').next()?;
            Some((name, tensors.shape(self.object(leaf.node).0)))
        };
        let is_state = |leaf: &&&Leaf| self.reach.in_use[leaf.node as usize] && self.role(leaf).is_some();
        let live_state: FxHashSet<_> =
            leaves.iter().filter(is_state).filter_map(|leaf| signature(leaf)).collect();

        let describe = |sharing: &[&Leaf]| {
            let best = sharing[0];
            let role = sharing.iter().filter_map(|leaf| self.role(leaf)).min();
            let (tensor, kind) = self.object(best.node);
            let place = self.places[&best.node];
            let in_use = sharing.iter().any(|leaf| self.reach.in_use[leaf.node as usize]);
            let repeats_state = role.is_none()
                && signature(best).is_some_and(|signature| live_state.contains(&signature))
                && !tensors.was_written(tensor);
            let is_unread =
                role.is_none() && sharing.iter().all(|leaf| self.places[&leaf.node].is_behind_dead_attribute);
            let unused =
                place.traits.unused.filter(|_| !in_use).or(is_unread.then_some(Unused::DeadAttribute));
            let is_for_later =
                in_use && !sharing.iter().any(|leaf| self.reach.in_use_soon[leaf.node as usize]);
            let traits = Traits { role, repeats_state, unused, is_for_later, ..place.traits };
            let (shape, element_size) = match kind {
                Kind::Storage => (Vec::from_iter(tensors.storage(tensor).map(|(_, size)| size)), 1),
                _ => (tensors.shape(tensor), tensors.element_size(tensor)),
            };
            HeldBlock {
                address: best.address,
                tensor_bytes: shape.iter().fold(element_size, |bytes, length| bytes.saturating_mul(*length)),
                reference: self.reference(&place, traits),
                node: best.node,
                path: place.path,
                traits,
                shape,
            }
        };
        leaves.chunk_by(|one, next| one.address == next.address).map(describe).collect()
    }

    fn reference(&self, place: &PathEnd, traits: Traits) -> Option<Reference> {
        let variable = Reference::Variable(place.start?);
        let start = &self.roots.starts[place.start? as usize];
        match place.reference {
            _ if traits.unused == Some(Unused::DeadVariable) => Some(variable),
            Some(Reference::Contents(_))
                if traits.role == Some(Role::OptimizerState) && !place.is_in_collection_of_models =>
            {
                None
            }
            Some(Reference::Contents(_)) => place.reference,
            _ if traits.role.is_some() || start.next_use.is_none() => None,
            reference => reference.or(Some(variable)),
        }
    }

    /// For a leaf that need not be a tensor.
    pub fn path_to(&self, leaf: NodeId) -> Holder {
        self.paths.spell(self.places[&leaf].path)
    }

    /// Whether a variable leads to it, or it is in a dead cycle.
    pub fn has_named_root(&self, block: &HeldBlock) -> bool {
        !matches!(self.paths.root(block.path), Root::Hidden(_) | Root::Native)
    }

    /// Gathers the blocks that share a path.
    pub fn holders(&self, blocks: &[HeldBlock], tensors: &Tensors<'a>) -> Vec<Holder> {
        let mut holders: FxHashMap<(PathId, Traits), Holder> = FxHashMap::default();
        for block in blocks {
            let holder = holders.entry((block.path, block.traits)).or_insert_with(|| Holder {
                traits: block.traits,
                capacity: self.places[&block.node].capacity,
                ..self.paths.spell(block.path)
            });
            if block.tensor_bytes > holder.tensor_bytes {
                holder.shape.clone_from(&block.shape);
                holder.dtype = tensors.dtype(self.object(block.node).0).into();
                holder.tensor_bytes = block.tensor_bytes;
            }
            holder.addresses.push(block.address);
        }
        holders.into_values().collect()
    }
}
