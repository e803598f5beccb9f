//! Whose each loaded module is. Asking thousands of them takes longer than a quick scan, so answers are kept.

use rustc_hash::FxHashMap;

use super::kinds::Kinds;
use crate::python::Object;

/// The bootstrap's own modules start with this, and are no roots.
pub const OWN_MODULES: &str = "_gpuleak";

#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    User,
    Library,
    Gpuleak,
}

/// The namespaces of libraries' modules, by the addresses of their entries' keys and values in `sys.modules`.
/// They are only ever compared.
#[derive(Default)]
pub struct Modules(FxHashMap<(usize, usize), usize>);

pub fn name_of(namespace: Object<'_>) -> &str {
    namespace.entry(c"__name__").and_then(Object::text).unwrap_or_default()
}

pub fn owner_of(namespace: Object, kinds: &Kinds) -> Owner {
    let name = name_of(namespace);
    let file = namespace.entry(c"__file__").and_then(Object::text);
    match () {
        () if name.starts_with(OWN_MODULES) => Owner::Gpuleak,
        () if name == "__main__" => Owner::User,
        () if file.is_some_and(|file| file.starts_with(['/', '<']) && kinds.is_users_file(file)) => {
            Owner::User
        }
        () => Owner::Library,
    }
}

impl Modules {
    /// The namespaces that have to be looked at. Unless that is `all`, the known libraries' go to `known`.
    pub fn namespaces<'a>(
        &mut self,
        modules: Object<'a>,
        kinds: &Kinds,
        all: bool,
        mut known: impl FnMut(usize),
    ) -> Vec<Object<'a>> {
        let mut found = Vec::new();
        if all {
            self.0.clear();
        }
        for (key, module) in modules.entries() {
            let entry = (key.address(), module.address());
            if let Some(&namespace) = self.0.get(&entry) {
                known(namespace);
            } else if let Some(namespace) = module.namespace() {
                if owner_of(namespace, kinds) == Owner::Library {
                    self.0.insert(entry, namespace.address());
                }
                found.push(namespace);
            }
        }
        found
    }
}
