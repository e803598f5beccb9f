//! One sentence on what to change, chosen by what holds the memory.

use gpuleak_format::{Root, StackId, Step, Unused};

use super::suspects::Suspect;
use super::{Case, Kind};
use crate::paths::Path;

const SAVE_FOR_BACKWARD: &str = "Keep tensors with ctx.save_for_backward, not as attributes of ctx.";

pub fn for_growth(kind: Kind, group: &[Suspect], case: &Case) -> String {
    let suspect = &group[0];
    let Some(holder) = suspect.holders.first() else {
        return match kind {
            Kind::HeldNatively => native_owner(group, case).1.into(),
            _ => "Find what keeps this line's tensors after their iteration; a longer trace with holders names it.".into(),
        };
    };
    let path = Path::of(holder);
    let name = path.expression().unwrap_or("the holder".into());
    let has_step = |wanted: fn(&Step) -> bool| path.steps.iter().any(wanted);
    let block_bytes = suspect.trend.climb.top.bytes / suspect.trend.climb.top.blocks.max(1);
    match kind {
        Kind::Cycle => for_cycle(&path),
        Kind::RetainedGraph => for_graph(&path),
        _ if suspect.is_concatenated => {
            format!("Reset or truncate {name} now and then, or gather it on the CPU.")
        }
        _ if path.root == Root::Atexit => {
            "Call atexit.unregister for each object that is done, or register through a weak reference."
                .into()
        }
        _ if path.has_attribute(|name| name == "__traceback__") => {
            format!(
                "Keep str(error) in {name}, not the exception, or clear its frames with traceback.clear_frames."
            )
        }
        _ if path.has_attribute(|name| name.starts_with('_') && name.ends_with("_hooks")) => {
            "Remove the hook with handle.remove() when it has served, or register it only once.".into()
        }
        _ if has_step(|step| matches!(step, Step::Inside(class) if class == "_lru_cache_wrapper")) => {
            format!(
                "The cache of {name} keeps its arguments and results: cache by plain values, or call cache_clear()."
            )
        }
        _ if holder.traits.in_metric => {
            "Call the metric's reset() after each compute(), as it keeps every update until then.".into()
        }
        _ if path.has_attribute(|name| name == "__defaults__") => {
            "A default argument is shared by all calls: default to None, and make the container inside."
                .into()
        }
        _ if has_step(|step| matches!(step, Step::Local { .. })) => {
            format!("Close the generators in {name}, or drop them, as each keeps its variables.")
        }
        _ if holder.tensor_bytes < block_bytes / 4 && suspect.role.is_none() => {
            format!("These are small views that keep whole blocks: put a .clone() into {name}.")
        }
        _ if suspect.role.is_some() => {
            format!("Move each model to the CPU before it goes into {name}, or keep only its score.")
        }
        _ => format!("Put .detach().cpu() or .item() into {name}, or empty it when its tensors have served."),
    }
}

pub fn for_graph(path: &Path) -> String {
    let name = path.innermost_expression().unwrap_or("the holder".into());
    format!("Detach what goes into {name}, with .detach() or .item(), or compute it under torch.no_grad().")
}

pub fn for_cycle(path: &Path) -> String {
    if matches!(&path.root, Root::Cycle { head, around } if head.ends_with("Backward") && around.contains(&Step::Graph))
    {
        return SAVE_FOR_BACKWARD.into();
    }
    let link = match &path.root {
        Root::Cycle { around, .. } => around.iter().find_map(|step| match step {
            Step::Attribute(name) | Step::Closure(name) if !name.starts_with("__") => {
                Some(format!(" at {name}"))
            }
            _ => None,
        }),
        _ => None,
    };
    format!(
        "Break the cycle{}, with a weakref or by setting it to None, or call gc.collect() each iteration.",
        link.unwrap_or_default()
    )
}

pub fn for_stale(reason: Option<Unused>, path: &Path, is_loaded: bool) -> String {
    let name = path.expression().unwrap_or("it".into());
    let variable = Path { root: path.root.clone(), steps: Vec::new() }.expression().unwrap_or("it".into());
    match reason {
        Some(Unused::Traceback) => {
            "Keep str(error), not the exception, and go on outside the except block; or call traceback.clear_frames.".into()
        }
        Some(Unused::Atexit) => "Call atexit.unregister when the object is done, or register through a weak reference.".into(),
        Some(Unused::FinishedTrainer) => format!("Before the next Trainer starts, del {variable} and call gc.collect()."),
        Some(Unused::DeadVariable) if is_loaded => {
            format!("Load with map_location=\"cpu\", or del {variable} after load_state_dict.")
        }
        Some(Unused::DeadVariable) => format!("del {variable} after its last use, or move that work into a function of its own."),
        None => format!("Load with map_location=\"cpu\", or drop {name} after load_state_dict."),
    }
}

/// Who is likely to keep blocks that have no Python path, and the cure.
pub fn native_owner(group: &[Suspect], case: &Case) -> (&'static str, &'static str) {
    let passes = |stack: StackId, file: &str| {
        case.process.stacks.innermost_first(stack).any(|frame| frame.file.starts_with(file))
    };
    let any_in = |file| group.iter().any(|suspect| passes(suspect.stack, file));
    let mentions = |word| {
        let mut frames = group.iter().flat_map(|suspect| case.process.stacks.innermost_first(suspect.stack));
        frames.any(|frame| frame.source.as_deref().is_some_and(|source| source.contains(word)))
    };
    if any_in("torch/autograd/function.py") {
        ("likely a custom Function's ctx", SAVE_FOR_BACKWARD)
    } else if any_in("torch/autograd/__init__.py") || mentions("create_graph") {
        (
            "likely an autograd graph that a .grad refers back to",
            "Use torch.autograd.grad for create_graph=True, or set each .grad to None after use.",
        )
    } else if group[0].in_autocast {
        (
            "likely autocast's cache of casts",
            "Enter autocast inside the loop, not around it, or pass cache_enabled=False.",
        )
    } else if any_in("torch/distributed/") {
        (
            "likely a process group's pending work",
            "Wait for each asynchronous collective, and destroy the groups that are done.",
        )
    } else {
        (
            "likely an autograd graph or an extension that this line calls",
            "Check what the line's call keeps in C++: a hook on a tensor that refers to it, or an extension's cache.",
        )
    }
}
