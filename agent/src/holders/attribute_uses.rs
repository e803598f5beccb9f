//! Whether a script can still read what an attribute holds now.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::global_uses::{names, texts};
use super::liveness::Opcodes;
use crate::python::Object;

/// By default, every attribute may be read.
#[derive(Default)]
pub struct AttributeUses<'a> {
    opcodes: Opcodes<'a>,
    /// By name, the script's code that has it.
    users: FxHashMap<&'a str, Vec<(Object<'a>, CodeState)>>,
    answers: RefCell<FxHashMap<String, bool>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum CodeState {
    /// It may be past its start, or reach the attribute in ways that its instructions do not show.
    Unknown,
    Callable,
    Finished,
}

impl<'a> AttributeUses<'a> {
    pub fn new(opcodes: &Opcodes<'a>, script: impl Iterator<Item = (Object<'a>, CodeState)>) -> Self {
        let mut users: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (code, state) in script {
            for name in names(code) {
                users.entry(name).or_default().push((code, state));
            }
            for text in texts(code).filter(|_| state != CodeState::Finished) {
                users.entry(text).or_default().push((code, CodeState::Unknown));
            }
        }
        Self { opcodes: opcodes.clone(), users, answers: RefCell::default() }
    }

    /// The script reads it somewhere, so it is not meant for a library, and whatever can still run resets it first.
    pub fn is_dead(&self, attribute: &str) -> bool {
        let Some(users) = self.users.get(attribute) else { return false };
        let decide = || {
            let mut is_loaded = false;
            for &(code, state) in users {
                let used = Some(code)
                    .filter(|_| state != CodeState::Unknown)
                    .and_then(|code| attribute_use(code, attribute, &self.opcodes));
                match used {
                    Some(used) if used.is_reset_first || state == CodeState::Finished => {
                        is_loaded |= used.is_loaded
                    }
                    _ => return false,
                }
            }
            is_loaded
        };
        *self.answers.borrow_mut().entry(attribute.into()).or_insert_with(decide)
    }
}

/// What a function does with an attribute, on any object.
#[derive(Clone, Copy, PartialEq)]
struct AttributeUse {
    is_loaded: bool,
    /// Before any branch or read, it assigns the attribute or calls its `clear`.
    is_reset_first: bool,
}

fn attribute_use(code: Object, attribute: &str, opcodes: &Opcodes) -> Option<AttributeUse> {
    let names = Vec::from_iter(code.peek(c"co_names")?.items().map(Object::text));
    // From 3.12 on there is no `LOAD_METHOD` among the real instructions, and `LOAD_ATTR` has a flag.
    let has_flag = !opcodes.names.iter().take(256).any(|name| *name == "LOAD_METHOD");
    let bytes = code.builtin(c"co_code")?;
    let mut steps = Vec::new();
    let mut extension = 0;
    for pair in bytes.get().bytes()?.chunks_exact(2) {
        let instruction = opcodes.names.get(usize::from(pair[0])).copied().unwrap_or_default();
        let argument = std::mem::take(&mut extension) | usize::from(pair[1]);
        let name = |index: usize| names.get(index).copied().flatten();
        let is_jump = [&opcodes.relative_jumps, &opcodes.absolute_jumps]
            .iter()
            .any(|jumps| jumps.contains(&pair[0].into()));
        match instruction {
            "EXTENDED_ARG" => extension = argument << 8,
            "CACHE" => {}
            "LOAD_ATTR" | "LOAD_METHOD" => {
                steps.push(AttributeStep::Load(name(argument >> u8::from(has_flag))))
            }
            "STORE_ATTR" | "DELETE_ATTR" => steps.push(AttributeStep::Store(name(argument))),
            _ => steps.push(if is_jump { AttributeStep::Branch } else { AttributeStep::Other }),
        }
    }
    let load = AttributeStep::Load(Some(attribute));
    let store = AttributeStep::Store(Some(attribute));
    let first = steps.iter().position(|step| [load, store, AttributeStep::Branch].contains(step));
    let is_reset_first = first.is_some_and(|first| {
        steps[first] == store || steps[first..].starts_with(&[load, AttributeStep::Load(Some("clear"))])
    });
    Some(AttributeUse { is_loaded: steps.contains(&load), is_reset_first })
}

#[derive(Clone, Copy, PartialEq)]
enum AttributeStep<'a> {
    Load(Option<&'a str>),
    Store(Option<&'a str>),
    Branch,
    Other,
}
