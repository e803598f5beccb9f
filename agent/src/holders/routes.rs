//! For `gpuleak.why`: the shortest way to a block or an object from each variable that has one.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::graph::{Edge, Graph, Leaf, NodeId};
use super::kinds::Kind;
use super::reach::{Parent, Reachability};

const MOST_ROUTES: usize = 12;

/// Each runs from a start to one of `ends`, and not through `avoided`.
pub fn routes(graph: &Graph, ends: &[NodeId], avoided: Option<NodeId>) -> Vec<Vec<(NodeId, Parent)>> {
    let nodes = (0..graph.nodes.len() as NodeId)
        .filter(|&node| graph.nodes[node as usize].kind != Kind::Shell && Some(node) != avoided);
    let mut edges: Vec<_> =
        nodes.flat_map(|from| graph.edges_of(from).iter().map(move |edge| (*edge, from))).collect();
    edges.sort_unstable_by_key(|(edge, from)| (edge.to, *from));
    let mut onward: FxHashMap<NodeId, Option<Edge>> = ends.iter().map(|&node| (node, None)).collect();
    let mut waiting: VecDeque<_> = ends.iter().copied().collect();
    while let Some(node) = waiting.pop_front() {
        for &(edge, from) in edges[edges.partition_point(|(edge, _)| edge.to < node)..]
            .iter()
            .take_while(|(edge, _)| edge.to == node)
        {
            onward.entry(from).or_insert_with(|| {
                waiting.push_back(from);
                Some(edge)
            });
        }
    }
    let starts = (0..).zip(&graph.starts).filter_map(|(index, node)| {
        Some((node.filter(|node| onward.contains_key(node))?, Parent::Start(index)))
    });
    let route = |start| {
        Vec::from_iter(std::iter::successors(Some(start), |&(node, _)| {
            onward[&node].map(|edge| (edge.to, Parent::Node(node, edge.link)))
        }))
    };
    starts.take(MOST_ROUTES).map(route).collect()
}

/// Leaves `route` as the only path, and its end as the only leaf.
pub fn narrow_to(route: Vec<(NodeId, Parent)>, address: u64, graph: &mut Graph, reach: &mut Reachability) {
    graph.leaves = Vec::from_iter(route.last().map(|&(node, _)| Leaf { node, address }));
    reach.order = route.iter().map(|(node, _)| *node).collect();
    for (node, parent) in route {
        reach.parents[node as usize] = parent;
    }
}
