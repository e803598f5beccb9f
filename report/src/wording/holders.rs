//! Writes a holder's path as a person would.

use std::fmt::Write;

use gpuleak_analysis::{HeldBy, HolderPath, Holding, NativeOwner, Tensor};
use gpuleak_format::{Role, Root, Step};

const SAVED: &str = " → saved tensors";
const NO_PATH: &str = "no Python path";

pub fn path(path: &HolderPath) -> String {
    let start = match &path.root {
        Root::Local { function, name, .. } => format!("{function}() local {name}"),
        Root::Global { module, name, .. } if module == "__main__" => name.clone(),
        Root::Global { module, name, .. } => format!("{module}.{name}"),
        Root::Atexit => "atexit[*]".into(),
        Root::Hidden(class) => format!("(an unnamed {class})"),
        Root::Native => "(PyTorch's C++)".into(),
        Root::Cycle { head, around } => {
            let around = with_steps(head.clone(), around).replace(SAVED, "");
            let onward = if path.steps.is_empty() { String::new() } else { format!(", with {head}") };
            format!("dead cycle {around} → {head}{onward}")
        }
    };
    with_steps(start, &path.steps)
}

/// What a person would type to get at the last thing on the path that has a name: `trainer.callbacks[*].outputs`.
pub fn expression(path: &HolderPath) -> String {
    let is_named = |step: &Step| {
        !matches!(step, Step::Item | Step::AsKey | Step::Inside(_) | Step::Graph | Step::Onward)
    };
    let steps = &path.steps[..path.steps.iter().rposition(is_named).map_or(0, |last| last + 1)];
    // A variable of a closure or of a suspended frame is known by its own name there.
    let variable = steps.iter().enumerate().rev().find_map(|(index, step)| match step {
        Step::Closure(name) | Step::Local { name, .. } => Some((name, &steps[index + 1..])),
        _ => None,
    });
    match (variable, &path.root) {
        (Some((name, rest)), _) => with_steps(name.clone(), rest),
        (None, Root::Local { name, .. } | Root::Global { name, .. }) => with_steps(name.clone(), steps),
        (None, _) => self::path(&path.up_to(steps.len())),
    }
}

fn with_steps(mut text: String, steps: &[Step]) -> String {
    for step in steps {
        let _ = match step {
            Step::Attribute(name) => write!(text, ".{name}"),
            Step::Key(key) => write!(text, "['{key}']"),
            Step::Index(index) => write!(text, "[{index}]"),
            Step::Item | Step::Layer => write!(text, "[*]"),
            Step::AsKey => write!(text, ".keys()[*]"),
            Step::Local { function, name } => write!(text, " → {function}() local {name}"),
            Step::Closure(name) => write!(text, " → closure variable {name}"),
            Step::Receiver(class) => write!(text, ".__self__ ({class})"),
            Step::Inside(class) if class == "_lru_cache_wrapper" => write!(text, " → lru_cache"),
            Step::Inside(class) => write!(text, " → (inside the {class})"),
            Step::Graph => write!(text, ".grad_fn{SAVED}"),
            Step::Onward => write!(text, "…"),
        };
    }
    text
}

pub fn held_by(holder: &HeldBy) -> String {
    let owner = match holder {
        HeldBy::Path(found) => return path(found),
        HeldBy::RunningBackward => return "the running backward pass, most likely".into(),
        HeldBy::NoPath(NativeOwner::Unknown) => return NO_PATH.into(),
        HeldBy::NoPath(NativeOwner::CustomFunction) => "likely a custom Function's ctx",
        HeldBy::NoPath(NativeOwner::GradientCycle) => "likely an autograd graph that a .grad refers back to",
        HeldBy::NoPath(NativeOwner::AutocastCache) => "likely autocast's weight cache",
        HeldBy::NoPath(NativeOwner::ProcessGroup) => "likely a process group's pending work",
        HeldBy::NoPath(NativeOwner::Workspaces) => "cuBLAS workspaces, judging by their size",
        HeldBy::NoPath(NativeOwner::GraphOrExtension) => {
            "likely an autograd graph or an extension that this line calls"
        }
    };
    format!("{NO_PATH}; {owner}")
}

/// "weights: model".
pub fn holding(holding: &Holding) -> Option<String> {
    match (holding.role, holding.holder.as_ref().map(held_by)) {
        (Some(Role::Workspace), _) => Some("cuBLAS workspace, judging by its size".into()),
        (Some(found), Some(holder)) => Some(format!("{}: {holder}", role(found))),
        (_, holder) => holder,
    }
}

/// "float32 [512, 1024]".
pub fn tensor(tensor: &Tensor) -> String {
    format!("{} {:?}", tensor.dtype, tensor.shape).trim_start().into()
}

pub fn role(role: Role) -> &'static str {
    match role {
        Role::Weight => "weights",
        Role::Buffer => "buffers",
        Role::Gradient => "gradients",
        Role::OptimizerState => "optimizer state",
        Role::Workspace => "cuBLAS workspace",
    }
}
