//! Finds out what an object calls the objects that it refers to.

use gpuleak_format::{Role, Step};
use rustc_hash::FxHashMap;

use super::kinds::Kind;
use crate::python::{Getter, Object, Scope};

/// With more keys than this that lead to tensors, a dict is a collection rather than a record.
const MOST_KEYS: usize = 3;
const LONGEST_RECORD: usize = 4;
const LONGEST_NAME: usize = 60;

/// What a container's entries are, where that is more than its items.
#[derive(Clone, Copy, Default)]
pub enum Contents<'a> {
    #[default]
    Plain,
    /// Its keys are the attributes of an object of this kind.
    Attributes(Kind),
    /// Its values are the children, parameters or buffers of a module of this kind.
    Members(Kind),
    /// It has a namespace for each thread.
    PerThread,
    /// The cells of a closure, with this tuple of names.
    Cells(Object<'a>),
}

#[derive(Clone, Default)]
pub struct Naming<'a> {
    /// `None` if the reference does not show.
    pub step: Option<Step>,
    pub contents: Contents<'a>,
    pub role: Option<Role>,
    /// The key or attribute, also where the step merges it with others.
    pub name: Option<&'a str>,
}

impl<'a> Naming<'a> {
    fn step(step: Step) -> Self {
        Self { step: Some(step), ..Self::default() }
    }

    fn without_step(contents: Contents<'a>) -> Self {
        Self { contents, ..Self::default() }
    }

    fn attribute(name: &'a str) -> Self {
        Self { name: Some(name), ..Self::step(Step::Attribute(shortened(name))) }
    }
}

fn shortened(name: &str) -> String {
    name.chars().take(LONGEST_NAME).collect()
}

/// The children that are still to be named, by address. The first name that one is offered stands.
struct Wanted<'a> {
    namings: FxHashMap<usize, Option<Naming<'a>>>,
    named: usize,
}

impl<'a> Wanted<'a> {
    fn offer(&mut self, address: usize, naming: impl FnOnce() -> Naming<'a>) {
        if let Some(slot @ None) = self.namings.get_mut(&address) {
            *slot = Some(naming());
            self.named += 1;
        }
    }

    fn is_met(&self) -> bool {
        self.named == self.namings.len()
    }
}

#[derive(Default)]
pub struct Names<'a> {
    slots_by_class: FxHashMap<usize, Vec<(&'a str, Getter<'a>)>>,
}

impl<'a> Names<'a> {
    /// A naming for each of `children`.
    pub fn of(
        &mut self,
        parent: Object<'a>,
        kind: Kind,
        contents: Contents<'a>,
        children: &[Object<'a>],
    ) -> Vec<Naming<'a>> {
        let namings = children.iter().map(|child| (child.address(), None)).collect();
        let mut wanted = Wanted { namings, named: 0 };
        wanted.offer(parent.class().address(), || Naming::attribute("__class__"));
        name_contents(parent, contents, &mut wanted);
        if !wanted.is_met() {
            self.name_attributes(parent, kind, &mut wanted);
        }
        let naming = |child: &Object<'a>| wanted.namings.get(&child.address()).cloned().flatten();
        children.iter().map(|child| naming(child).unwrap_or_else(|| unnamed(parent, kind, *child))).collect()
    }

    fn name_attributes(&mut self, parent: Object<'a>, kind: Kind, wanted: &mut Wanted<'a>) {
        if let Some(scope) = Scope::inside(parent) {
            for (name, address) in scope.addresses() {
                wanted.offer(address, || {
                    Naming::step(Step::Local { function: scope.function().into(), name: name.into() })
                });
            }
        }
        if matches!(kind, Kind::Frame | Kind::Traceback | Kind::ThreadLocal) {
            return;
        }
        if let Some([code, defaults, keywords]) = parent.function_parts() {
            if let Some((cells, names)) =
                parent.peek(c"__closure__").zip(code.and_then(Scope::free_variables))
            {
                wanted.offer(cells.address(), || Naming::without_step(Contents::Cells(names)));
            }
            for (value, name) in [(defaults, "__defaults__"), (keywords, "__kwdefaults__")] {
                if let Some(value) = value {
                    wanted.offer(value.address(), || Naming::attribute(name));
                }
            }
        }
        if let Some(hooks) =
            matches!(kind, Kind::Tensor | Kind::Parameter).then(|| parent.peek(c"_backward_hooks")).flatten()
        {
            wanted.offer(hooks.address(), || Naming::attribute("_backward_hooks"));
        }
        let class = parent.class();
        for (name, slot) in self.slots_by_class.entry(class.address()).or_insert_with(|| slots(class)) {
            if let Some(value) = slot.peek(parent) {
                wanted.offer(value.address(), || Naming::attribute(name));
            }
        }
        // Asking can make the dict, so it comes last. From 3.11 on, its values may be the children.
        if let Some(namespace) = (!wanted.is_met()).then(|| parent.namespace()).flatten() {
            wanted.offer(namespace.address(), || Naming::without_step(Contents::Attributes(kind)));
            name_contents(namespace, Contents::Attributes(kind), wanted);
        }
    }
}

fn slots<'a>(class: Object<'a>) -> Vec<(&'a str, Getter<'a>)> {
    let entries = class.lineage().filter_map(Object::class_dict).flat_map(Object::entries);
    let slots = entries.filter_map(|(name, descriptor)| name.text().zip(Getter::slot(descriptor)));
    slots.filter(|(name, _)| *name != "__dict__").collect()
}

fn name_contents<'a>(parent: Object<'a>, contents: Contents<'a>, wanted: &mut Wanted<'a>) {
    let is_record = wanted.namings.len() <= MOST_KEYS;
    let has_fields = parent.is_tuple() && parent.length() <= LONGEST_RECORD;
    // From the end, as the collector visits them: a scan may have seen no more of a long list.
    for (index, item) in parent.numbered_items().rev() {
        if wanted.is_met() {
            return;
        }
        wanted.offer(item.address(), || match contents {
            Contents::Cells(names) => {
                let name = names.items().nth(names.length() - parent.length().min(names.length()) + index);
                Naming::step(Step::Closure(name.and_then(Object::text).unwrap_or("?").into()))
            }
            _ => Naming::step(if has_fields { Step::Index(index) } else { Step::Item }),
        });
    }
    let entries = parent.is_dict().then(|| parent.entries());
    let is_record = is_record && !has_numbered_keys(parent);
    let is_collection = matches!(contents, Contents::Members(Kind::NnModuleDict)) && has_many_alike(parent);
    for (key, value) in entries.into_iter().flatten() {
        if wanted.is_met() {
            return;
        }
        wanted.offer(value.address(), || match (contents, key.text()) {
            (Contents::PerThread, _) => Naming::without_step(Contents::Attributes(Kind::Other)),
            (Contents::Attributes(kind), Some(name)) => member(kind, name),
            (Contents::Members(_), name) if is_collection => Naming { name, ..Naming::step(Step::Item) },
            (Contents::Members(_), Some(name)) if is_number(name) => {
                Naming { name: Some(name), ..Naming::step(Step::Layer) }
            }
            (Contents::Members(_), Some(name)) => Naming::attribute(name),
            (_, Some(name)) if is_record => {
                Naming { name: Some(name), ..Naming::step(Step::Key(shortened(name))) }
            }
            (_, name) => Naming { name, ..Naming::step(Step::Item) },
        });
        wanted.offer(key.address(), || Naming::step(Step::AsKey));
    }
}

/// As in `request-1`, `request-2`.
fn has_numbered_keys(dict: Object) -> bool {
    let mut keys = dict.entries().filter_map(|(key, _)| key.text());
    let stem = |key: &str| key.replace(|character: char| character.is_ascii_digit(), "");
    keys.next().zip(keys.next()).is_some_and(|(first, second)| stem(first) == stem(second))
}

/// As a `ModuleDict` of adapters has, and one of a model's parts does not.
fn has_many_alike(dict: Object) -> bool {
    let mut classes = dict.entries().map(|(_, value)| value.class());
    let first = classes.next();
    dict.entries().nth(MOST_KEYS).is_some() && classes.all(|class| Some(class) == first)
}

fn is_number(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_digit())
}

fn member(owner: Kind, name: &str) -> Naming<'_> {
    let members = Naming::without_step(Contents::Members(owner));
    match (owner, name) {
        (_, "_modules" | "_parameters") if owner.is_nn_module() => members,
        (_, "_buffers") if owner.is_nn_module() => Naming { role: Some(Role::Buffer), ..members },
        (Kind::Optimizer, "state") => Naming { role: Some(Role::OptimizerState), ..Naming::attribute(name) },
        _ if is_number(name) => Naming { name: Some(name), ..Naming::step(Step::Item) },
        _ => Naming::attribute(name),
    }
}

/// For a reference that is no item, variable or attribute.
fn unnamed<'a>(parent: Object<'a>, kind: Kind, child: Object<'a>) -> Naming<'a> {
    let is_plumbing = |object: Object| matches!(object.class_name().as_str(), "cell" | "frame");
    let descends_from =
        |names: &[&str]| parent.class().lineage().any(|base| names.contains(&base.name().as_str()));
    match (kind, child.class_name().as_str()) {
        (Kind::Frame | Kind::Traceback, _) => Naming::default(),
        (Kind::ThreadLocal, _) => Naming::without_step(Contents::PerThread),
        (_, "traceback") => Naming::attribute("__traceback__"),
        (_, "frame") => Naming::default(),
        _ if is_plumbing(parent) => Naming::default(),
        _ if descends_from(&["deque", "set", "frozenset"]) => Naming::step(Step::Item),
        _ if descends_from(&["BaseException"]) && child.is_tuple() => Naming::attribute("args"),
        _ if descends_from(&["BaseException"]) => Naming::attribute("__context__"),
        _ => Naming::step(Step::Inside(parent.class_name())),
    }
}
