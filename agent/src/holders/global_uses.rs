//! Which of a script's globals can still be read, by its top level or by its functions.

use gpuleak_format::NextUse;
use rustc_hash::{FxHashMap, FxHashSet};

use super::attribute_uses::CodeState;
use super::liveness::{Flow, Name};
use crate::python::{Object, Scope};

/// With one of these in reach, a name can be read without standing in the code.
const INDIRECT_READERS: [&str; 3] = ["globals", "exec", "__main__"];
/// Those of a generator, a coroutine and an asynchronous generator.
const SUSPENDING_FLAGS: u64 = 0x20 | 0x80 | 0x200;
const MOST_DECORATORS: usize = 4;

/// By default, every global may be read soon.
#[derive(Default)]
pub struct GlobalUses<'a> {
    flow: Option<Flow>,
    top_level: Vec<&'a str>,
    /// The names and texts in code that can still run.
    in_functions: FxHashSet<&'a str>,
    /// The code that cannot.
    finished: Vec<Object<'a>>,
}

pub fn names<'a>(code: Object<'a>) -> impl Iterator<Item = &'a str> {
    let names = code.peek(c"co_names").into_iter().flat_map(Object::items);
    names.map(|name| name.text().unwrap_or_default())
}

fn constants<'a>(code: Object<'a>) -> impl Iterator<Item = Object<'a>> {
    code.peek(c"co_consts").into_iter().flat_map(Object::items)
}

/// They may be given to `getattr`.
pub fn texts<'a>(code: Object<'a>) -> impl Iterator<Item = &'a str> {
    constants(code)
        .flat_map(|constant| std::iter::once(constant).chain(constant.items()))
        .filter_map(Object::text)
}

fn inner_code<'a>(code: Object<'a>) -> impl Iterator<Item = Object<'a>> {
    constants(code).filter(move |constant| constant.class() == code.class())
}

/// With all that is defined in it.
fn nested_code(code: Object) -> Vec<Object> {
    let mut all = vec![code];
    let mut next = 0;
    while let Some(&code) = all.get(next) {
        all.extend(inner_code(code));
        next += 1;
    }
    all
}

/// The code of a global function that can be called by its name alone: nothing else refers to it, and no frame or
/// closure of it is left. Reference counts show that, wherever the references might be.
fn code_called_by_name(function: Object) -> Option<Object> {
    let mut function = Some(function).filter(|function| function.reference_count() == 1)?;
    function.function_parts()?;
    // A decorator such as `torch.no_grad()` keeps what it wraps in an attribute and in a closure.
    for _ in 0..MOST_DECORATORS {
        let Some(wrapped) = function.peek(c"__wrapped__") else { break };
        function = Some(wrapped).filter(|wrapped| wrapped.reference_count() == 2)?;
        function.function_parts()?;
    }
    let code = function.function_parts()?[0]?;
    let has_no_closure_left = nested_code(code).iter().skip(1).all(|inner| inner.reference_count() == 1);
    (code.reference_count() == 2 && has_no_closure_left).then_some(code)
}

impl<'a> GlobalUses<'a> {
    /// `flow` is that of the script's running top level.
    pub fn of_script(script: Scope<'a>, flow: Flow) -> Self {
        let top_level = Vec::from_iter(names(script.code));
        let is_called_again = |name: &str| {
            let index = top_level.iter().position(|known| *known == name);
            index.is_none_or(|index| flow.next_use(Name::Global(index)) != NextUse::Never)
        };
        let own_code = FxHashSet::from_iter(inner_code(script.code).map(Object::address));
        let mut finished = FxHashMap::default();
        for (name, value) in script.globals().into_iter().flat_map(Object::entries) {
            if let (Some(name), Some(code)) = (name.text(), code_called_by_name(value))
                && own_code.contains(&code.address())
                && !is_called_again(name)
            {
                finished.insert(name, code);
            }
        }
        let mut in_functions = FxHashSet::default();
        let mut waiting = Vec::from_iter(inner_code(script.code));
        waiting.retain(|code| !finished.values().any(|known| known == code));
        while let Some(code) = waiting.pop() {
            for word in nested_code(code).into_iter().flat_map(|code| names(code).chain(texts(code))) {
                in_functions.insert(word);
                waiting.extend(finished.remove(word));
            }
        }
        let mut finished = Vec::from_iter(finished.into_values().flat_map(nested_code));
        if INDIRECT_READERS.iter().any(|name| in_functions.contains(name)) {
            in_functions.extend(finished.drain(..).flat_map(names));
        }
        let flow = (!in_functions.contains("globals")).then_some(flow);
        Self { flow, top_level, in_functions, finished }
    }

    pub fn next_use(&self, name: &str) -> NextUse {
        match (&self.flow, self.top_level.iter().position(|known| *known == name)) {
            (Some(flow), Some(index)) if !self.in_functions.contains(name) => {
                flow.next_use(Name::Global(index))
            }
            _ => NextUse::Soon,
        }
    }

    /// All the code of `script`. `running` has that of every frame.
    pub fn standings(
        &self,
        script: Object<'a>,
        running: &[Object<'a>],
    ) -> impl Iterator<Item = (Object<'a>, CodeState)> {
        let state_of = |code: Object<'a>| match () {
            () if self.finished.contains(&code) => CodeState::Finished,
            () if running.contains(&code) || can_be_suspended(code) => CodeState::Unknown,
            () => CodeState::Callable,
        };
        Vec::from_iter(nested_code(script).into_iter().map(|code| (code, state_of(code)))).into_iter()
    }
}

fn can_be_suspended(code: Object) -> bool {
    code.builtin(c"co_flags")
        .and_then(|flags| flags.get().number())
        .is_none_or(|flags| flags & SUSPENDING_FLAGS != 0)
}
