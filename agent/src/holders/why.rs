//! Answers `gpuleak.why` from a scan's graph.

use gpuleak_format::Holder;
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{Graph, Leaf, Node, NodeId};
use super::kinds::Kind;
use super::paths::PathWriter;
use super::reach::Reachability;
use super::roots::Roots;
use super::routes::{narrow_to, routes};
use super::tensors::Tensors;
use crate::python::Object;

/// The address of a leaf that stands for an object.
const NO_BLOCK: u64 = 0;

#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Block(u64),
    Object {
        object: Object<'a>,
        /// The references to it that last only as long as the question.
        passing_references: u32,
    },
}

impl<'a> Subject<'a> {
    /// The subject in the scan's inputs, if there is one.
    pub fn of(scan_inputs: Object<'a>, address: u64) -> Option<Self> {
        let Some(object) = scan_inputs.entry(c"subject") else { return Some(Self::Block(address)) };
        Some(Self::Object {
            object,
            passing_references: scan_inputs.entry(c"passing_references")?.number()? as u32,
        })
    }

    /// One path from each variable that leads to it, and for a module the other paths to its weights.
    /// An object's first path has all the blocks that it reaches, and in `tensor_bytes` what their tensors show.
    pub fn holders(
        self,
        graph: &mut Graph<'a>,
        roots: &Roots<'a>,
        tensors: &Tensors<'a>,
    ) -> (Vec<Holder>, Vec<Holder>) {
        match self {
            Self::Block(address) => (of_block(address, graph, roots, tensors), Vec::new()),
            Self::Object { object, passing_references } => {
                let Some(index) = graph.nodes.iter().position(|node| node.object == object) else {
                    return Default::default();
                };
                graph.nodes[index].known_references += passing_references;
                of_object(index as NodeId, graph, roots, tensors)
            }
        }
    }
}

fn of_block<'a>(
    address: u64,
    graph: &mut Graph<'a>,
    roots: &Roots<'a>,
    tensors: &Tensors<'a>,
) -> Vec<Holder> {
    graph.leaves.retain(|leaf| leaf.address == address);
    let ends: Vec<_> = graph.leaves.iter().map(|leaf| leaf.node).collect();
    let mut reach = Reachability::of(graph, roots);
    let write = |graph: &Graph<'a>, reach: &Reachability| {
        let writer = PathWriter::new(graph, reach, roots);
        writer.holders(&writer.blocks(tensors), tensors)
    };
    let mut holders = Vec::new();
    for route in routes(graph, &ends, None) {
        narrow_to(route, address, graph, &mut reach);
        holders.extend(write(graph, &reach));
    }
    if holders.is_empty() { write(graph, &reach) } else { holders }
}

fn of_object<'a>(
    node: NodeId,
    graph: &mut Graph<'a>,
    roots: &Roots<'a>,
    tensors: &Tensors<'a>,
) -> (Vec<Holder>, Vec<Holder>) {
    let blocks = blocks_reached(node, graph, tensors);
    let weights = weights_of(node, graph);
    graph.leaves = vec![Leaf { node, address: NO_BLOCK }];
    let mut reach = Reachability::of(graph, roots);
    let mut holders = paths_from_variables(&[node], None, graph, &mut reach, roots);
    if holders.is_empty() {
        holders.push(PathWriter::new(graph, &reach, roots).path_to(node));
    }
    holders[0].tensor_bytes = blocks.values().fold(0, |sum, bytes| sum.saturating_add(*bytes));
    holders[0].addresses = blocks.into_keys().collect();
    (holders, paths_from_variables(&weights, Some(node), graph, &mut reach, roots))
}

fn paths_from_variables<'a>(
    ends: &[NodeId],
    avoided: Option<NodeId>,
    graph: &mut Graph<'a>,
    reach: &mut Reachability,
    roots: &Roots<'a>,
) -> Vec<Holder> {
    let mut paths = Vec::new();
    for route in routes(graph, ends, avoided) {
        narrow_to(route, NO_BLOCK, graph, reach);
        paths.push(PathWriter::new(graph, reach, roots).path_to(graph.leaves[0].node));
    }
    paths
}

/// By address, with the size of each one's largest tensor.
fn blocks_reached<'a>(node: NodeId, graph: &Graph<'a>, tensors: &Tensors<'a>) -> FxHashMap<u64, u64> {
    // These lead to most of the process.
    let reached = reached_from(node, graph, |node| !node.is_library_class && node.kind != Kind::Shell);
    let mut blocks = FxHashMap::default();
    for leaf in graph.leaves.iter().filter(|leaf| reached.contains(&leaf.node)) {
        let Node { object, kind, .. } = graph.nodes[leaf.node as usize];
        let bytes = match kind {
            Kind::Storage => tensors.storage(object).map_or(0, |(_, bytes)| bytes),
            _ => tensors.bytes(object),
        };
        let largest = blocks.entry(leaf.address).or_default();
        *largest = bytes.max(*largest);
    }
    blocks
}

/// For a module: every tensor that shares a block with one of its parameters.
fn weights_of(module: NodeId, graph: &Graph) -> Vec<NodeId> {
    if !graph.nodes[module as usize].kind.is_nn_module() {
        return Vec::new();
    }
    let parts = reached_from(module, graph, |node| node.kind.is_nn_module() || node.object.is_dict());
    let is_weight =
        |leaf: &&Leaf| parts.contains(&leaf.node) && graph.nodes[leaf.node as usize].kind == Kind::Parameter;
    let addresses: FxHashSet<_> = graph.leaves.iter().filter(is_weight).map(|leaf| leaf.address).collect();
    graph.leaves.iter().filter(|leaf| addresses.contains(&leaf.address)).map(|leaf| leaf.node).collect()
}

/// The walk goes on from `start`, and from each node that `passes`.
fn reached_from(start: NodeId, graph: &Graph, passes: impl Fn(&Node) -> bool) -> FxHashSet<NodeId> {
    let mut reached = FxHashSet::from_iter([start]);
    let mut waiting = vec![start];
    while let Some(node) = waiting.pop() {
        for edge in graph.edges_of(node) {
            if reached.insert(edge.to) && passes(&graph.nodes[edge.to as usize]) {
                waiting.push(edge.to);
            }
        }
    }
    reached
}
