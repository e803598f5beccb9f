//! Tells the libraries' objects on a path from the user's, since a fix must not ask the user to edit those.

use gpuleak_format::{Owner, Step};
use gpuleak_libraries::Class;
use rustc_hash::FxHashMap;

use super::kinds::{Kind, known_class, module_of};
use super::roots::Roots;
use crate::python::Object;

/// Their classes only hold what the user puts into them.
const PLAIN_PACKAGES: [&str; 7] =
    ["", "builtins", "collections", "types", "argparse", "threading", "_thread"];

#[derive(Default)]
pub struct Owners {
    by_class: FxHashMap<usize, Option<Owner>>,
}

impl Owners {
    pub fn describe(&mut self, object: Object, kind: Kind, roots: &Roots) -> Option<&Owner> {
        let class = object.class();
        self.by_class.entry(class.address()).or_insert_with(|| owner(class, kind, roots)).as_ref()
    }
}

fn owner(class: Object, kind: Kind, roots: &Roots) -> Option<Owner> {
    let module = module_of(class).unwrap_or_default();
    let package = module.split('.').next().unwrap_or_default();
    let is_users = roots.user_packages.contains(package);
    // Users set attributes of their own on any module or tensor.
    let is_plain = is_users || PLAIN_PACKAGES.contains(&package) || kind.is_nn_module() || kind.has_graph();
    let known_as = known_class(class).map(|known| known.key());
    let package = if is_plain { "" } else { package };
    (known_as.is_some() || !is_plain).then(|| Owner {
        depth: 0,
        class: class.name(),
        package: package.into(),
        known_as,
    })
}

/// Whether it has a bearing on a path that goes on with this step.
pub fn is_relevant(owner: &Owner, next: Option<&Step>) -> bool {
    let attribute = match next {
        Some(Step::Attribute(name)) => Some(name.as_str()),
        _ => None,
    };
    let known = owner.known_as.as_deref().and_then(Class::with_key);
    !owner.package.is_empty() || known.is_some_and(|known| known.covers(attribute))
}

/// The limit of a `deque` or a `Queue`.
pub fn capacity_of(object: Object, kind: Kind) -> Option<u64> {
    let limit = match kind {
        Kind::Deque => object.builtin(c"maxlen")?.get().number(),
        Kind::Queue => object.peek(c"maxsize").or_else(|| object.peek(c"_maxsize"))?.number(),
        _ => None,
    };
    limit.filter(|&limit| limit > 0)
}
