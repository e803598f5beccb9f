//! Two walks over the graph: what is still in use, and the best path to each object.

use std::collections::VecDeque;

use gpuleak_format::{NextUse, Unused};
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{Graph, NodeId};
use super::kinds::{Kind, trainer_status};
use super::roots::{Roots, Source, Start};
use super::tensors::Link;

#[derive(Clone, Copy, PartialEq)]
pub enum Parent {
    Unreached,
    Node(NodeId, Option<Link>),
    /// An index among the roots' starts.
    Start(u32),
    Hidden,
    Cycle,
}

pub struct Reachability {
    /// Something other than a dead variable or a barrier leads to it.
    pub in_use: Vec<bool>,
    /// Such a path starts elsewhere than at a variable that is read only after the running loop.
    pub in_use_soon: Vec<bool>,
    pub parents: Vec<Parent>,
    /// Parents come before their children.
    pub order: Vec<NodeId>,
    /// Objects that keep things only by accident.
    pub barriers: FxHashMap<NodeId, Unused>,
    /// By head: the other members, in the order in which each refers to the next.
    pub cycles: FxHashMap<NodeId, Vec<NodeId>>,
}

fn ids(graph: &Graph) -> std::ops::Range<NodeId> {
    0..graph.nodes.len() as NodeId
}

fn kind(graph: &Graph, node: NodeId) -> Kind {
    graph.nodes[node as usize].kind
}

fn starts<'a>(graph: &'a Graph, roots: &'a Roots) -> impl Iterator<Item = (u32, &'a Start<'a>, NodeId)> {
    (0..)
        .zip(&roots.starts)
        .zip(&graph.starts)
        .filter_map(|((index, start), node)| Some((index, start, (*node)?)))
}

/// Marks all that `from` leads to, along the edges that `passes` lets through.
fn flood(
    graph: &Graph,
    marked: &mut [bool],
    from: impl Iterator<Item = NodeId>,
    passes: impl Fn(NodeId, NodeId, Option<Link>) -> bool,
) {
    let mut waiting: Vec<_> =
        from.filter(|&node| !std::mem::replace(&mut marked[node as usize], true)).collect();
    while let Some(node) = waiting.pop() {
        for edge in graph.edges_of(node) {
            if !marked[edge.to as usize] && passes(node, edge.to, edge.link) {
                marked[edge.to as usize] = true;
                waiting.push(edge.to);
            }
        }
    }
}

fn barriers(graph: &Graph) -> FxHashMap<NodeId, Unused> {
    let trainers = |status| {
        ids(graph).filter(move |&node| {
            kind(graph, node) == Kind::Trainer
                && trainer_status(graph.nodes[node as usize].object) == Some(status)
        })
    };
    let another_runs = trainers("running").next().is_some();
    let finished = trainers("finished").filter(|_| another_runs).map(|node| (node, Unused::FinishedTrainer));
    let tracebacks = ids(graph).filter(|&node| kind(graph, node) == Kind::Traceback);
    finished.chain(tracebacks.map(|node| (node, Unused::Traceback))).collect()
}

impl Reachability {
    pub fn of(graph: &Graph, roots: &Roots) -> Self {
        let count = graph.nodes.len();
        let mut reach = Self {
            in_use: Vec::new(),
            in_use_soon: Vec::new(),
            parents: vec![Parent::Unreached; count],
            order: Vec::with_capacity(count),
            barriers: barriers(graph),
            cycles: FxHashMap::default(),
        };
        let hidden: Vec<_> = ids(graph).filter(|&node| graph.has_hidden_holder(node)).collect();
        reach.find_use(graph, roots, &hidden);
        reach.find_paths(graph, roots, &hidden);
        reach
    }

    fn is_barrier(&self, graph: &Graph, node: NodeId) -> bool {
        matches!(kind(graph, node), Kind::Traceback | Kind::Trainer) && self.barriers.contains_key(&node)
    }

    fn find_use(&mut self, graph: &Graph, roots: &Roots, hidden: &[NodeId]) {
        let mut in_use = vec![false; graph.nodes.len()];
        let is_for_later = |start: &Start| start.next_use == Some(NextUse::AfterLoop);
        let is_atexit = |start: &Start| matches!(start.source, Source::Atexit);
        let live = starts(graph, roots)
            .filter(|(_, start, _)| !start.is_dead() && !is_atexit(start) && !is_for_later(start));
        flood(graph, &mut in_use, live.map(|(_, _, node)| node), |from, _, _| !self.is_barrier(graph, from));
        // `atexit`'s own references are among the hidden ones.
        let entries: FxHashSet<_> =
            starts(graph, roots).filter(|(_, start, _)| is_atexit(start)).map(|(_, _, node)| node).collect();
        let hidden = hidden.iter().copied().filter(|node| !entries.contains(node));
        flood(graph, &mut in_use, hidden, |from, to, _| {
            !self.is_barrier(graph, from) && !entries.contains(&to)
        });
        self.in_use_soon = in_use.clone();
        let later = starts(graph, roots).filter(|(_, start, _)| is_for_later(start));
        flood(graph, &mut in_use, later.map(|(_, _, node)| node), |from, _, _| !self.is_barrier(graph, from));
        self.in_use = in_use;
    }

    /// From the paths that a person would look for first, to those that say least.
    fn find_paths(&mut self, graph: &Graph, roots: &Roots, hidden: &[NodeId]) {
        let tier = |wanted: fn(&Start) -> bool| {
            let chosen =
                starts(graph, roots).filter(move |(_, start, _)| wanted(start) && !start.is_compilers());
            chosen.map(|(index, _, node)| (node, Parent::Start(index)))
        };
        let mut postponed = Vec::new();
        let live = tier(|start| start.next_use.is_some() && !start.is_dead());
        self.spread(graph, live.chain(tier(|start| start.is_dead())), Some(&mut postponed));
        let in_frames = tier(|start| matches!(start.source, Source::Local { .. }));
        // An outer frame's variable lasts longer than the argument of a call that is under way.
        let in_frames = Vec::from_iter(in_frames);
        let function = |parent: Parent| match parent {
            Parent::Start(index) => roots.starts[index as usize].function(),
            _ => None,
        };
        for frame in in_frames.chunk_by(|one, next| function(one.1) == function(next.1)) {
            self.spread(graph, frame.iter().copied(), Some(&mut postponed));
        }
        self.spread(graph, tier(|start| matches!(start.source, Source::Global { .. })), Some(&mut postponed));
        // A graph hangs from the state that is carried on, not from the last output.
        let (used, unused): (Vec<_>, Vec<_>) = postponed
            .into_iter()
            .partition(|(_, parent)| matches!(parent, Parent::Node(node, _) if self.in_use[*node as usize]));
        self.spread(graph, used.into_iter(), None);
        self.spread(graph, unused.into_iter(), None);
        self.spread(graph, starts(graph, roots).map(|(index, _, node)| (node, Parent::Start(index))), None);

        let is_native = |node: &NodeId| kind(graph, *node).belongs_to_torch();
        let as_hidden = |&node: &NodeId| (node, Parent::Hidden);
        // One that no other leads to gives the longer, more informative path.
        let mut is_inner = vec![false; graph.nodes.len()];
        let unreached = ids(graph).filter(|&node| self.parents[node as usize] == Parent::Unreached);
        for edge in unreached.flat_map(|node| graph.edges_of(node)) {
            is_inner[edge.to as usize] = true;
        }
        for wanted in [(false, false), (false, true), (true, false), (true, true)] {
            let chosen = hidden.iter().filter(|node| (is_native(node), is_inner[**node as usize]) == wanted);
            self.spread(graph, chosen.map(as_hidden), None);
        }
        self.find_cycles(graph);
        self.spread(graph, graph.leaves.iter().map(|leaf| &leaf.node).map(as_hidden), None);
    }

    /// Breadth first. With `postponed`, the edges that make for a poor path go there.
    fn spread(
        &mut self,
        graph: &Graph,
        from: impl Iterator<Item = (NodeId, Parent)>,
        mut postponed: Option<&mut Vec<(NodeId, Parent)>>,
    ) {
        let mut waiting: VecDeque<_> =
            from.filter(|&(node, parent)| self.claim(node, parent)).map(|(node, _)| node).collect();
        while let Some(node) = waiting.pop_front() {
            let is_poor = matches!(
                kind(graph, node),
                Kind::Optimizer | Kind::Trainer | Kind::Traceback | Kind::Shell | Kind::BoundMethod
            );
            for edge in graph.edges_of(node) {
                let parent = Parent::Node(node, edge.link);
                let is_stray_weight =
                    || kind(graph, edge.to) == Kind::Parameter && !self.is_part_of_nn_module(graph, node);
                match &mut postponed {
                    Some(later) if is_poor || edge.link == Some(Link::GradFn) || is_stray_weight() => {
                        later.push((edge.to, parent))
                    }
                    _ if self.claim(edge.to, parent) => waiting.push_back(edge.to),
                    _ => {}
                }
            }
        }
    }

    /// A module's parameters lie in a dict, which lies in its namespace.
    fn is_part_of_nn_module(&self, graph: &Graph, node: NodeId) -> bool {
        self.path_back(node).take(3).any(|node| kind(graph, node).is_nn_module())
    }

    /// From a node back to its root.
    pub fn path_back(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |&node| match self.parents[node as usize] {
            Parent::Node(parent, _) => Some(parent),
            _ => None,
        })
    }

    fn claim(&mut self, node: NodeId, parent: Parent) -> bool {
        let is_new = self.parents[node as usize] == Parent::Unreached;
        if is_new {
            self.parents[node as usize] = parent;
            self.order.push(node);
        }
        is_new
    }

    /// What is left and has no reference from outside is what the collector would free.
    fn find_cycles(&mut self, graph: &Graph) {
        let mut survives: Vec<_> = self.parents.iter().map(|parent| *parent != Parent::Unreached).collect();
        let held = ids(graph).filter(|&id| {
            let node = &graph.nodes[id as usize];
            node.object.reference_count() > node.known_references
        });
        flood(graph, &mut survives, held, |_, _, link| link.is_none());
        let mut referrers = FxHashMap::default();
        for node in ids(graph).filter(|&node| !survives[node as usize]) {
            for edge in graph.edges_of(node).iter().filter(|edge| edge.link.is_none()) {
                referrers.entry(edge.to).or_insert(node);
            }
        }
        let mut visited = FxHashSet::default();
        let of_torch = ids(graph).filter(|&node| kind(graph, node).belongs_to_torch());
        // For `gpuleak.why`, a leaf can be any object.
        let leaves = graph.leaves.iter().map(|leaf| leaf.node);
        for node in of_torch.chain(leaves).filter(|&node| !survives[node as usize]) {
            let back = std::iter::successors(Some(node), |node| referrers.get(node).copied());
            let trail: Vec<_> = back.take_while(|&node| visited.insert(node)).collect();
            let closing = trail.last().and_then(|last| referrers.get(last));
            let Some(first) = trail.iter().position(|node| Some(node) == closing) else { continue };
            let mut members: Vec<_> = trail[first..].iter().rev().copied().collect();
            let rank_as_head = |&index: &usize| {
                let object = graph.nodes[members[index] as usize].object;
                (!object.has_heap_class(), object.class_name() != "function", object.class_name())
            };
            let head = (0..members.len()).min_by_key(rank_as_head).unwrap_or(0);
            members.rotate_left(head);
            let head = members.remove(0);
            if self.parents[head as usize] == Parent::Unreached {
                self.cycles.insert(head, members);
                self.spread(graph, std::iter::once((head, Parent::Cycle)), None);
            }
        }
    }
}
