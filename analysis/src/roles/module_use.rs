//! Live bytes by module, and repeated layers merged into one row.

use std::cmp::Reverse;

use gpuleak_format::ModuleId;
use rustc_hash::FxHashMap;

use super::RoleBytes;
use crate::Catalog;

/// It is the same in another run, and for a second instance of a model.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ModuleName {
    /// As `named_modules()` gives it. `None` for one that was gone before a census came.
    pub name: Option<String>,
    pub class: String,
    /// The class of the outermost module that it lies in.
    pub model: String,
}

/// Without its children's bytes.
#[derive(Clone, Debug)]
pub struct ModuleUse {
    pub module: ModuleName,
    pub roles: RoleBytes,
}

/// Modules whose names differ only in their numbers.
pub struct MergedModules<'a> {
    /// With `*` for each number that differs.
    pub module: ModuleName,
    pub roles: RoleBytes,
    pub layers: Vec<&'a ModuleUse>,
}

/// Repeated layers in two runs, the good one first.
pub struct ModuleChange {
    pub module: ModuleName,
    pub roles: [RoleBytes; 2],
}

fn is_number(part: &str) -> bool {
    !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit())
}

impl ModuleName {
    pub fn of(id: ModuleId, catalog: &Catalog) -> Option<Self> {
        let module = catalog.module(id)?;
        let model = catalog.modules_outwards(id).last()?.class.clone();
        Some(Self { name: module.name.clone(), class: module.class.clone(), model })
    }

    /// With `*` for every number.
    pub fn pattern(&self) -> Self {
        let starred = |name: &String| {
            Vec::from_iter(name.split('.').map(|part| if is_number(part) { "*" } else { part })).join(".")
        };
        Self { name: self.name.as_ref().map(starred), ..self.clone() }
    }

    /// For names of one pattern. It has `*` where they differ.
    pub fn merged<'a>(names: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let mut names = names.into_iter();
        let first = names.next()?;
        let Some(name) = &first.name else { return Some(first.clone()) };
        let mut parts = Vec::from_iter(name.split('.'));
        for other in names.filter_map(|other| other.name.as_ref()) {
            for (part, _) in parts.iter_mut().zip(other.split('.')).filter(|(own, other)| **own != *other) {
                *part = "*";
            }
        }
        Some(Self { name: Some(parts.join(".")), ..first.clone() })
    }
}

impl ModuleUse {
    /// The largest first.
    pub(super) fn list(by_id: FxHashMap<ModuleId, RoleBytes>, catalog: &Catalog) -> Vec<Self> {
        let mut by_name: FxHashMap<ModuleName, RoleBytes> = FxHashMap::default();
        for (id, roles) in by_id {
            if let Some(name) = ModuleName::of(id, catalog) {
                by_name.entry(name).or_default().add_all(&roles);
            }
        }
        let mut list = Vec::from_iter(by_name.into_iter().map(|(module, roles)| Self { module, roles }));
        list.sort_by(|one, other| {
            (other.roles.total(), &one.module).cmp(&(one.roles.total(), &other.module))
        });
        list
    }
}

impl<'a> MergedModules<'a> {
    /// The largest first.
    pub fn of(modules: &'a [ModuleUse]) -> Vec<Self> {
        let mut by_pattern: FxHashMap<ModuleName, Vec<&ModuleUse>> = FxHashMap::default();
        for used in modules {
            by_pattern.entry(used.module.pattern()).or_default().push(used);
        }
        let merge = |layers: Vec<&'a ModuleUse>| {
            let mut roles = RoleBytes::default();
            for layer in &layers {
                roles.add_all(&layer.roles);
            }
            Some(Self {
                module: ModuleName::merged(layers.iter().map(|layer| &layer.module))?,
                roles,
                layers,
            })
        };
        let mut merged = Vec::from_iter(by_pattern.into_values().filter_map(merge));
        merged.sort_by_cached_key(|row| (Reverse(row.roles.total()), row.module.clone()));
        merged
    }
}

impl ModuleChange {
    /// Those that differ, the most first.
    pub(crate) fn between(good: &[ModuleUse], bad: &[ModuleUse]) -> Vec<Self> {
        let mut by_pattern: FxHashMap<ModuleName, ([RoleBytes; 2], Vec<&ModuleName>)> = FxHashMap::default();
        for (side, modules) in [good, bad].into_iter().enumerate() {
            for used in modules {
                let (roles, names) = by_pattern.entry(used.module.pattern()).or_default();
                roles[side].add_all(&used.roles);
                names.push(&used.module);
            }
        }
        let changes = by_pattern
            .into_values()
            .filter_map(|(roles, names)| Some(Self { module: ModuleName::merged(names)?, roles }));
        let difference = |change: &Self| change.roles[0].total().abs_diff(change.roles[1].total());
        let mut changes = Vec::from_iter(changes.filter(|change| difference(change) > 0));
        changes.sort_by_cached_key(|change| (Reverse(difference(change)), change.module.clone()));
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Role;

    #[test]
    fn only_the_numbers_that_differ_are_merged() {
        let used = |name: &str, class: &str, bytes| {
            let mut roles = RoleBytes::default();
            roles.add(Role::Weights, bytes);
            ModuleUse {
                module: ModuleName { name: Some(name.into()), class: class.into(), model: "Net".into() },
                roles,
            }
        };
        let modules =
            [used("h.0.mlp.2", "Linear", 4), used("h.11.mlp.2", "Linear", 4), used("h.0.mlp.1", "GELU", 5)];
        let merged = MergedModules::of(&modules);
        let rows = merged
            .iter()
            .map(|row| (row.module.name.as_deref().unwrap(), row.roles.total(), row.layers.len()));
        assert_eq!(Vec::from_iter(rows), [("h.*.mlp.2", 8, 2), ("h.0.mlp.1", 5, 1)]);
    }
}
