//! Writes out the path to each tensor, and gathers the blocks that share one.

use std::collections::hash_map::Entry;

use gpuleak_format::{Holder, Role, Root, Step, Traits, Unused};
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{Graph, Leaf, NodeId};
use super::kinds::Kind;
use super::names::{Guise, Names, Naming};
use super::reach::{Parent, Reach};
use super::roots::{Roots, Source};
use super::tensors::{Link, Tensors};
use crate::python::Object;

const MOST_STEPS: usize = 24;

type PathId = u32;

/// How a path ends.
#[derive(Clone, PartialEq, Eq, Hash)]
enum End {
    Root(Root),
    Step(PathId, Step),
}

/// Paths that share a start share its entries.
#[derive(Default)]
struct Paths {
    entries: Vec<(End, usize)>,
    ids: FxHashMap<End, PathId>,
}

impl Paths {
    fn intern(&mut self, entry: End, length: usize) -> PathId {
        *self.ids.entry(entry).or_insert_with_key(|entry| {
            self.entries.push((entry.clone(), length));
            self.entries.len() as PathId - 1
        })
    }

    fn last(&self, path: PathId) -> Option<(PathId, &Step)> {
        match &self.entries[path as usize].0 {
            End::Step(before, step) => Some((*before, step)),
            End::Root(_) => None,
        }
    }

    /// A graph or a linked list is as long as the job is old, so its steps fold into one.
    fn extend(&mut self, path: PathId, mut step: Step) -> PathId {
        let (last, length) = (self.last(path), self.entries[path as usize].1);
        let is_chain = |previous: &Step| *previous == step && matches!(step, Step::Attribute(_));
        match last {
            Some((_, Step::Graph)) if step == Step::Graph => return path,
            Some((before, Step::Onward))
                if length > MOST_STEPS || self.last(before).is_some_and(|(_, step)| is_chain(step)) =>
            {
                return path;
            }
            Some((before, previous))
                if length >= MOST_STEPS
                    || is_chain(previous) && self.last(before).is_some_and(|(_, step)| is_chain(step)) =>
            {
                step = Step::Onward;
            }
            _ => {}
        }
        self.intern(End::Step(path, step), length + 1)
    }

    fn spell(&self, mut path: PathId) -> (Root, Vec<Step>) {
        let mut steps = Vec::new();
        loop {
            match &self.entries[path as usize].0 {
                End::Step(before, step) => {
                    steps.insert(0, step.clone());
                    path = *before;
                }
                End::Root(root) => return (root.clone(), steps),
            }
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Place<'a> {
    path: PathId,
    guise: Guise<'a>,
    traits: Traits,
    name: Option<&'a str>,
    in_graph: bool,
    /// Its turn in the walk: the lower, the better the path.
    rank: usize,
}

pub struct Writer<'a, 'b> {
    graph: &'b Graph<'a>,
    reach: &'b Reach,
    roots: &'b Roots<'a>,
    names: Names<'a>,
    paths: Paths,
    places: FxHashMap<NodeId, Place<'a>>,
}

impl<'a, 'b> Writer<'a, 'b> {
    pub fn new(graph: &'b Graph<'a>, reach: &'b Reach, roots: &'b Roots<'a>) -> Self {
        let (names, paths, places) = Default::default();
        let mut writer = Self { graph, reach, roots, names, paths, places };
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
            self.places.insert(node, Place { rank, ..place });
            let children = children.remove(&node).unwrap_or_default();
            let placed = self.place_children(node, place, &children);
            self.places.extend(children.iter().map(|(child, _)| *child).zip(placed));
        }
    }

    fn place_root(&mut self, node: NodeId) -> Place<'a> {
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
        let path = self.paths.intern(End::Root(root), 0);
        Place { path, traits: Traits { unused, ..Traits::default() }, ..Place::default() }
    }

    fn way_around(&mut self, head: NodeId) -> Vec<Step> {
        let mut place = Place { path: self.paths.intern(End::Root(Root::Native), 0), ..Place::default() };
        let mut node = head;
        for &next in self.reach.cycles[&head].iter().chain([&head]) {
            place = self.place_children(node, place, &[(next, None)])[0];
            node = next;
        }
        self.paths.spell(place.path).1
    }

    fn place_children(
        &mut self,
        node: NodeId,
        mut place: Place<'a>,
        children: &[(NodeId, Option<Link>)],
    ) -> Vec<Place<'a>> {
        let (object, kind) = self.object(node);
        place.traits.unused = self.reach.barriers.get(&node).copied().or(place.traits.unused);
        place.traits.in_metric |= kind == Kind::Metric;
        place.traits.bounded |=
            kind == Kind::Deque && object.builtin(c"maxlen").is_some_and(|limit| !limit.get().is_none());
        let is_named = |link: &Option<Link>| link.is_none() && !place.in_graph;
        let named: Vec<_> = children
            .iter()
            .filter(|(_, link)| is_named(link))
            .map(|(child, _)| self.object(*child).0)
            .collect();
        let namings =
            if named.is_empty() { Vec::new() } else { self.names.of(object, kind, place.guise, &named) };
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
                None => namings.next().unwrap_or_default(),
                Some(Link::Grad) => Naming {
                    role: (kind == Kind::Parameter).then_some(Role::Gradient),
                    ..step(Step::Attribute("grad".into()))
                },
                Some(_) => Naming { name: place.name, ..Naming::default() },
            };
            Place {
                in_graph: naming.step == Some(Step::Graph),
                path: naming.step.map_or(place.path, |step| self.paths.extend(place.path, step)),
                guise: naming.guise,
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

    /// A block has the best path of all its tensors.
    pub fn holders(&self, tensors: &Tensors<'a>) -> Vec<Holder> {
        let mut leaves: Vec<_> = self.graph.leaves.iter().collect();
        leaves.sort_by_cached_key(|leaf| (leaf.address, self.places[&leaf.node].rank));
        let signature = |leaf: &Leaf| {
            let name = self.places[&leaf.node].name?.rsplit('.').next()?;
            Some((name, tensors.shape(self.object(leaf.node).0)))
        };
        let is_state = |leaf: &&&Leaf| self.reach.in_use[leaf.node as usize] && self.role(leaf).is_some();
        let live_state: FxHashSet<_> =
            leaves.iter().filter(is_state).filter_map(|leaf| signature(leaf)).collect();

        let mut holders: FxHashMap<(PathId, Traits), Holder> = FxHashMap::default();
        for sharing in leaves.chunk_by(|one, next| one.address == next.address) {
            let (best, role) = (sharing[0], sharing.iter().filter_map(|leaf| self.role(leaf)).min());
            let ((tensor, kind), place) = (self.object(best.node), self.places[&best.node]);
            let in_use = sharing.iter().any(|leaf| self.reach.in_use[leaf.node as usize]);
            let repeats_state = role.is_none()
                && signature(best).is_some_and(|signature| live_state.contains(&signature))
                && !tensors.was_written(tensor);
            let traits = Traits {
                role,
                repeats_state,
                unused: place.traits.unused.filter(|_| !in_use),
                ..place.traits
            };
            let (shape, element_size) = match kind {
                Kind::Storage => (Vec::from_iter(tensors.storage(tensor).map(|(_, size)| size)), 1),
                _ => (tensors.shape(tensor), tensors.element_size(tensor)),
            };
            let tensor_bytes = shape.iter().fold(element_size, |bytes, length| bytes.saturating_mul(*length));
            let holder = match holders.entry((place.path, traits)) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let ((root, steps), (shape, dtype, addresses)) =
                        (self.paths.spell(place.path), Default::default());
                    entry.insert(Holder { root, steps, traits, shape, dtype, tensor_bytes: 0, addresses })
                }
            };
            if tensor_bytes > holder.tensor_bytes {
                (holder.shape, holder.dtype, holder.tensor_bytes) =
                    (shape, tensors.dtype(tensor).into(), tensor_bytes);
            }
            holder.addresses.push(best.address);
        }
        holders.into_values().collect()
    }
}
