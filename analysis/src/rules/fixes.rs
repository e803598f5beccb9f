//! Chooses what to change, by what holds the memory. It never asks the user to edit a library's container.

use gpuleak_format::{Holder, Owner, Root, Step};
use gpuleak_libraries::LibraryFix;

use super::references::Reference;
use crate::Fix;
use crate::paths::{Path, is_in_graph, known_owners};
use crate::thresholds::VIEW;

/// What a container is filling with.
#[derive(Clone, Copy)]
pub struct Growth {
    pub is_enlarged: bool,
    pub has_graphs: bool,
    pub has_models: bool,
}

pub fn for_growth(reference: &Reference, growth: Growth) -> Vec<Fix> {
    let holder = reference.holder();
    let container = &reference.container;
    match &holder.root {
        Root::Cycle { .. } => return vec![for_cycle(holder)],
        Root::Atexit => return vec![Fix::UnregisterAtexit],
        _ => {}
    }
    let library_fixes = container_fixes(holder, container);
    if let Some(fix) = library_container(holder, container) {
        let entries = entry_fix(holder, container).filter(|fix| {
            matches!(fix, Fix::Library(LibraryFix::LogPlainValues | LibraryFix::DetachFinalizer, _))
        });
        let known = Vec::from_iter(library_fixes.into_iter().rev().take(1).chain(entries));
        return if known.is_empty() { vec![fix] } else { known };
    }
    let has_attribute = |wanted: &str| {
        container.steps.iter().any(|step| matches!(step, Step::Attribute(name) if name == wanted))
    };
    let block_bytes = reference.blocks.iter().map(|scanned| scanned.block.size).max().unwrap_or(0);
    let largest_tensor = reference.holders().map(|holder| holder.tensor_bytes).max().unwrap_or(0);
    let own = match entry_fix(holder, container) {
        Some(fix) => fix,
        None if growth.has_graphs => Fix::Detach(graph_start(reference)),
        None if growth.is_enlarged => Fix::Truncate(container.clone()),
        None if holder.traits.bounded => Fix::LowerLimit(container.clone()),
        None if growth.has_models => Fix::DropModels(container.clone()),
        None if !VIEW.is_reached(largest_tensor, block_bytes) && !is_in_graph(holder) => {
            Fix::CloneViews(container.clone())
        }
        None => Fix::StoreOnCpu(container.clone()),
    };
    let is_default = has_attribute("__defaults__") || has_attribute("__kwdefaults__");
    is_default.then_some(Fix::NoMutableDefault).into_iter().chain([own]).chain(library_fixes).collect()
}

/// `state` leads to an optimizer's state.
pub fn for_finished_optimizer(state: &Reference) -> Fix {
    let is_state = |step: &Step| matches!(step, Step::Attribute(name) if name == "state");
    let optimizer = state.container.up_to(state.container.steps.iter().rposition(is_state).unwrap_or(0));
    let mut library_fixes = container_fixes(state.holder(), &optimizer).into_iter();
    library_fixes
        .find(|fix| !matches!(fix, Fix::Library(LibraryFix::ReuseOptimizer, _)))
        .unwrap_or(Fix::DropOptimizerState(optimizer))
}

/// The path to the tensors that the graphs hang from.
pub fn graph_start(reference: &Reference) -> Path {
    let path = Path::of(reference.holders().find(|holder| is_in_graph(holder)).unwrap_or(reference.holder()));
    path.up_to(path.steps.iter().take_while(|step| **step != Step::Graph).count())
}

fn attribute_after<'a>(holder: &'a Holder, owner: &Owner) -> Option<&'a str> {
    match holder.steps.get(owner.depth)? {
        Step::Attribute(name) => Some(name),
        _ => None,
    }
}

/// Of the objects that the container lies in, the outermost first.
fn container_fixes(holder: &Holder, container: &Path) -> Vec<Fix> {
    let above = known_owners(holder).filter(|(owner, _)| owner.depth < container.steps.len());
    let fix_for = |(owner, class): (&Owner, &gpuleak_libraries::Class)| {
        let fix =
            class.fix.filter(|fix| !fix.is_for_entries() && class.covers(attribute_after(holder, owner)))?;
        Some(Fix::Library(fix, container.up_to(owner.depth)))
    };
    let mut found = Vec::from_iter(above.filter_map(fix_for));
    if holder.traits.in_metric && found.is_empty() {
        found.push(Fix::Library(
            LibraryFix::ResetMetric,
            container.up_to(container.steps.len().saturating_sub(2)),
        ));
    }
    found
}

/// For the outermost known object within each of the container's entries.
fn entry_fix(holder: &Holder, container: &Path) -> Option<Fix> {
    let below = known_owners(holder).filter(|(owner, _)| owner.depth >= container.steps.len());
    let fix = below.filter_map(|(_, class)| class.fix).find(|fix| fix.is_for_entries());
    let has_traceback =
        holder.steps.iter().any(|step| matches!(step, Step::Attribute(name) if name == "__traceback__"));
    let fix = fix.or(has_traceback.then_some(LibraryFix::KeepErrorText))?;
    Some(Fix::Library(fix, container.clone()))
}

/// A fix for it, if a library made the container and fills it.
fn library_container(holder: &Holder, container: &Path) -> Option<Fix> {
    let attributes_from = |depth: usize| {
        container
            .steps
            .iter()
            .skip(depth)
            .filter(|step| matches!(step, Step::Attribute(_) | Step::Local { .. } | Step::Closure(_)))
            .count()
    };
    let is_its_own = |owner: &&Owner| {
        let known = owner.known_as.as_deref().and_then(gpuleak_libraries::Class::with_key);
        let has_fix = known.is_some_and(|class| class.fix.is_some_and(|fix| !fix.is_for_entries()));
        owner.depth < container.steps.len()
            && attributes_from(owner.depth) <= 1
            && (has_fix || !owner.package.is_empty())
    };
    if let Some(owner) = holder.owners.iter().rfind(is_its_own) {
        let object = container.up_to(owner.depth);
        return Some(Fix::ReleaseLibraryObject {
            object,
            class: Some(owner.class.clone()),
            package: owner.package.clone(),
        });
    }
    let package = match &holder.root {
        Root::Global { module, next_use: None, .. } if attributes_from(0) == 0 => {
            module.split('.').next().unwrap_or_default()
        }
        Root::Local { next_use: None, .. } if attributes_from(0) == 0 => "",
        _ => return holder.traits.in_metric.then_some(Fix::FindHolder),
    };
    Some(Fix::ReleaseLibraryObject { object: container.up_to(0), class: None, package: package.into() })
}

pub fn for_cycle(holder: &Holder) -> Fix {
    let Root::Cycle { head, around } = &holder.root else { return Fix::BreakCycle { link: None } };
    if head.ends_with("Backward") && around.contains(&Step::Graph) {
        return Fix::SaveForBackward;
    }
    if let Some(owner) = holder.owners.first().filter(|owner| owner.depth == 0 && !owner.package.is_empty()) {
        return Fix::CollectCycle { class: owner.class.clone(), package: owner.package.clone() };
    }
    // A private attribute of the user's object is most likely set by its base class.
    let link = around.iter().find_map(|step| match step {
        Step::Attribute(name) | Step::Closure(name) if !name.starts_with("__") => Some(name),
        _ => None,
    });
    Fix::BreakCycle { link: link.filter(|name| !name.starts_with('_')).cloned() }
}
