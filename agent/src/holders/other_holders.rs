//! Finds every reference that has to go before a block is freed.
//!
//! It takes the best path's reference out of the graph, and looks for the best path again. What is then left with
//! none is what those references dominate, which is what a fix frees.

use std::cmp::Reverse;
use std::time::Duration;

use gpuleak_format::Holder;
use gpuleak_format::clock::thread_time;
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{Edge, Graph, Leaf, Node, NodeId};
use super::paths::{HeldBlock, PathWriter, Reference};
use super::reach::Reachability;
use super::roots::Roots;
use super::tensors::Tensors;

/// Only the references that hold most are taken out.
const MOST_REFERENCES: usize = 24;
const MOST_HOLDERS_OF_A_BLOCK: usize = 6;

/// `deadline` is a time of this thread's clock.
pub fn find<'a>(
    graph: &Graph<'a>,
    blocks: &[HeldBlock],
    roots: &Roots<'a>,
    tensors: &Tensors<'a>,
    deadline: Duration,
) -> Vec<Holder> {
    let groups = largest_groups(blocks);
    if groups.is_empty() || thread_time() >= deadline {
        return Vec::new();
    }
    let referrers = Referrers::of(graph);
    let mut found = Vec::new();
    for group in groups.into_iter().take_while(|_| thread_time() < deadline) {
        let mut rest = without_references(graph, &referrers, &group);
        for _ in 1..MOST_HOLDERS_OF_A_BLOCK {
            let reach = Reachability::of(&rest, roots);
            let writer = PathWriter::new(&rest, &reach, roots);
            let mut held = writer.blocks(tensors);
            held.retain(|block| writer.has_named_root(block));
            found.extend(writer.holders(&held, tensors));
            let removable: Vec<_> = held.iter().filter(|block| block.reference.is_some()).collect();
            if removable.is_empty() || thread_time() >= deadline {
                break;
            }
            rest = without_references(&rest, &Referrers::of(&rest), &removable);
        }
    }
    found
}

/// The blocks of each reference.
fn largest_groups(blocks: &[HeldBlock]) -> Vec<Vec<&HeldBlock>> {
    let mut groups: FxHashMap<Reference, Vec<&HeldBlock>> = FxHashMap::default();
    for block in blocks {
        if let Some(reference) = block.reference {
            groups.entry(reference).or_default().push(block);
        }
    }
    let bytes =
        |group: &[&HeldBlock]| group.iter().fold(0u64, |sum, block| sum.saturating_add(block.tensor_bytes));
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_cached_key(|group| (Reverse(bytes(group)), group[0].address));
    groups.truncate(MOST_REFERENCES);
    groups
}

/// For each node, the nodes that refer to it.
struct Referrers {
    /// A node's lie from its entry here to the next node's.
    starts: Vec<u32>,
    nodes: Vec<NodeId>,
}

impl Referrers {
    fn of(graph: &Graph) -> Self {
        let edges = || {
            let nodes = 0..graph.nodes.len() as NodeId;
            nodes.flat_map(|from| graph.edges_of(from).iter().map(move |edge| (from, edge.to as usize)))
        };
        let mut starts = vec![0; graph.nodes.len() + 1];
        for (_, to) in edges() {
            starts[to] += 1;
        }
        let mut total = 0;
        for start in &mut starts {
            total += *start;
            *start = total;
        }
        let mut nodes = vec![0; total as usize];
        for (from, to) in edges() {
            starts[to] -= 1;
            nodes[starts[to] as usize] = from;
        }
        Self { starts, nodes }
    }

    fn to(&self, node: NodeId) -> &[NodeId] {
        &self.nodes[self.starts[node as usize] as usize..self.starts[node as usize + 1] as usize]
    }
}

/// The part of `graph` that still leads to the blocks once their references are gone.
fn without_references<'a>(graph: &Graph<'a>, referrers: &Referrers, blocks: &[&HeldBlock]) -> Graph<'a> {
    let gone: FxHashSet<_> = blocks.iter().filter_map(|block| block.reference).collect();
    let remains =
        |from, to| !gone.contains(&Reference::Contents(from)) && !gone.contains(&Reference::Edge(from, to));
    let addresses: FxHashSet<_> = blocks.iter().map(|block| block.address).collect();
    let leaves: Vec<_> = graph.leaves.iter().filter(|leaf| addresses.contains(&leaf.address)).collect();

    let mut kept: Vec<_> = leaves.iter().map(|leaf| leaf.node).collect();
    let mut new_ids: FxHashMap<NodeId, NodeId> = kept.iter().copied().zip(0..).collect();
    let mut next = 0;
    while let Some(&node) = kept.get(next) {
        for &from in referrers.to(node).iter().filter(|&&from| remains(from, node)) {
            new_ids.entry(from).or_insert_with(|| {
                kept.push(from);
                kept.len() as NodeId - 1
            });
        }
        next += 1;
    }

    let mut rest = Graph::default();
    for &from in &kept {
        let first = rest.edges.len() as u32;
        let edges = graph.edges_of(from).iter().filter(|edge| remains(from, edge.to));
        rest.edges.extend(edges.filter_map(|edge| Some(Edge { to: *new_ids.get(&edge.to)?, ..*edge })));
        rest.nodes.push(Node { edges: first..rest.edges.len() as u32, ..graph.nodes[from as usize].clone() });
    }
    rest.leaves =
        leaves.iter().map(|leaf| Leaf { node: new_ids[&leaf.node], address: leaf.address }).collect();
    let start = |(index, node): (u32, &Option<NodeId>)| {
        let node = node.filter(|_| !gone.contains(&Reference::Variable(index)))?;
        new_ids.get(&node).copied()
    };
    rest.starts = (0..).zip(&graph.starts).map(start).collect();
    rest
}
