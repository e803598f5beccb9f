//! One scan, from the roots to the holders. It runs no bytecode, and changes nothing that it measures.

use std::time::{Duration, Instant};

use gpuleak_format::Scan;
use gpuleak_format::census::Census;
use gpuleak_format::clock::thread_time;

use super::access::Access;
use super::census::Lister;
use super::explorer::Explorer;
use super::kinds::{Kind, Kinds};
use super::modules::Modules;
use super::paths::PathWriter;
use super::reach::Reachability;
use super::roots::Roots;
use super::tensors::Tensors;
use super::torch_calls::GilKept;
use super::why::Subject;
use super::{other_holders, running_module};
use crate::backward;
use crate::python::{Arena, Function, Heap, Object, Paused};

/// So that a scan's message takes a fraction of the ring.
const MOST_LEAVES: usize = 100_000;
const SHARE_FOR_BYTECODE: f64 = 0.2;
/// The rest of a scan's time is for finding and naming paths.
const SHARE_FOR_EXPLORING: f64 = 0.7;

#[derive(Clone, Copy)]
pub enum Purpose<'k> {
    /// The best path to each block, and a census of the models that it meets.
    Holders { has_failed: bool },
    /// Several paths to that block or object, and none to any other.
    Only(Subject<'k>),
}

pub fn scan<'k>(
    scan_inputs: Object<'k>,
    modules: &mut Modules,
    access: Access,
    full: bool,
    limit: Duration,
    purpose: Purpose<'k>,
) -> Option<(Scan, Option<Census>)> {
    let began = Instant::now();
    let worked = thread_time();
    let heap = Heap::find(scan_inputs.entry(c"gc")?)?;
    let _paused = Paused::new(heap)?;
    let _gil_kept = GilKept::new();
    let ask = |name| Function::from(scan_inputs.entry(name)?)?.call([]);
    let only = match purpose {
        Purpose::Only(subject) => Some(subject),
        Purpose::Holders { .. } => None,
    };
    let mut census = None;
    let mut scan = {
        let arena = Arena::new(scan_inputs.gil());
        let mut kinds = Kinds::new(scan_inputs)?;
        let mut roots = Roots::find(scan_inputs, &kinds, modules, full, limit.mul_f64(SHARE_FOR_BYTECODE))?;
        // It must not count as a holder of the subject.
        roots.closed.extend(only.map(|_| scan_inputs.address()));
        let mut tensors = Tensors::new(scan_inputs)?;
        let explorer = Explorer::new(&roots, &mut kinds, &mut tensors, &arena, access, full);
        let mut graph = explorer.explore(heap, worked + limit.mul_f64(SHARE_FOR_EXPLORING));
        let (holders, other_holders) = match only {
            Some(subject) => subject.holders(&mut graph, &roots, &tensors),
            None => {
                graph.cut_short |= graph.leaves.len() > MOST_LEAVES;
                let reach = Reachability::of(&graph, &roots);
                graph.leaves.truncate(MOST_LEAVES);
                let writer = PathWriter::new(&graph, &reach, &roots);
                let blocks = writer.blocks(&tensors);
                let holders = writer.holders(&blocks, &tensors);
                (holders, other_holders::find(&graph, &blocks, &roots, &tensors, worked + limit))
            }
        };
        if let Purpose::Holders { has_failed } = purpose {
            let models =
                graph.nodes.iter().filter(|node| node.kind.is_nn_module() || node.kind == Kind::Optimizer);
            let time_left = (worked + limit).saturating_sub(thread_time());
            let lister = Lister::new(&mut kinds, &tensors, &arena, access, time_left);
            census = lister.list(scan_inputs, models.map(|node| node.object), has_failed);
        }
        Scan {
            full,
            cut_short: graph.cut_short,
            opaque_tensors: graph.opaque_tensors,
            met_cuda_graph: graph.nodes.iter().any(|node| node.kind == Kind::CudaGraph),
            in_autocast: ask(c"is_autocast_enabled").is_some_and(|answer| answer.get().is_true()),
            in_backward: backward::is_running(),
            without_graphs: !access.may_read_graphs(),
            objects: graph.nodes.len() as u64,
            saw_all_variables: graph.saw_all_variables,
            saw_all_tensors: graph.saw_all_tensors && graph.leaves.len() < MOST_LEAVES,
            met_optimizer: graph.nodes.iter().any(|node| node.kind == Kind::Optimizer),
            running_module: running_module::describe(&roots.running_modules),
            holders,
            other_holders,
            ..Scan::default()
        }
    };
    scan.micros = began.elapsed().as_micros() as u64;
    Some((scan, census))
}
