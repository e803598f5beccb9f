//! The variables of frames, read where the interpreter keeps them. Before 3.13, `f_locals` would make a
//! copy that keeps them alive.
#![allow(unsafe_code)]

use gpuleak_abi::cpython::layout::{
    CODE_VARIABLES, FRAME_OBJECT_DATA, OWNED_BY_FRAME_OBJECT, OWNED_BY_GENERATOR,
};

use super::frames::{Frames, TAG, field};
use super::object::{Gil, Object};
use super::{INTERPRETER, Interpreter};
use crate::loader::Library;

/// One of the [`TAG`]'s bits.
const BORROWED: usize = 1;

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    python: &'static Interpreter,
    frame: usize,
    pub code: Object<'a>,
}

pub struct Variable<'a> {
    pub index: usize,
    pub name: &'a str,
    pub value: Object<'a>,
    /// The value's reference count includes this variable.
    pub counted: bool,
}

/// Every thread's running frames, outermost first, each with the offset of its instruction.
pub fn running(gil: Gil<'_>) -> Option<Vec<(Scope<'_>, usize)>> {
    let python = INTERPRETER.get()?;
    let library = Library::GLOBAL;
    type Follow = unsafe extern "C" fn(usize) -> usize;
    let mut scopes = Vec::new();
    // SAFETY: the signatures are CPython's. While this thread has the GIL, no other pushes or pops a frame.
    unsafe {
        let interpreter = library.function::<extern "C" fn() -> usize>(c"PyInterpreterState_Get")?();
        let next = library.function::<Follow>(c"PyThreadState_Next")?;
        let mut thread = library.function::<Follow>(c"PyInterpreterState_ThreadHead")?(interpreter);
        while thread != 0 {
            for frame in Frames::of(python, thread) {
                let (address, code, offset) = frame.place();
                scopes.push((Scope { python, frame: address, code: gil.object(code)? }, offset));
            }
            thread = next(thread);
        }
    }
    // The newest thread comes first, and the innermost frame.
    scopes.reverse();
    Some(scopes)
}

impl<'a> Scope<'a> {
    /// # Safety
    /// `frame` is a frame whose variables have not been cleared.
    unsafe fn at(gil: Gil<'a>, frame: usize) -> Option<Self> {
        let python = INTERPRETER.get()?;
        // SAFETY: the caller promises it, and a frame keeps its code alive.
        let code = unsafe { gil.object(field::<usize>(frame, python.layout.frame_code) & !TAG)? };
        (code.class().address() == python.code_type).then_some(Self { python, frame, code })
    }

    /// Of a frame object that has outlived its call, or of a generator that has not finished.
    pub fn inside(object: Object<'a>) -> Option<Self> {
        let gil = object.gil();
        let address = object.address();
        let name = (!object.has_heap_class()).then(|| object.class_name())?;
        // SAFETY: the type's name has shown which struct it is, and the owner that the frame is its own.
        unsafe {
            match (name.as_str(), INTERPRETER.get()?.layout.inline) {
                ("frame", None) => Self::at(gil, address),
                ("frame", Some(inline)) => {
                    let frame = field(address, FRAME_OBJECT_DATA);
                    (field::<u8>(frame, inline.frame_owner) == OWNED_BY_FRAME_OBJECT)
                        .then(|| Self::at(gil, frame))?
                }
                ("generator" | "coroutine" | "async_generator", Some(inline)) => {
                    // It shows its code to the collector only until its frame is cleared.
                    let frame = address + inline.generator_frame;
                    let code = field::<usize>(frame, INTERPRETER.get()?.layout.frame_code) & !TAG;
                    (!object.traverse(|child| child.address() != code)).then(|| Self::at(gil, frame))?
                }
                _ => None,
            }
        }
    }

    pub fn address(self) -> usize {
        self.frame
    }

    pub fn is_generator(self) -> bool {
        const GENERATOR_FLAGS: u64 = 0x20 | 0x80 | 0x200;
        match self.python.layout.inline {
            // SAFETY: the layout is this interpreter's.
            Some(inline) => unsafe { field::<u8>(self.frame, inline.frame_owner) == OWNED_BY_GENERATOR },
            None => {
                let flags = self.code.builtin(c"co_flags").and_then(|flags| flags.get().number());
                flags.is_none_or(|flags| flags & GENERATOR_FLAGS != 0)
            }
        }
    }

    pub fn function(self) -> &'a str {
        self.code.peek(c"co_name").and_then(Object::text).unwrap_or("?")
    }

    /// Only for a running frame.
    pub fn globals(self) -> Option<Object<'a>> {
        // SAFETY: the layout is this interpreter's, and a running frame's globals are alive.
        unsafe { self.code.gil().object(field(self.frame, self.python.layout.frame_globals)) }
    }

    /// A tuple of names that ends with those of the code's free variables.
    pub fn free_variables(code: Object<'a>) -> Option<Object<'a>> {
        let python = INTERPRETER.get().filter(|python| python.code_type == code.class().address())?;
        match python.layout.inline {
            // SAFETY: the layout is this interpreter's, and the code keeps the tuple alive.
            Some(_) => unsafe { code.gil().object(field(code.address(), CODE_VARIABLES)) },
            None => code.peek(c"co_freevars"),
        }
    }

    /// The names of its variables, in the order in which the frame keeps them.
    fn names(self) -> Vec<&'a str> {
        let apart = self.python.layout.inline.is_none();
        let [plain, cells] =
            [c"co_varnames", c"co_cellvars"].map(|name| apart.then(|| self.code.peek(name))?);
        let tuples = [plain, cells, Self::free_variables(self.code)];
        tuples.into_iter().flatten().flat_map(Object::items).map(|name| name.text().unwrap_or("?")).collect()
    }

    /// Only for a running frame: another one may have let go of its values.
    pub fn variables(self) -> impl Iterator<Item = Variable<'a>> {
        self.slots().filter_map(move |(index, name, word)| {
            // SAFETY: the variable keeps its value alive, or borrows it from a caller that does.
            let value = unsafe { self.code.gil().object(word & !TAG) }?;
            Some(Variable { index, name, value, counted: word & BORROWED == 0 })
        })
    }

    /// Each variable's name and the address that it holds.
    pub fn addresses(self) -> impl Iterator<Item = (&'a str, usize)> {
        self.slots().map(|(_, name, word)| (name, word & !TAG))
    }

    fn slots(self) -> impl Iterator<Item = (usize, &'a str, usize)> {
        let start = self.python.layout.frame_variables;
        // SAFETY: the frame has a word for each name.
        let read = move |index: usize| unsafe { field::<usize>(self.frame, start + index * 8) };
        let slots = self.names().into_iter().enumerate().map(move |(index, name)| (index, name, read(index)));
        slots.filter(|(_, _, word)| word & TAG != TAG)
    }
}
