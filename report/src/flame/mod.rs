//! The tree of a flamegraph, which the SVG, the HTML report and the live view all draw.

mod groupings;
mod rows;
mod svg;

use std::cmp::Reverse;

use gpuleak_analysis::{Role, Stacks};
use gpuleak_format::{Origin, StackId};
pub use groupings::Grouping;
use rows::Key;
use rustc_hash::FxHashMap;
pub use svg::Flamegraph;

use crate::live_set::LiveSet;

/// For a view that is drawn again and again. The other stacks share one frame.
pub const MOST_STACKS: usize = 2000;
const SMALLER_STACKS: &str = "(smaller stacks)";
const ROOT: NodeId = 0;

pub type NodeId = usize;
pub type BytesByNode = FxHashMap<NodeId, u64>;

/// One frame and all below it, at one moment.
#[derive(Debug)]
pub struct Flame {
    pub label: String,
    pub origin: Origin,
    /// In a graph by module or by holder: the role that has most of its bytes.
    pub role: Option<Role>,
    pub bytes: u64,
    /// In a comparison: the bytes on the other side.
    pub bytes_before: Option<u64>,
    /// The largest first.
    pub callees: Vec<Flame>,
}

pub struct Node {
    pub caller: NodeId,
    pub label: String,
    pub origin: Origin,
}

/// The frames of one process's stacks. A node keeps its number, so many moments can share a tree.
pub struct FlameTree {
    folds_libraries: bool,
    /// One line has nearly everything, so folding keeps the library's frame that tells its bytes apart.
    keeps_library_site: bool,
    /// Each comes after its caller.
    nodes: Vec<Node>,
    by_caller_and_label: FxHashMap<(NodeId, String), NodeId>,
    by_stack: FxHashMap<StackId, NodeId>,
}

fn add(sum: &mut u64, bytes: u64) {
    *sum = sum.saturating_add(bytes);
}

impl FlameTree {
    pub fn new(folds_libraries: bool) -> Self {
        let root = Node { caller: ROOT, label: "all".into(), origin: Origin::Remark };
        Self {
            folds_libraries,
            keeps_library_site: false,
            nodes: vec![root],
            by_caller_and_label: FxHashMap::default(),
            by_stack: FxHashMap::default(),
        }
    }

    /// From node 1 on.
    pub fn nodes_below_root(&self) -> &[Node] {
        &self.nodes[1..]
    }

    /// The bytes of the stacks that end at each node.
    pub fn own_bytes(&mut self, live_set: &LiveSet, most_stacks: usize) -> BytesByNode {
        let mut stacks = Vec::from_iter(live_set.usage.stacks());
        stacks.sort_unstable_by_key(|&(stack, bytes)| (Reverse(bytes), stack));
        let smaller = stacks.split_off(stacks.len().min(most_stacks));
        let mut own = BytesByNode::default();
        for (stack, bytes) in stacks {
            let node = self.node_of(stack, &live_set.process.stacks);
            add(own.entry(node).or_default(), bytes);
        }
        if !smaller.is_empty() {
            let node = self.callee(ROOT, SMALLER_STACKS.into(), Origin::Remark);
            own.insert(node, smaller.iter().map(|(_, bytes)| *bytes).fold(0, u64::saturating_add));
        }
        own
    }

    fn node_of(&mut self, stack: StackId, stacks: &Stacks) -> NodeId {
        if let Some(&node) = self.by_stack.get(&stack) {
            return node;
        }
        let mut rows = rows::rows(&stacks.outermost_first(stack));
        if self.folds_libraries {
            rows = rows::folded(rows, self.keeps_library_site);
        }
        let node = rows.into_iter().fold(ROOT, |caller, row| self.callee(caller, row.label, row.origin));
        self.by_stack.insert(stack, node);
        node
    }

    fn callee(&mut self, caller: NodeId, label: String, origin: Origin) -> NodeId {
        *self.by_caller_and_label.entry((caller, label)).or_insert_with_key(|(_, label)| {
            self.nodes.push(Node { caller, label: label.clone(), origin });
            self.nodes.len() - 1
        })
    }

    fn into_flame(self, own: &BytesByNode, before: &BytesByNode) -> Flame {
        let flames = self.nodes.into_iter().enumerate().map(|(id, Node { caller, label, origin })| {
            let bytes = own.get(&id).copied().unwrap_or(0);
            (
                caller,
                Flame {
                    label,
                    origin,
                    role: None,
                    bytes,
                    bytes_before: before.get(&id).copied(),
                    callees: Vec::new(),
                },
            )
        });
        let mut flames = Vec::from_iter(flames);
        // Going backwards, a frame has all its callees by the time it joins its caller.
        while let Some((caller, mut flame)) = flames.pop() {
            flame.callees.sort_by(|one, other| (other.bytes, &one.label).cmp(&(one.bytes, &other.label)));
            let Some((_, caller)) = flames.get_mut(caller) else { return flame };
            add(&mut caller.bytes, flame.bytes);
            caller.callees.push(flame);
        }
        unreachable!("a tree has a root")
    }
}

impl Flame {
    pub fn of(live_set: &LiveSet, folds_libraries: bool, most_stacks: usize) -> Self {
        let mut tree = FlameTree::new(folds_libraries);
        tree.keeps_library_site = live_set.usage.below_dominant_site(&live_set.process.stacks).is_some();
        let own = tree.own_bytes(live_set, most_stacks);
        tree.into_flame(&own, &BytesByNode::default())
    }

    /// `before` may be of another run, so frames are matched by their keys and not by their labels.
    fn compared(now: &LiveSet, before: &LiveSet) -> Self {
        let mut by_keys: FxHashMap<Vec<Key>, u64> = FxHashMap::default();
        for (stack, bytes) in before.usage.stacks() {
            let keys = keys_of(stack, &before.process.stacks);
            for depth in 1..=keys.len() {
                add(by_keys.entry(keys[..depth].into()).or_default(), bytes);
            }
        }
        let mut tree = FlameTree::new(false);
        let own = tree.own_bytes(now, usize::MAX);
        let mut bytes_before = BytesByNode::default();
        for (stack, _) in now.usage.stacks() {
            let keys = keys_of(stack, &now.process.stacks);
            let mut node = tree.node_of(stack, &now.process.stacks);
            for depth in (1..=keys.len()).rev() {
                bytes_before.insert(node, by_keys.get(&keys[..depth]).copied().unwrap_or(0));
                node = tree.nodes[node].caller;
            }
        }
        tree.into_flame(&own, &bytes_before)
    }

    pub fn is_users(&self) -> bool {
        self.origin == Origin::User
    }
}

fn keys_of(stack: StackId, stacks: &Stacks) -> Vec<Key<'_>> {
    rows::rows(&stacks.outermost_first(stack)).iter().map(|row| row.key).collect()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use gpuleak_trace::{Moment, Trace};

    use super::*;
    use crate::live_set::MemoryFilter;

    fn leaves(flame: &Flame) -> usize {
        let sizes = Vec::from_iter(flame.callees.iter().map(|callee| callee.bytes));
        assert!(sizes.iter().sum::<u64>() <= flame.bytes && sizes.iter().rev().is_sorted(), "{flame:?}");
        flame.callees.iter().map(leaves).sum::<usize>().max(1)
    }

    #[test]
    fn folding_or_leaving_stacks_out_loses_no_byte() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../sample-traces/resume-oom.gpuleak");
        let trace = Trace::open(&path).unwrap();
        let peak = LiveSet::in_trace(&trace, 0, Moment::Peak, None, MemoryFilter::Live).unwrap();
        let whole = Flame::of(&peak, false, usize::MAX);
        let folded = Flame::of(&peak, true, usize::MAX);
        let cut = Flame::of(&peak, false, 1);
        assert_eq!([whole.bytes, folded.bytes, cut.bytes], [trace.last.totals(0).peak_live; 3]);
        assert!(leaves(&folded) < leaves(&whole));
        assert_eq!(leaves(&cut), 2);
        assert!(cut.callees.iter().any(|callee| callee.label == SMALLER_STACKS));
    }
}
