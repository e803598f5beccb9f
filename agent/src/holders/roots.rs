//! Where paths start: the variables of frames and modules, and `atexit`'s entries.

use std::time::Duration;

use gpuleak_format::clock::thread_time;
use gpuleak_format::{NextUse, Root};
use rustc_hash::FxHashSet;

use super::attribute_uses::AttributeUses;
use super::global_uses::GlobalUses;
use super::kinds::Kinds;
use super::liveness::{Flow, Name, Opcodes};
use super::modules::{Modules, Owner, name_of, owner_of};
use crate::python::{self, Object, Scope};

/// The bootstrap's own frames start with this, and are no roots.
const OWN_FILES: &str = "<gpuleak";
const EVALUATED_FILE: &str = "<string>";
const LAST_EXCEPTION: [&std::ffi::CStr; 3] = [c"last_value", c"last_exc", c"last_traceback"];
/// With more modules of the user's than this, as in a monorepo, those that are not running are scanned as a library's.
const MOST_USER_MODULES: usize = 64;

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Local { function: &'a str, name: &'a str },
    Global { module: &'a str, name: &'a str },
    Atexit,
}

#[derive(Clone, Copy)]
pub struct Start<'a> {
    pub source: Source<'a>,
    pub value: Object<'a>,
    /// Known for the user's own variables alone.
    pub next_use: Option<NextUse>,
    /// It accounts for one of the value's references.
    pub counted: bool,
    /// It is a global of one of many modules, which seldom lead to a tensor.
    pub is_put_off: bool,
}

#[derive(Default)]
pub struct Roots<'a> {
    /// Of two paths of one length, the one from the earlier start is shown.
    pub starts: Vec<Start<'a>>,
    /// Namespaces and running frames. Their variables are starts, so no path goes through them.
    pub closed: FxHashSet<usize>,
    /// Those whose classes a quick scan looks into.
    pub user_modules: FxHashSet<&'a str>,
    pub user_packages: FxHashSet<&'a str>,
    pub attributes: AttributeUses<'a>,
    /// The `nn.Module`s that are being called, the outermost first.
    pub running_modules: Vec<Object<'a>>,
}

impl Start<'_> {
    pub fn is_dead(&self) -> bool {
        matches!(self.next_use, Some(NextUse::Never | NextUse::Replaced))
    }

    pub fn function(&self) -> Option<&str> {
        match self.source {
            Source::Local { function, .. } => Some(function),
            _ => None,
        }
    }

    /// Such as `.0`, a comprehension's iterator, which nobody would look for.
    pub fn is_compilers(&self) -> bool {
        matches!(self.source, Source::Local { name, .. } if name.starts_with('.'))
    }

    pub fn root(&self) -> Root {
        let next_use = self.next_use;
        match self.source {
            Source::Local { function, name } => {
                Root::Local { function: function.into(), name: name.into(), next_use }
            }
            Source::Global { module, name } => {
                Root::Global { module: module.into(), name: name.into(), next_use }
            }
            Source::Atexit => Root::Atexit,
        }
    }
}

fn file_of<'a>(scope: Scope<'a>) -> &'a str {
    scope.code.peek(c"co_filename").and_then(Object::text).unwrap_or_default()
}

fn text_in<'a>(namespace: Object<'a>, key: &std::ffi::CStr) -> Option<&'a str> {
    namespace.entry(key)?.text()
}

impl<'a> Roots<'a> {
    /// Without `full`, libraries' modules are left out. Once the time is up, every variable counts as in use.
    pub fn find(
        scan_inputs: Object<'a>,
        kinds: &Kinds<'a>,
        modules: &mut Modules,
        full: bool,
        time_for_bytecode: Duration,
    ) -> Option<Self> {
        let numbers = |name| Some(scan_inputs.entry(name)?.items().filter_map(Object::number).collect());
        let opcodes = Opcodes {
            names: scan_inputs
                .entry(c"opcodes")?
                .items()
                .map(|name| name.text().unwrap_or_default())
                .collect(),
            relative_jumps: numbers(c"relative_jumps")?,
            absolute_jumps: numbers(c"absolute_jumps")?,
        };
        let mut frames = python::running(scan_inputs.gil())?;
        frames.retain(|(scope, _)| !file_of(*scope).starts_with(OWN_FILES));
        let mut roots = Self::default();
        let (users, libraries) = roots.namespaces(scan_inputs, kinds, &frames, modules, full)?;
        let deadline = thread_time() + time_for_bytecode;
        // Code that `exec` is running can read the variables of the frame that called it.
        let is_evaluating =
            |index: usize| frames.get(index + 1).is_some_and(|(scope, _)| file_of(*scope) == EVALUATED_FILE);
        let is_running = |namespace: &Object| {
            name_of(*namespace) == "__main__"
                || frames.iter().any(|(scope, _)| scope.globals() == Some(*namespace))
        };
        roots
            .user_packages
            .extend(users.iter().filter_map(|namespace| name_of(*namespace).split('.').next()));
        let are_few = users.len() <= MOST_USER_MODULES;
        let (users, distant): (Vec<_>, Vec<_>) =
            users.into_iter().partition(|namespace| are_few || is_running(namespace));
        for namespace in users {
            roots.user_modules.insert(name_of(namespace));
            let mut top_level = frames
                .iter()
                .enumerate()
                .filter(|&(index, (scope, _))| is_script(*scope, namespace) && !is_evaluating(index));
            let flow = top_level
                .next()
                .and_then(|(_, &(scope, offset))| Some((scope, Flow::of(scope.code, offset, &opcodes)?)));
            let mut uses = GlobalUses::default();
            if let Some((scope, flow)) = flow {
                uses = GlobalUses::of_script(scope, flow);
                let running = Vec::from_iter(frames.iter().map(|(scope, _)| scope.code));
                roots.attributes = AttributeUses::new(&opcodes, uses.standings(scope.code, &running));
            }
            roots.add_globals(namespace, Some(uses), false);
        }
        for (index, &(scope, offset)) in frames.iter().enumerate() {
            let is_users = kinds.is_users_file(file_of(scope));
            let flow =
                (is_users && !scope.is_generator() && !is_evaluating(index) && thread_time() < deadline)
                    .then(|| Flow::of(scope.code, offset, &opcodes));
            roots.add_locals(scope, is_users, flow.flatten());
        }
        let sys = scan_inputs.entry(c"sys")?;
        for name in LAST_EXCEPTION {
            let source = Source::Global { module: "sys", name: name.to_str().ok()? };
            roots.starts.extend(sys.entry(name).map(|value| Start {
                source,
                value,
                next_use: None,
                counted: false,
                is_put_off: true,
            }));
        }
        if full {
            for namespace in distant {
                roots.add_globals(namespace, Some(GlobalUses::default()), true);
            }
            for namespace in libraries {
                roots.add_globals(namespace, None, true);
            }
        }
        for value in scan_inputs.entry(c"atexit")?.items().flat_map(Object::items) {
            roots.starts.push(Start {
                source: Source::Atexit,
                value,
                next_use: None,
                counted: false,
                is_put_off: false,
            });
        }
        Some(roots)
    }

    /// The user's, and the others.
    fn namespaces(
        &mut self,
        scan_inputs: Object<'a>,
        kinds: &Kinds<'a>,
        frames: &[(Scope<'a>, usize)],
        modules: &mut Modules,
        full: bool,
    ) -> Option<(Vec<Object<'a>>, Vec<Object<'a>>)> {
        let mut users = Vec::new();
        let mut libraries = Vec::new();
        let mut known = Vec::new();
        let of_modules =
            modules.namespaces(scan_inputs.entry(c"sys")?.entry(c"modules")?, kinds, full, |address| {
                known.push(address)
            });
        self.closed.extend(known);
        let of_frames = frames.iter().filter_map(|(scope, _)| scope.globals());
        for namespace in
            of_frames.chain(of_modules).filter(|namespace| self.closed.insert(namespace.address()))
        {
            match owner_of(namespace, kinds) {
                Owner::User => users.push(namespace),
                Owner::Library => libraries.push(namespace),
                Owner::Gpuleak => {}
            }
        }
        self.closed.extend(frames.iter().map(|(scope, _)| scope.address()));
        Some((users, libraries))
    }

    fn add_globals(&mut self, namespace: Object<'a>, uses: Option<GlobalUses<'a>>, is_put_off: bool) {
        let module = name_of(namespace);
        for (name, value) in namespace.entries().filter(|(_, value)| value.is_container()) {
            let name = name.text().unwrap_or("?");
            let next_use = uses.as_ref().map(|uses| uses.next_use(name));
            self.starts.push(Start {
                source: Source::Global { module, name },
                value,
                next_use,
                counted: true,
                is_put_off,
            });
        }
    }

    fn add_locals(&mut self, scope: Scope<'a>, is_users: bool, flow: Option<Flow>) {
        // A running generator may or may not show its variables to the collector too.
        let function = scope.function();
        let counted = !scope.is_generator();
        for variable in scope.variables().filter(|variable| variable.value.is_container()) {
            // The second has `self` in a cell in some releases, and the first is missing in others.
            let is_call = matches!(function, "_wrapped_call_impl" | "_call_impl") && variable.name == "self";
            if is_call
                && variable.value.class_name() != "cell"
                && self.running_modules.last() != Some(&variable.value)
            {
                self.running_modules.push(variable.value);
            }
            let next_use =
                flow.as_ref().map_or(NextUse::Soon, |flow| flow.next_use(Name::Fast(variable.index)));
            self.starts.push(Start {
                source: Source::Local { function, name: variable.name },
                value: variable.value,
                next_use: is_users.then_some(next_use),
                counted: counted && variable.counted,
                is_put_off: false,
            });
        }
    }
}

/// The top level of the main script. Any other module's globals can be read from outside it.
fn is_script(scope: Scope, namespace: Object) -> bool {
    scope.globals().is_some_and(|globals| globals.address() == namespace.address())
        && scope.function() == "<module>"
        && text_in(namespace, c"__name__") == Some("__main__")
        && text_in(namespace, c"__file__") == Some(file_of(scope))
}
