//! Attributes and functions that are written in C, so that using them runs no bytecode.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};

use gpuleak_abi::cpython::layout::{DESCRIPTOR_MEMBER, MEMBER_FLAGS};

use super::frames::field;
use super::object::{Object, Owned};

const AUDITED: c_int = 2;

#[derive(Clone, Copy)]
pub struct Getter<'a>(Object<'a>);

#[derive(Clone, Copy)]
pub struct Function<'a>(Object<'a>);

fn look_up<'a>(class: Object<'a>, name: &CStr) -> Option<Object<'a>> {
    class.lineage().find_map(|base| base.class_dict()?.entry(name))
}

fn has_builtin_type(object: Object, names: &[&str]) -> bool {
    !object.has_heap_class() && names.contains(&object.class_name().as_str())
}

impl<'a> Getter<'a> {
    /// A slot, which is only memory, unless reading it runs audit hooks.
    pub fn slot(descriptor: Object<'a>) -> Option<Self> {
        // SAFETY: a member descriptor points to its definition.
        let flags =
            || unsafe { field::<c_int>(field(descriptor.address(), DESCRIPTOR_MEMBER), MEMBER_FLAGS) };
        (has_builtin_type(descriptor, &["member_descriptor"]) && flags() & AUDITED == 0)
            .then_some(Self(descriptor))
    }

    pub fn from(descriptor: Object<'a>) -> Option<Self> {
        has_builtin_type(descriptor, &["member_descriptor", "getset_descriptor"]).then_some(Self(descriptor))
    }

    pub fn of(class: Object<'a>, name: &CStr) -> Option<Self> {
        Self::from(look_up(class, name)?)
    }

    /// A read-only property of a class that pybind11 made.
    pub fn of_pybind(class: Object<'a>, name: &CStr) -> Option<Self> {
        class.class_name().starts_with("pybind11").then(|| look_up(class, name).map(Self))?
    }

    pub fn read(self, owner: Object<'a>) -> Option<Owned<'a>> {
        // SAFETY: each constructor takes only a descriptor that is written in C.
        unsafe { self.0.read_from(owner) }
    }

    /// The value of a field that `owner` keeps.
    pub fn peek(self, owner: Object<'a>) -> Option<Object<'a>> {
        let value = self.read(owner)?;
        // SAFETY: with another reference than this one, it lives on.
        (value.get().reference_count() > 1).then(|| unsafe { value.outliving() })
    }
}

impl<'a> Function<'a> {
    pub fn from(function: Object<'a>) -> Option<Self> {
        // pybind11 wraps the methods of its classes in `instancemethod`.
        let is_native = ["builtin_function_or_method", "method_descriptor", "instancemethod"];
        (has_builtin_type(function, &is_native) || function.class_name().starts_with("pybind11"))
            .then_some(Self(function))
    }

    pub fn method(class: Object<'a>, name: &CStr) -> Option<Self> {
        Self::from(look_up(class, name)?)
    }

    pub fn call<const N: usize>(self, arguments: [Object<'a>; N]) -> Option<Owned<'a>> {
        // SAFETY: the constructors take only functions that are written in C.
        unsafe { self.0.call(arguments) }
    }
}

impl<'a> Object<'a> {
    /// An attribute that its type defines in C.
    pub fn builtin(self, name: &CStr) -> Option<Owned<'a>> {
        Getter::of(self.class(), name)?.read(self)
    }

    /// A field that its type defines in C, or an entry of its `__dict__`.
    pub fn peek(self, name: &CStr) -> Option<Self> {
        match Getter::of(self.class(), name) {
            Some(getter) => getter.peek(self),
            None => self.namespace()?.entry(name),
        }
    }
}

impl<'a> Owned<'a> {
    /// For a tuple or a list.
    pub fn items(&self) -> impl Iterator<Item = Owned<'a>> {
        // SAFETY: the iterator borrows `self`, and takes a reference of its own to each item.
        unsafe { self.outliving() }.items().map(Object::keep)
    }

    /// Reads it with the getter that `find` takes from its type.
    pub fn read_with(&self, find: impl FnOnce(Object<'a>) -> Option<Getter<'a>>) -> Option<Owned<'a>> {
        // SAFETY: it is used only during this call.
        let object = unsafe { self.outliving() };
        find(object.class())?.read(object)
    }
}
