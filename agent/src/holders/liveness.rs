//! Works out from a frame's bytecode whether it will read a variable again.
//!
//! Instructions are known by their names, so one reading serves every CPython version.

use std::cell::Cell;

use gpuleak_format::NextUse;

use crate::python::Object;

/// For all the variables of one frame: a few milliseconds.
const EFFORT: usize = 500_000;
/// What these give can be kept, and any variable read through it later.
const NAMESPACES: [&str; 2] = ["locals", "globals"];
/// These can read any variable, but only while they run.
const EVALUATORS: [&str; 2] = ["eval", "exec"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Name {
    /// An index among the frame's variables.
    Fast(usize),
    /// An index into `co_names`.
    Global(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Access {
    Read(Name),
    Write(Name),
    ReadAll,
}

#[derive(Default)]
struct Instruction {
    accesses: Vec<Access>,
    next: Vec<usize>,
}

/// What the interpreter says about its own instructions.
#[derive(Clone, Default)]
pub struct Opcodes<'a> {
    pub names: Vec<&'a str>,
    pub relative_jumps: Vec<u64>,
    pub absolute_jumps: Vec<u64>,
}

pub struct Flow {
    /// One for each two bytes.
    instructions: Vec<Instruction>,
    start: usize,
    /// The instructions that can lead back to `start`.
    in_loop: Vec<bool>,
    /// How many more instructions it may visit.
    effort: Cell<usize>,
}

impl Flow {
    /// `None` if nothing can be ruled out.
    pub fn of(code: Object, offset: usize, opcodes: &Opcodes) -> Option<Self> {
        let table = code.peek(c"co_exceptiontable");
        // 3.10 has no such table, and numbers its cells apart from its plain variables.
        let first_cell = if table.is_some() { 0 } else { code.peek(c"co_varnames")?.length() };
        let bytes = code.builtin(c"co_code")?;
        let mut instructions = decode(bytes.get().bytes()?, opcodes, first_cell, table.is_some());
        let names: Vec<_> = code.peek(c"co_names")?.items().map(Object::text).collect();
        let reads_one_of = |wanted: &[&str], access: &Access| match *access {
            Access::Read(Name::Global(index)) => {
                names.get(index).copied().flatten().is_some_and(|name| wanted.contains(&name))
            }
            _ => false,
        };
        for access in instructions.iter_mut().flat_map(|instruction| &mut instruction.accesses) {
            if reads_one_of(&NAMESPACES, access) {
                return None;
            }
            if reads_one_of(&EVALUATORS, access) {
                *access = Access::ReadAll;
            }
        }
        let handlers = match table {
            Some(table) => handlers_in_table(table.bytes()?),
            None => handlers_of_blocks(bytes.get().bytes()?, &instructions, opcodes),
        };
        for (covered, handler) in handlers {
            for instruction in instructions.get_mut(covered)? {
                instruction.next.push(handler);
            }
        }
        let start = offset / 2;
        let sound = start < instructions.len()
            && instructions
                .iter()
                .flat_map(|instruction| &instruction.next)
                .all(|&next| next <= instructions.len());
        instructions.push(Instruction::default());
        sound.then(|| Self {
            in_loop: leading_to(start, &instructions),
            instructions,
            start,
            effort: Cell::new(EFFORT),
        })
    }

    pub fn next_use(&self, name: Name) -> NextUse {
        if self.effort.replace(self.effort.get().saturating_sub(self.instructions.len())) == 0 {
            return NextUse::Soon;
        }
        let mut seen = vec![false; self.instructions.len()];
        let mut found = NextUse::Never;
        let mut waiting = vec![self.start];
        let mut is_first = true;
        while let Some(index) = waiting.pop() {
            let instruction = &self.instructions[index];
            // Whether the running instruction has had its effect is unknown, so its write hides nothing.
            let skip_writes = std::mem::take(&mut is_first);
            let access = instruction.accesses.iter().find(|&&access| {
                [Access::Read(name), Access::ReadAll].contains(&access)
                    || (access == Access::Write(name) && !skip_writes)
            });
            match access {
                Some(Access::Read(_) | Access::ReadAll) if self.in_loop[index] => return NextUse::Soon,
                Some(Access::Read(_) | Access::ReadAll) => found = NextUse::AfterLoop,
                Some(Access::Write(_)) if self.in_loop[index] && found == NextUse::Never => {
                    found = NextUse::Replaced;
                }
                Some(Access::Write(_)) => {}
                None => waiting.extend(
                    instruction.next.iter().filter(|&&next| !std::mem::replace(&mut seen[next], true)),
                ),
            }
        }
        found
    }
}

fn leading_to(target: usize, instructions: &[Instruction]) -> Vec<bool> {
    let mut previous = vec![Vec::new(); instructions.len()];
    for (index, instruction) in instructions.iter().enumerate() {
        for &next in &instruction.next {
            previous[next].push(index);
        }
    }
    let mut leads = vec![false; instructions.len()];
    let mut waiting = vec![target];
    while let Some(index) = waiting.pop() {
        if !std::mem::replace(&mut leads[index], true) {
            waiting.extend(&previous[index]);
        }
    }
    leads
}

fn decode(bytes: &[u8], opcodes: &Opcodes, first_cell: usize, shifts_globals: bool) -> Vec<Instruction> {
    let name_at = |index: usize| bytes.get(index * 2).and_then(|&code| opcodes.names.get(usize::from(code)));
    let mut extension = 0usize;
    let decode_one = |(index, pair): (usize, &[u8])| {
        let code = u64::from(pair[0]);
        let name = name_at(index).copied().unwrap_or_default();
        let argument = std::mem::take(&mut extension) | usize::from(pair[1]);
        if name == "EXTENDED_ARG" {
            extension = argument << 8;
        }
        let goes_on = !matches!(
            name,
            "RETURN_VALUE" | "RETURN_CONST" | "RAISE_VARARGS" | "RERAISE" | "JUMP_FORWARD" | "JUMP_ABSOLUTE"
        ) && !name.starts_with("JUMP_BACKWARD");
        let mut next = Vec::from_iter(goes_on.then_some(index + 1));
        if opcodes.absolute_jumps.contains(&code) {
            next.push(argument);
        } else if opcodes.relative_jumps.contains(&code) && name != "END_ASYNC_FOR" {
            let after = (index + 1..).find(|&later| name_at(later) != Some(&"CACHE")).unwrap_or(index);
            next.push(if name.contains("BACKWARD") {
                after.wrapping_sub(argument)
            } else {
                after + argument
            });
        }
        Instruction { accesses: accesses(name, argument, first_cell, shifts_globals), next }
    };
    bytes.chunks_exact(2).enumerate().map(decode_one).collect()
}

fn accesses(name: &str, argument: usize, first_cell: usize, shifts_globals: bool) -> Vec<Access> {
    let access = |verb: &str, name| match verb {
        "STORE" | "DELETE" => Access::Write(name),
        _ => Access::Read(name),
    };
    let verb = name.split('_').next().unwrap_or_default();
    match name.matches("_FAST").count() {
        2 => {
            let second = if name.ends_with("STORE_FAST") { "STORE" } else { "LOAD" };
            vec![access(verb, Name::Fast(argument >> 4)), access(second, Name::Fast(argument & 15))]
        }
        1 => vec![access(verb, Name::Fast(argument))],
        _ if name.ends_with("DEREF") || name == "LOAD_CLOSURE" => {
            vec![access(verb, Name::Fast(first_cell + argument))]
        }
        _ if name == "LOAD_GLOBAL" && shifts_globals => vec![Access::Read(Name::Global(argument >> 1))],
        _ if name != "IMPORT_NAME"
            && ["_NAME", "_GLOBAL", "_GLOBALS"].iter().any(|end| name.ends_with(end)) =>
        {
            vec![access(verb, Name::Global(argument))]
        }
        _ => Vec::new(),
    }
}

type Handler = (std::ops::Range<usize>, usize);

/// From 3.11 on: a start, a length, a target and a depth, each in groups of six bits, the highest first.
fn handlers_in_table(table: &[u8]) -> Vec<Handler> {
    let numbers = table.split_inclusive(|byte| byte & 64 == 0);
    let numbers: Vec<_> = numbers
        .map(|bytes| bytes.iter().fold(0, |value, byte| value << 6 | usize::from(byte & 63)))
        .collect();
    numbers.chunks_exact(4).map(|entry| (entry[0]..entry[0] + entry[1], entry[2])).collect()
}

/// In 3.10 a `SETUP_` instruction covers at most what lies between it and its handler.
fn handlers_of_blocks(bytes: &[u8], instructions: &[Instruction], opcodes: &Opcodes) -> Vec<Handler> {
    let starts_block = |index: usize| {
        opcodes.names.get(usize::from(bytes[index * 2])).is_some_and(|name| name.starts_with("SETUP_"))
    };
    let blocks = instructions.iter().enumerate().filter(|(index, _)| starts_block(*index));
    blocks.filter_map(|(index, setup)| setup.next.get(1).map(|&handler| (index..handler, handler))).collect()
}
