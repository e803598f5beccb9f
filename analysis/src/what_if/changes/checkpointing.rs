//! Activation checkpointing: a layer keeps only its input, and runs again just before its backward.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gpuleak_format::ModuleId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::dtype_of;
use crate::thresholds::SIGNIFICANT;
use crate::what_if::workload::{EVENT, NEVER, Request, Schedule, Time, Workload};
use crate::{Case, ModuleName, Part, Phase};

const MOST_CANDIDATES: usize = 4;

/// Numbered modules of one class, at one depth.
pub struct Layers {
    pub names: LayerNames,
    /// The layer that each module lies in.
    layer_of: FxHashMap<ModuleId, ModuleId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LayerNames {
    pub class: String,
    /// As `named_modules()` gives them, with `*` for each number.
    pub patterns: Vec<String>,
    pub count: usize,
}

/// Requests in a row that one layer made in one phase.
struct Call {
    layer: ModuleId,
    requests: Range<usize>,
}

impl Layers {
    /// Those whose activations come to most.
    pub fn candidates(case: &Case, schedule: &Schedule) -> Vec<Self> {
        let catalog = &case.process.catalog;
        let parents = FxHashSet::from_iter(catalog.modules().map(|module| module.parent));
        let mut bytes_by_module: FxHashMap<ModuleId, u64> = FxHashMap::default();
        for request in schedule.workload.requests.iter().filter(|request| is_of_forward(request)) {
            let sum = bytes_by_module.entry(request.used.module).or_default();
            *sum = sum.saturating_add(request.bytes);
        }
        let mut groups: BTreeMap<(usize, &str), FxHashMap<ModuleId, ModuleId>> = BTreeMap::new();
        for module in catalog.modules() {
            let outwards = Vec::from_iter(catalog.modules_outwards(module.id));
            for (depth, layer) in outwards.iter().rev().enumerate() {
                if layer.number().is_some() && parents.contains(&layer.id) {
                    groups.entry((depth, &layer.class)).or_default().insert(module.id, layer.id);
                }
            }
        }
        let bytes_in = |layers: &Self| {
            crate::total(layers.layer_of.keys().filter_map(|id| bytes_by_module.get(id).copied()))
        };
        let mut all = Vec::from_iter(groups.into_values().filter_map(|layer_of| Self::of(case, layer_of)));
        all.sort_by_cached_key(|layers| Reverse(bytes_in(layers)));
        all.truncate(MOST_CANDIDATES);
        all
    }

    fn of(case: &Case, layer_of: FxHashMap<ModuleId, ModuleId>) -> Option<Self> {
        let names = BTreeSet::from_iter(
            layer_of.values().filter_map(|&id| ModuleName::of(id, &case.process.catalog)),
        );
        (names.len() > 1).then_some(())?;
        let patterns = BTreeSet::from_iter(names.iter().filter_map(|name| name.pattern().name));
        let class = names.first()?.class.clone();
        Some(Self {
            names: LayerNames { class, patterns: Vec::from_iter(patterns), count: names.len() },
            layer_of,
        })
    }

    /// A layer can call a module that is none of its children, so a call goes on until another layer or phase comes.
    fn calls(&self, requests: &[Request], phase: Phase) -> Vec<Call> {
        let mut calls: Vec<Call> = Vec::new();
        let mut is_open = false;
        for (index, request) in requests.iter().enumerate() {
            is_open &= request.used.phase.is_none_or(|other| other == phase || other == Phase::Evaluation);
            let layer = self.layer_of.get(&request.used.module).filter(|_| request.used.is_in(phase));
            let Some(&layer) = layer else { continue };
            match calls.last_mut().filter(|call| is_open && call.layer == layer) {
                Some(call) => call.requests.end = index + 1,
                None => calls.push(Call { layer, requests: index..index + 1 }),
            }
            is_open = true;
        }
        calls
    }
}

fn is_of_forward(request: &Request) -> bool {
    request.used.is_in(Phase::Forward) && request.used.is_computed_activation()
}

/// The index of the latest result that is live after these requests. An operator's statistics, masks and indices,
/// which it allocates beside its result, are left out.
fn latest_result(case: &Case, requests: &[Request], live_at: Time) -> Option<usize> {
    let is_result = |request: &Request| {
        let is_float = dtype_of(case, request).is_none_or(|dtype| dtype.contains("float"));
        is_float && request.used.follows_batch && request.died > live_at
    };
    let last = requests.iter().rposition(is_result)?;
    let of_operator = || {
        (0..=last).rev().take_while(|&index| {
            requests[index].used.module == requests[last].used.module
                && requests[index].stack == requests[last].stack
        })
    };
    let results = || of_operator().filter(|&index| is_result(&requests[index]));
    let largest = results().map(|index| requests[index].bytes).max()?;
    results().find(|&index| SIGNIFICANT.is_reached(requests[index].bytes, largest))
}

pub fn checkpoint(case: &Case, workload: &mut Workload, layers: &Layers) {
    let recorded = workload.requests.clone();
    let born_at = |index: usize| recorded.get(index).map_or(NEVER, |request| request.born);
    let mut backward_calls: FxHashMap<ModuleId, Vec<Range<usize>>> = FxHashMap::default();
    for call in layers.calls(&recorded, Phase::Backward) {
        backward_calls.entry(call.layer).or_default().push(call.requests);
    }
    let passes = backward_passes(&recorded);
    for Call { layer, requests: call } in layers.calls(&recorded, Phase::Forward) {
        let Some(of_layer) = backward_calls.get(&layer) else { continue };
        let Some(backward) = of_layer.get(of_layer.partition_point(|backward| backward.start < call.end))
        else {
            continue;
        };
        let pass = &passes[passes.partition_point(|pass| pass.end <= backward.start)];
        let call_end = born_at(call.end) - 1;
        let rerun = born_at(backward.start) - EVENT / 4;
        let output = latest_result(case, &recorded[call.clone()], call_end).map(|index| call.start + index);
        let is_saved =
            |request: &Request| is_of_forward(request) && (rerun..born_at(pass.end)).contains(&request.died);
        if !recorded[call.clone()].iter().any(is_saved) {
            continue;
        }
        let in_rerun = |time: Time| rerun + ((time - born_at(call.start)) / (EVENT / 2)).min(EVENT / 8);
        for index in call.clone().filter(|&index| Some(index) != output) {
            let request = &recorded[index];
            if is_saved(request) {
                // Autocast keeps its copies of the weights until the forward ends.
                let is_cached =
                    request.used.part == Some(Part::AutocastCopies) && !request.used.follows_batch;
                workload.requests[index].free_by(if is_cached { born_at(pass.start) - 1 } else { call_end });
                workload.requests.push(request.copy_at(in_rerun(request.born), request.died));
            } else if request.died <= call_end {
                workload.requests.push(request.copy_at(in_rerun(request.born), in_rerun(request.died)));
            }
        }
        if let Some(input) = latest_result(case, &recorded[..call.start], born_at(call.start)) {
            let died = &mut workload.requests[input].died;
            *died = (*died).max(born_at(backward.end - 1) + 1);
        }
    }
}

/// The indexes from a backward's first request up to the next that another phase makes.
fn backward_passes(requests: &[Request]) -> Vec<Range<usize>> {
    let mut passes: Vec<Range<usize>> = Vec::new();
    let mut is_open = false;
    for (index, request) in requests.iter().enumerate() {
        if request.used.is_in(Phase::Backward) && !is_open {
            passes.push(index..index);
        }
        is_open = request.used.phase.map_or(is_open, |phase| phase == Phase::Backward);
        if let Some(pass) = passes.last_mut().filter(|_| is_open) {
            pass.end = index + 1;
        }
    }
    passes
}
