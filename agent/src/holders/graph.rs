//! The objects that a scan visits, and who refers to whom.

use std::ops::Range;
use std::time::Duration;

use gpuleak_format::clock::thread_time;

use super::changing::{Part, is_settled};
use super::index::Index;
use super::kinds::{Kind, Kinds};
use super::roots::Roots;
use super::tensors::{Link, Memory, Tensors};
use crate::python::{Arena, Object, Owned};

/// Each costs about 80 bytes while the scan runs.
const MOST_NODES: usize = 3_000_000;
const VISITS_PER_CLOCK_READING: u32 = 256;
/// A quick scan samples a larger container, so that a dataset does not take all its time.
const MOST_QUICK_CHILDREN: usize = 8192;
const BATCH: usize = 256;

pub type NodeId = u32;

pub struct Node<'a> {
    pub object: Object<'a>,
    pub kind: Kind,
    /// How many of its references the scan has found or made.
    pub known_references: u32,
    pub is_linked_natively: bool,
    edges: Range<u32>,
}

impl Node<'_> {
    /// A custom function's `ctx` does not keep its node alive, and can be found while that frees what it has saved.
    /// A native link to it shows that the node is not dying.
    fn may_be_dying(&self) -> bool {
        self.kind == Kind::AutogradNode && self.object.has_heap_class() && !self.is_linked_natively
    }
}

#[derive(Clone, Copy)]
pub struct Edge {
    pub to: NodeId,
    /// `None` for a reference that the collector sees.
    pub link: Option<Link>,
}

/// A tensor or a storage on a GPU.
pub struct Leaf {
    pub node: NodeId,
    pub address: u64,
}

#[derive(Default)]
pub struct Graph<'a> {
    pub nodes: Vec<Node<'a>>,
    pub leaves: Vec<Leaf>,
    /// The node of each of the roots' starts, if it has one.
    pub starts: Vec<Option<NodeId>>,
    pub opaque_tensors: u64,
    pub cut_short: bool,
    edges: Vec<Edge>,
    /// The nodes before this one have their edges.
    expanded: usize,
}

impl Graph<'_> {
    pub fn edges_of(&self, node: NodeId) -> &[Edge] {
        let Range { start, end } = self.nodes[node as usize].edges;
        &self.edges[start as usize..end as usize]
    }

    /// Whether something that the scan did not see refers to it.
    pub fn has_hidden_holder(&self, node: NodeId) -> bool {
        let Node { object, kind, known_references, is_linked_natively, .. } = self.nodes[node as usize];
        // PyTorch keeps one reference to an object whose C++ half is in use.
        let own = u32::from(is_linked_natively || kind == Kind::Storage);
        object.reference_count() > known_references + own
            && !(is_linked_natively && kind == Kind::AutogradNode)
    }
}

pub struct Explorer<'a, 'b> {
    pub graph: Graph<'a>,
    pub roots: &'b Roots<'a>,
    pub kinds: &'b mut Kinds<'a>,
    pub tensors: &'b mut Tensors<'a>,
    pub arena: &'a Arena,
    pub ids: Index,
    pub deadline: Duration,
    pub visits: u32,
    pub children: Vec<Object<'a>>,
    /// Contexts that were expanded before they were known to be alive.
    pub proved_alive: Vec<NodeId>,
    /// A list of every object that the collector tracks, for a full scan.
    pub everything: Option<Object<'a>>,
    /// They change without the GIL while a backward pass runs.
    pub skips_graphs: bool,
    pub skips_gradients: bool,
}

impl<'a> Explorer<'a, '_> {
    pub fn explore(mut self) -> Graph<'a> {
        self.graph.nodes.reserve(self.everything.map_or(0, Object::length).min(MOST_NODES));
        for start in &self.roots.starts {
            let node = self.refer_to(start.value, start.counted);
            self.graph.starts.push(node);
        }
        // What has a name comes first, in case time runs out.
        let mut whole = self.expand_all();
        for object in self.everything.into_iter().flat_map(Object::items) {
            match self.ids.get(object.address()) {
                Some(Some(node)) => self.graph.nodes[node as usize].known_references += 1,
                None if whole => {
                    self.refer_to(object, true);
                    whole = self.has_room();
                }
                _ => {}
            }
        }
        self.graph.cut_short |= !(whole && self.expand_all());
        self.graph
    }

    #[inline]
    fn has_room(&mut self) -> bool {
        self.visits += 1;
        self.graph.nodes.len() < MOST_NODES
            && (!self.visits.is_multiple_of(VISITS_PER_CLOCK_READING) || thread_time() < self.deadline)
    }

    #[inline]
    fn refer_to(&mut self, object: Object<'a>, counted: bool) -> Option<NodeId> {
        if !object.is_container() {
            return None;
        }
        let id = self.ids.get(object.address()).unwrap_or_else(|| self.add(object))?;
        self.graph.nodes[id as usize].known_references += u32::from(counted);
        Some(id)
    }

    fn add(&mut self, object: Object<'a>) -> Option<NodeId> {
        let kind = self.kinds.of(object);
        if kind == Kind::Module
            || self.roots.closed.contains(&object.address())
            || self.is_out_of_scope(object)
        {
            self.ids.insert(object.address(), None);
            return None;
        }
        let id = self.graph.nodes.len() as NodeId;
        self.graph.nodes.push(Node {
            object,
            kind,
            known_references: 0,
            is_linked_natively: false,
            edges: 0..0,
        });
        self.ids.insert(object.address(), Some(id));
        Some(id)
    }

    /// A quick scan leaves out libraries' classes, which lead to most of the process.
    fn is_out_of_scope(&self, object: Object<'a>) -> bool {
        self.everything.is_none() && object.is_class() && {
            let module = object.class_dict().and_then(|dict| dict.entry(c"__module__")?.text());
            module.is_none_or(|module| !self.roots.user_modules.contains(module))
        }
    }

    fn expand_all(&mut self) -> bool {
        loop {
            let first = self.graph.edges.len() as u32;
            let (id, whole) = match self.proved_alive.pop() {
                Some(id) => (id as usize, self.add_saved(id as usize)),
                None if self.graph.expanded == self.graph.nodes.len() => return true,
                None => (self.graph.expanded, self.expand_next()),
            };
            self.graph.nodes[id].edges = first..self.graph.edges.len() as u32;
            if !whole {
                return false;
            }
        }
    }

    /// A node's edges lie together, so those that it has are copied first.
    fn add_saved(&mut self, id: usize) -> bool {
        let Node { object, edges: Range { start, end }, .. } = self.graph.nodes[id];
        self.graph.edges.extend_from_within(start as usize..end as usize);
        let mut links = Vec::new();
        self.tensors.links_to_saved(object, &mut links);
        self.link_natively(links)
    }

    fn expand_next(&mut self) -> bool {
        let id = self.graph.expanded;
        self.graph.expanded += 1;
        let Node { object, kind, .. } = self.graph.nodes[id];
        // The collector's own traversal reads a tensor's `grad_fn` too.
        let is_tensor = matches!(kind, Kind::Tensor | Kind::Parameter | Kind::WrapperTensor);
        if is_tensor && !is_settled(object, Part::Graph) {
            self.graph.cut_short = true;
            return true;
        }
        let mut children = std::mem::take(&mut self.children);
        let (mut has_room, mut left) =
            (true, if self.everything.is_some() { usize::MAX } else { MOST_QUICK_CHILDREN });
        self.graph.cut_short |= !object.traverse(|child| {
            children.push(child);
            left -= 1;
            has_room = children.len() < BATCH || self.link(&mut children);
            has_room && left > 0
        });
        let whole = self.link(&mut children) && has_room;
        self.children = children;
        whole && (!kind.belongs_to_torch() || self.expand_natively(id as NodeId, object, kind))
    }

    /// In batches, the processor fetches many objects from memory at once.
    fn link(&mut self, children: &mut Vec<Object<'a>>) -> bool {
        let mut kept = 0;
        for index in 0..children.len() {
            children[kept] = children[index];
            kept += usize::from(children[index].has_collected_class());
        }
        for child in children.drain(..).take(kept) {
            let to = self.refer_to(child, true);
            self.graph.edges.extend(to.map(|to| Edge { to, link: None }));
        }
        self.has_room()
    }

    fn expand_natively(&mut self, node: NodeId, object: Object<'a>, kind: Kind) -> bool {
        let mut links = Vec::new();
        let memory = match kind {
            Kind::Storage => {
                self.tensors.storage(object).map_or(Memory::Elsewhere, |(address, _)| Memory::Cuda(address))
            }
            Kind::AutogradNode => {
                if !self.skips_graphs {
                    self.tensors.links_of_node(object, &mut links);
                    if !self.graph.nodes[node as usize].may_be_dying() {
                        self.tensors.links_to_saved(object, &mut links);
                    }
                }
                Memory::Elsewhere
            }
            _ => {
                self.tensors.links_of_tensor(object, !self.skips_graphs, !self.skips_gradients, &mut links);
                self.tensors.memory(object)
            }
        };
        match memory {
            Memory::Cuda(address) => self.graph.leaves.push(Leaf { node, address }),
            Memory::Opaque => self.graph.opaque_tensors += 1,
            Memory::Elsewhere => {}
        }
        self.link_natively(links)
    }

    fn link_natively(&mut self, links: Vec<(Link, Owned<'a>)>) -> bool {
        for (link, target) in links {
            let Some(to) = self.refer_to(self.arena.keep(target), true) else { continue };
            if (to as usize) < self.graph.expanded && self.graph.nodes[to as usize].may_be_dying() {
                self.proved_alive.push(to);
            }
            self.graph.nodes[to as usize].is_linked_natively = true;
            self.graph.edges.push(Edge { to, link: Some(link) });
        }
        thread_time() < self.deadline
    }
}
