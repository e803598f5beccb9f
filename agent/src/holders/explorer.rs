//! Builds a scan's graph, in an order that leaves the least informative objects for when time has run out.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use gpuleak_format::clock::thread_time;

use super::access::Access;
use super::changing::{Part, is_settled};
use super::graph::{Edge, Graph, Leaf, Node, NodeId, Progress};
use super::index::Index;
use super::kinds::{Kind, Kinds, module_of};
use super::roots::Roots;
use super::tensors::{Link, Memory, Tensors, is_borrowing};
use crate::python::{Arena, Heap, Object, Owned};

/// Each costs about 80 bytes while the scan runs.
const MOST_NODES: usize = 3_000_000;
/// Reading the clock takes as long as visiting several objects.
const WORK_PER_CLOCK_READING: usize = 512;
/// Asking PyTorch about an object, counted in plain objects.
const WORK_OF_NATIVE_LINKS: usize = 16;
/// The rest of a larger container comes late, or in a quick scan never, so that a dataset does not take all the time.
const FIRST_CHILDREN: usize = 8192;
const BATCH: usize = 256;
/// Finding and naming a tensor's path takes about this long, once the exploring is over.
const TIME_PER_LEAF: Duration = Duration::from_micros(4);
/// The rest of the time is kept for what no variable leads to.
const SHARE_FOR_VARIABLES: f64 = 0.7;
/// Of that time, the most that goes into listing all tensors.
const SHARE_FOR_TENSORS: f64 = 0.4;

pub struct Explorer<'a, 'b> {
    graph: Graph<'a>,
    roots: &'b Roots<'a>,
    kinds: &'b mut Kinds<'a>,
    tensors: &'b mut Tensors<'a>,
    arena: &'a Arena,
    access: Access,
    full: bool,
    /// They are most of a library's objects, and seldom lead to a tensor.
    puts_off_functions: bool,
    ids: Index,
    deadline: Duration,
    work: usize,
    children: Vec<Object<'a>>,
    queue: VecDeque<NodeId>,
    /// Containers with more children to visit, each with the number that has been.
    unfinished: VecDeque<(NodeId, usize)>,
    /// Contexts that were expanded before they were known to be alive.
    proved_alive: Vec<NodeId>,
}

impl<'a, 'b> Explorer<'a, 'b> {
    pub fn new(
        roots: &'b Roots<'a>,
        kinds: &'b mut Kinds<'a>,
        tensors: &'b mut Tensors<'a>,
        arena: &'a Arena,
        access: Access,
        full: bool,
    ) -> Self {
        Self {
            graph: Graph::default(),
            roots,
            kinds,
            tensors,
            arena,
            access,
            full,
            puts_off_functions: false,
            ids: Index::default(),
            deadline: Duration::ZERO,
            work: 0,
            children: Vec::new(),
            queue: VecDeque::new(),
            unfinished: VecDeque::new(),
            proved_alive: Vec::new(),
        }
    }

    /// `deadline` is a time of this thread's clock.
    pub fn explore(mut self, heap: Heap<'a>, deadline: Duration) -> Graph<'a> {
        let lists_objects = self.full && self.access.may_list_objects();
        let now = thread_time();
        let share = if lists_objects { SHARE_FOR_VARIABLES } else { 1.0 };
        self.deadline = now + deadline.saturating_sub(now).mul_f64(share);
        let mut is_whole = self.explore_from_variables(lists_objects.then_some(heap));
        if lists_objects {
            self.deadline = deadline;
            is_whole = self.explore_heap(heap);
        }
        self.graph.cut_short |= !is_whole || !self.unfinished.is_empty() || self.full && !lists_objects;
        self.graph
    }

    /// Like the methods that it calls, it returns whether it got to the end.
    fn explore_from_variables(&mut self, heap: Option<Heap<'a>>) -> bool {
        let starts = &self.roots.starts;
        self.graph.starts = starts.iter().map(|start| self.refer_to(start.value, start.counted)).collect();
        if !self.explore_from_starts(false) {
            return false;
        }
        self.graph.saw_all_variables = self.unfinished.is_empty();
        self.graph.saw_all_tensors = heap.is_some_and(|heap| self.list_tensors(heap));
        self.explore_from_starts(true) && (!self.full || self.finish_containers())
    }

    /// Far quicker than a walk of the whole heap, and enough to show that a block has no Python object.
    fn list_tensors(&mut self, heap: Heap<'a>) -> bool {
        let whole_deadline = self.deadline;
        let now = thread_time();
        self.deadline = now + whole_deadline.saturating_sub(now).mul_f64(SHARE_FOR_TENSORS);
        let is_whole = heap.unordered_objects().all(|object| {
            let kind = self.kinds.of(object);
            if (kind.has_graph() || kind == Kind::Storage)
                && let Some(node) = self.refer_to(object, false)
            {
                self.enqueue(node);
            }
            self.has_room(1)
        });
        let is_whole = is_whole && self.expand_queued();
        self.deadline = whole_deadline;
        self.work = 0;
        is_whole && !self.graph.cut_short
    }

    fn explore_from_starts(&mut self, of_libraries: bool) -> bool {
        self.puts_off_functions = of_libraries && self.full;
        for (index, start) in self.roots.starts.iter().enumerate() {
            if let Some(node) = self.graph.starts[index].filter(|_| start.is_put_off == of_libraries) {
                self.enqueue_unless_put_off(node);
            }
        }
        let is_whole = self.expand_queued();
        self.puts_off_functions = false;
        is_whole
    }

    /// Dead cycles are found only here. They are among the newest objects, however large the heap is.
    fn explore_heap(&mut self, heap: Heap<'a>) -> bool {
        for node in self.queue.drain(..) {
            self.graph.nodes[node as usize].progress = Progress::Found;
        }
        for object in heap.objects() {
            if let Some(node) = self.refer_to(object, false) {
                self.enqueue(node);
            }
            if !(self.expand_queued() && self.has_room(1)) {
                return false;
            }
        }
        self.expand_the_rest()
    }

    /// What was put off, and is in none of the collector's lists, as after `gc.freeze()`.
    fn expand_the_rest(&mut self) -> bool {
        let mut next = 0;
        loop {
            if !self.finish_containers() {
                return false;
            }
            if next == self.graph.nodes.len() {
                return true;
            }
            self.enqueue(next as NodeId);
            next += 1;
            if !self.expand_queued() {
                return false;
            }
        }
    }

    #[inline]
    fn has_room(&mut self, work: usize) -> bool {
        self.work += work;
        if self.work >= WORK_PER_CLOCK_READING {
            if thread_time() + TIME_PER_LEAF * self.graph.leaves.len() as u32 >= self.deadline {
                return false;
            }
            self.work = 0;
        }
        self.graph.nodes.len() < MOST_NODES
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
        // A destructor need not take its object off the collector's list before it lets go of the GIL.
        let is_being_freed = object.reference_count() == 0;
        let kind = self.kinds.of(object);
        // It stays unseen, as a native link to it later makes it an owner again.
        if is_borrowing(object, kind) {
            return None;
        }
        let is_library_class = self.is_library_class(object);
        if is_being_freed
            || matches!(kind, Kind::Module | Kind::Gpuleak)
            || self.roots.closed.contains(&object.address())
            || is_library_class && !self.full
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
            is_library_class,
            progress: Progress::Found,
            edges: 0..0,
        });
        self.ids.insert(object.address(), Some(id));
        Some(id)
    }

    /// They lead to most of the process. A quick scan leaves them out, and a full one puts them off.
    fn is_library_class(&self, object: Object<'a>) -> bool {
        object.is_class() && module_of(object).is_none_or(|module| !self.roots.user_modules.contains(module))
    }

    #[inline]
    fn enqueue(&mut self, id: NodeId) {
        let progress = &mut self.graph.nodes[id as usize].progress;
        if *progress == Progress::Found {
            *progress = Progress::Queued;
            self.queue.push_back(id);
        }
    }

    #[inline]
    fn enqueue_unless_put_off(&mut self, id: NodeId) {
        let node = &self.graph.nodes[id as usize];
        if !(node.is_library_class || self.puts_off_functions && node.kind == Kind::Function) {
            self.enqueue(id);
        }
    }

    fn expand_queued(&mut self) -> bool {
        loop {
            let has_room = if let Some(id) = self.proved_alive.pop() {
                self.add_edges(id, Self::link_to_saved)
            } else if let Some(id) = self.queue.pop_front() {
                self.add_edges(id, Self::expand)
            } else {
                return true;
            };
            if !has_room {
                return false;
            }
        }
    }

    fn finish_containers(&mut self) -> bool {
        while let Some((id, visited)) = self.unfinished.pop_front() {
            // It gets as many again, so that what they lead to is reached before the time is up.
            let has_room =
                self.add_edges(id, |explorer, id| explorer.link_children(id, visited..2 * visited));
            if !(has_room && self.expand_queued()) {
                return false;
            }
        }
        true
    }

    /// A node's edges lie together, so those that it has are copied first.
    fn add_edges(&mut self, id: NodeId, add: impl FnOnce(&mut Self, NodeId) -> bool) -> bool {
        let first = self.graph.edges.len() as u32;
        let Range { start, end } = self.graph.nodes[id as usize].edges;
        self.graph.edges.extend_from_within(start as usize..end as usize);
        let has_room = add(self, id);
        self.graph.nodes[id as usize].edges = first..self.graph.edges.len() as u32;
        has_room
    }

    fn expand(&mut self, id: NodeId) -> bool {
        self.graph.nodes[id as usize].progress = Progress::Expanded;
        let Node { object, kind, .. } = self.graph.nodes[id as usize];
        if !kind.has_graph() && kind != Kind::Storage {
            return self.link_children(id, 0..FIRST_CHILDREN);
        }
        if !is_settled(object, Part::Graph) {
            self.graph.cut_short = true;
            return true;
        }
        if self.access.may_traverse_torch_objects() {
            self.link_children(id, 0..FIRST_CHILDREN);
        }
        self.expand_natively(id)
    }

    /// `wanted` counts the children in the order in which the collector visits them.
    fn link_children(&mut self, id: NodeId, wanted: Range<usize>) -> bool {
        let mut children = std::mem::take(&mut self.children);
        let mut visited = 0;
        let mut has_room = true;
        let is_whole = self.graph.nodes[id as usize].object.traverse(|child| {
            visited += 1;
            if visited <= wanted.start {
                return true;
            }
            children.push(child);
            has_room = children.len() < BATCH || self.link(&mut children);
            has_room && visited < wanted.end
        });
        if !is_whole {
            self.unfinished.push_back((id, visited));
        }
        has_room &= self.link(&mut children);
        self.children = children;
        has_room
    }

    /// In batches, the processor fetches many objects from memory at once.
    fn link(&mut self, children: &mut Vec<Object<'a>>) -> bool {
        let count = children.len();
        let mut kept = 0;
        for index in 0..count {
            children[kept] = children[index];
            kept += usize::from(children[index].has_collected_class());
        }
        for child in children.drain(..).take(kept) {
            if let Some(to) = self.refer_to(child, true) {
                self.enqueue_unless_put_off(to);
                self.graph.edges.push(Edge { to, link: None });
            }
        }
        self.has_room(1 + count)
    }

    fn expand_natively(&mut self, id: NodeId) -> bool {
        let Node { object, kind, .. } = self.graph.nodes[id as usize];
        let mut links = Vec::new();
        let memory = match kind {
            Kind::WrapperTensor => Memory::Elsewhere,
            Kind::Storage if !self.access.may_read_storages() => Memory::Elsewhere,
            Kind::Storage => {
                self.tensors.storage(object).map_or(Memory::Elsewhere, |(address, _)| Memory::Cuda(address))
            }
            Kind::AutogradNode => {
                if self.access.may_read_graphs() {
                    self.tensors.links_of_node(object, &mut links);
                    if !self.graph.nodes[id as usize].may_be_dying() {
                        self.tensors.links_to_saved(object, &mut links);
                    }
                }
                Memory::Elsewhere
            }
            _ => {
                self.tensors.links_of_tensor(object, self.access, &mut links);
                self.tensors.memory(object)
            }
        };
        match memory {
            Memory::Cuda(address) => self.graph.leaves.push(Leaf { node: id, address }),
            Memory::Opaque => self.graph.opaque_tensors += 1,
            Memory::Elsewhere => {}
        }
        self.link_natively(links)
    }

    fn link_to_saved(&mut self, id: NodeId) -> bool {
        let mut links = Vec::new();
        self.tensors.links_to_saved(self.graph.nodes[id as usize].object, &mut links);
        self.link_natively(links)
    }

    fn link_natively(&mut self, links: Vec<(Link, Owned<'a>)>) -> bool {
        let work = WORK_OF_NATIVE_LINKS * (1 + links.len());
        for (link, target) in links {
            let Some(to) = self.refer_to(self.arena.keep(target), true) else { continue };
            let node = &mut self.graph.nodes[to as usize];
            if node.progress == Progress::Expanded && node.may_be_dying() {
                self.proved_alive.push(to);
            }
            node.is_linked_natively = true;
            self.enqueue(to);
            self.graph.edges.push(Edge { to, link: Some(link) });
        }
        self.has_room(work)
    }
}
