//! The words for roles, phases and modules.

use gpuleak_analysis::{Iteration, ModuleName, Part, Phase, Role};
use gpuleak_format::MarkKind;

use crate::text::{grouped, inert};

pub fn role_name(role: Role) -> &'static str {
    match role {
        Role::OptimizerState => "optimizer state",
        _ => role.key(),
    }
}

/// For bars that have no colour.
pub fn role_letter(role: Role) -> char {
    match role {
        Role::Weights => 'W',
        Role::Gradients => 'G',
        Role::OptimizerState => 'O',
        Role::Activations => 'A',
        Role::Temporaries => 'T',
        Role::Workspaces => 's',
        Role::Other => 'o',
    }
}

/// Its key in JSON, and its name.
pub fn part_names(part: Part) -> (&'static str, &'static str) {
    match part {
        Part::Buffers => ("buffers", "buffers"),
        Part::Inputs => ("inputs", "inputs"),
        Part::AutocastCopies => ("autocast_copies", "autocast's copies"),
        Part::Recomputed => ("recomputed", "recomputed"),
        Part::KvCache => ("kv_cache", "KV cache"),
        Part::DdpBuckets => ("ddp_buckets", "DDP's buckets"),
        Part::GradientPartitions => ("gradient_partitions", "DeepSpeed's partitions"),
        Part::GatheredWeights => ("gathered_weights", "all-gathered weights"),
        Part::CollectiveBuffers => ("collective_buffers", "a collective's buffers"),
        Part::MasterWeights => ("master_weights", "master weights"),
        Part::Checkpoint => ("checkpoint", "a loaded checkpoint"),
    }
}

/// "activations (KV cache)".
pub fn role_with_part(role: Role, part: Option<Part>) -> String {
    part.map_or(role_name(role).into(), |part| format!("{} ({})", role_name(role), part_names(part).1))
}

/// What follows "in".
pub fn phase(phase: Phase, is_in_loss: bool) -> &'static str {
    match phase {
        Phase::Forward | Phase::Evaluation if is_in_loss => "the loss",
        Phase::Forward => "the forward pass",
        Phase::Backward => "the backward pass",
        Phase::Optimizer => "the optimizer",
        Phase::Evaluation => "evaluation (a forward pass without gradients)",
        Phase::Loading => "checkpoint loading",
        Phase::Building => "model construction",
    }
}

/// "transformer.h.7.mlp (GPT2MLP)", or only the class of one that has no name.
pub fn module(module: &ModuleName) -> String {
    let ModuleName { class, model, .. } = module;
    inert(&match module.name.as_deref() {
        None | Some("") => class.clone(),
        Some(name) if starts_with_index(name) => format!("{model}.{name} ({class})"),
        Some(name) => format!("{name} ({class})"),
    })
}

/// Whether `module` puts its model's class in front of the name. "2 (Linear)" would read as a count.
pub fn starts_with_index(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_digit() || first == '*')
}

/// "transformer.h.*.mlp (12 × GPT2MLP)".
pub fn layers(merged: &ModuleName, count: usize) -> String {
    let class = if count > 1 {
        format!("{} × {}", grouped(count as u64), merged.class)
    } else {
        merged.class.clone()
    };
    module(&ModuleName { class, ..merged.clone() })
}

/// "step 3", or "after step 4".
pub fn iteration(iteration: &Iteration) -> String {
    let unit = if iteration.kind == MarkKind::Step { "step" } else { "iteration" };
    let first = iteration.numbers.start;
    let last = iteration.numbers.end.saturating_sub(1);
    match iteration.numbers.end.saturating_sub(first) {
        0 => format!("after {unit} {}", grouped(last)),
        1 => format!("{unit} {}", grouped(last)),
        _ => format!("{unit}s {} to {}", grouped(first), grouped(last)),
    }
}
