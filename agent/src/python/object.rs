//! Python objects, read under the GIL with C functions that run no bytecode.
//!
//! As no bytecode runs, the GIL stays with this thread and no object dies. That is why a borrowed
//! [`Object`] is good for as long as the [`Gil`] that it came from.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::sync::OnceLock;

use gpuleak_abi::cpython::layout::{
    OBJECT_TYPE, TYPE_DESCRIPTOR_GET, TYPE_DICT, TYPE_FLAGS, TYPE_MRO, TYPE_NAME, TYPE_TRAVERSE,
};

use super::api::Api;
use super::frames::field;

const HEAP_TYPE: u64 = 1 << 9;
const HAS_GC: u64 = 1 << 14;
const IS_INT: u64 = 1 << 24;
const IS_LIST: u64 = 1 << 25;
const IS_TUPLE: u64 = 1 << 26;
const IS_BYTES: u64 = 1 << 27;
const IS_STR: u64 = 1 << 28;
const IS_DICT: u64 = 1 << 29;
const IS_TYPE: u64 = 1 << 31;

type Visit = unsafe extern "C" fn(usize, usize) -> c_int;

static API: OnceLock<Api> = OnceLock::new();

/// Proof that this thread holds the GIL, and runs no bytecode, during `'a`.
#[derive(Clone, Copy)]
pub struct Gil<'a>(&'static Api, PhantomData<&'a *const ()>);

#[derive(Clone, Copy)]
pub struct Object<'a> {
    gil: Gil<'a>,
    address: usize,
}

/// A reference of the agent's own.
pub struct Owned<'a>(Object<'a>);

impl<'a> Gil<'a> {
    /// There is none for an interpreter with an unknown layout, so none of its objects is ever touched.
    ///
    /// # Safety
    /// This thread holds the GIL, and runs no bytecode while it uses the result.
    pub unsafe fn assume() -> Option<Self> {
        if !super::is_readable() {
            return None;
        }
        if API.get().is_none() {
            let _ = API.set(Api::find()?);
        }
        API.get().map(|api| Self(api, PhantomData))
    }

    /// # Safety
    /// `address` is null, or that of an object which lives during `'a`.
    #[inline]
    pub unsafe fn object(self, address: usize) -> Option<Object<'a>> {
        (address != 0).then_some(Object { gil: self, address })
    }

    pub fn none(self) -> Object<'a> {
        Object { gil: self, address: self.0.none }
    }

    pub fn new_list(self) -> Option<Owned<'a>> {
        // SAFETY: it returns a new reference.
        unsafe { self.result((self.0.PyList_New)(0)) }
    }

    /// # Safety
    /// `address` is a new reference, or null with an exception set.
    pub unsafe fn result(self, address: usize) -> Option<Owned<'a>> {
        // SAFETY: the GIL is held, and the caller promises the rest.
        unsafe {
            if address == 0 {
                (self.0.PyErr_Clear)();
            }
            self.object(address).map(Owned)
        }
    }
}

impl PartialEq for Object<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.address == other.address
    }
}

impl<'a> Object<'a> {
    #[inline]
    pub fn address(self) -> usize {
        self.address
    }

    pub fn gil(self) -> Gil<'a> {
        self.gil
    }

    /// Later versions keep flags in the upper half of the word.
    pub fn reference_count(self) -> u32 {
        // SAFETY: every object starts with its count.
        unsafe { field(self.address, 0) }
    }

    #[inline]
    pub fn class(self) -> Self {
        // SAFETY: every object has a type, and keeps it alive.
        Self { address: unsafe { field(self.address, OBJECT_TYPE) }, ..self }
    }

    #[inline]
    fn class_has(self, flag: u64) -> bool {
        // SAFETY: it is a field of every type.
        unsafe { field::<u64>(self.class().address, TYPE_FLAGS) & flag != 0 }
    }

    pub fn is_none(self) -> bool {
        self.address == self.gil.0.none
    }

    pub fn is_true(self) -> bool {
        self.address == self.gil.0.truth
    }

    /// For a `bool`, an `int` or a `float`: whether it is not zero.
    pub fn is_nonzero(self) -> bool {
        let is_number =
            !self.has_heap_class() && matches!(self.class_name().as_str(), "bool" | "int" | "float");
        // SAFETY: those types answer in C, and cannot fail.
        is_number && unsafe { (self.gil.0.PyObject_IsTrue)(self.address) } == 1
    }

    pub fn is_dict(self) -> bool {
        self.class_has(IS_DICT)
    }

    pub fn is_list(self) -> bool {
        self.class_has(IS_LIST)
    }

    pub fn is_tuple(self) -> bool {
        self.class_has(IS_TUPLE)
    }

    pub fn is_class(self) -> bool {
        self.class_has(IS_TYPE)
    }

    /// Whether a `class` statement, or something like it, made this object's type.
    pub fn has_heap_class(self) -> bool {
        self.class_has(HEAP_TYPE)
    }

    #[inline]
    pub fn has_collected_class(self) -> bool {
        self.class_has(HAS_GC)
    }

    /// Whether the collector can ask it what it refers to.
    #[inline]
    pub fn is_container(self) -> bool {
        // SAFETY: it takes any object. Only for types does the answer differ from one to the next.
        self.class_has(HAS_GC)
            && (!self.is_class() || unsafe { (self.gil.0.PyObject_IS_GC)(self.address) != 0 })
    }

    /// The name of its type, without a module.
    pub fn class_name(self) -> String {
        self.class().name()
    }

    /// For a type.
    pub fn name(self) -> String {
        // SAFETY: every type has a name, which is a C string.
        let name = self.is_class().then(|| unsafe { CStr::from_ptr(field(self.address, TYPE_NAME)) });
        name.unwrap_or_default().to_string_lossy().rsplit('.').next().unwrap_or_default().into()
    }

    /// For a type: itself and its bases, in the order of lookup.
    pub fn lineage(self) -> impl Iterator<Item = Self> {
        // SAFETY: a type's field is null or a tuple that it keeps alive.
        let order = self.is_class().then(|| unsafe { self.gil.object(field(self.address, TYPE_MRO)) });
        order.flatten().into_iter().flat_map(Self::items)
    }

    /// For a type: its own namespace.
    pub fn class_dict(self) -> Option<Self> {
        // SAFETY: it is a type, and keeps its dict alive.
        self.is_class().then(|| unsafe {
            // The field comes first, as the function writes a reference count.
            let by_function = || self.gil.result(self.gil.0.type_dict?(self.address)).map(|dict| dict.0);
            self.gil.object(field(self.address, TYPE_DICT)).or_else(by_function)
        })?
    }

    /// Its `__dict__`, with no `__getattribute__` asked. An instance that had none yet gets one.
    pub fn namespace(self) -> Option<Self> {
        if self.is_class() {
            return self.class_dict();
        }
        if self.class().address == self.gil.0.module_type {
            // SAFETY: it is a module, and keeps its dict alive. This call writes no reference count.
            return unsafe { self.gil.object((self.gil.0.PyModule_GetDict)(self.address)) };
        }
        // SAFETY: it takes any object, and the object keeps the dict alive.
        let dict = unsafe { self.gil.result((self.gil.0.PyObject_GenericGetDict)(self.address, 0)) };
        dict.map(|dict| dict.0)
    }

    /// For a function: its code, defaults and keyword defaults. As attributes, they would run audit hooks.
    pub fn function_parts(self) -> Option<[Option<Self>; 3]> {
        let api = self.gil.0;
        let getters = [api.PyFunction_GetCode, api.PyFunction_GetDefaults, api.PyFunction_GetKwDefaults];
        // SAFETY: it is a function, which keeps all three alive.
        (!self.has_heap_class() && self.class_name() == "function")
            .then(|| getters.map(|get| unsafe { self.gil.object(get(self.address)) }))
    }

    /// For a dict.
    pub fn entry(self, key: &CStr) -> Option<Self> {
        // SAFETY: for anything but a dict that has the key, it returns null and sets no exception.
        unsafe { self.gil.object((self.gil.0.PyDict_GetItemString)(self.address, key.as_ptr())) }
    }

    /// For a dict: its keys and values.
    pub fn entries(self) -> impl Iterator<Item = (Self, Self)> {
        let mut place = 0;
        std::iter::from_fn(move || {
            let mut key = 0;
            let mut value = 0;
            // SAFETY: for anything but a dict it returns 0. The dict keeps both alive.
            unsafe {
                ((self.gil.0.PyDict_Next)(self.address, &mut place, &mut key, &mut value) != 0)
                    .then(|| self.gil.object(key).zip(self.gil.object(value)))?
            }
        })
    }

    /// For a tuple or a list.
    pub fn length(self) -> usize {
        let api = self.gil.0;
        // SAFETY: each gets the type that it takes.
        unsafe {
            match () {
                () if self.is_tuple() => (api.PyTuple_Size)(self.address) as usize,
                () if self.is_list() => (api.PyList_Size)(self.address) as usize,
                () => 0,
            }
        }
    }

    /// For a tuple or a list.
    pub fn items(self) -> impl Iterator<Item = Self> {
        self.numbered_items().map(|(_, item)| item)
    }

    pub fn numbered_items(self) -> impl DoubleEndedIterator<Item = (usize, Self)> {
        let item = if self.is_tuple() { self.gil.0.PyTuple_GetItem } else { self.gil.0.PyList_GetItem };
        // SAFETY: the type is right and the index in range. One that is being filled may hold null.
        let at = move |index: usize| unsafe { self.gil.object(item(self.address, index as isize)) };
        (0..self.length()).filter_map(move |index| Some((index, at(index)?)))
    }

    pub fn text(self) -> Option<&'a str> {
        let mut length = 0;
        // SAFETY: it is a `str`, which keeps the UTF-8 alive.
        self.class_has(IS_STR).then(|| unsafe {
            let start = (self.gil.0.PyUnicode_AsUTF8AndSize)(self.address, &mut length);
            if start.is_null() {
                (self.gil.0.PyErr_Clear)();
                return None;
            }
            str::from_utf8(std::slice::from_raw_parts(start, length as usize)).ok()
        })?
    }

    pub fn bytes(self) -> Option<&'a [u8]> {
        let api = self.gil.0;
        // SAFETY: it is a `bytes`, which never changes.
        self.class_has(IS_BYTES).then(|| unsafe {
            std::slice::from_raw_parts((api.PyBytes_AsString)(self.address), (api.PyBytes_Size)(self.address))
        })
    }

    /// For an `int` that is not negative.
    pub fn number(self) -> Option<u64> {
        // SAFETY: it is an `int`, so no `__index__` is called.
        self.class_has(IS_INT).then(|| unsafe {
            let value = (self.gil.0.PyLong_AsLongLong)(self.address);
            (self.gil.0.PyErr_Clear)();
            value.try_into().ok()
        })?
    }

    /// Visits what it refers to, until `visit` returns false. Returns whether it got to the end.
    #[inline]
    pub fn traverse<F: FnMut(Object<'a>) -> bool>(self, visit: F) -> bool {
        unsafe extern "C" fn pass_on<'a, F: FnMut(Object<'a>) -> bool>(child: usize, state: usize) -> c_int {
            // SAFETY: `state` is the pair below, and the container keeps `child` alive.
            let (visit, child) = unsafe {
                let (gil, visit) = &mut *(state as *mut (Gil<'a>, F));
                (visit, gil.object(child))
            };
            // A panic must not reach C.
            let go_on = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| child.is_none_or(visit)));
            c_int::from(!go_on.unwrap_or(false))
        }
        let mut state = (self.gil, visit);
        // SAFETY: this is the collector's own call, on an object that supports it.
        !self.is_container()
            || unsafe {
                type Traverse = unsafe extern "C" fn(usize, Visit, usize) -> c_int;
                field::<Option<Traverse>>(self.class().address, TYPE_TRAVERSE)
                    .is_none_or(|traverse| traverse(self.address, pass_on::<F>, &raw mut state as usize) == 0)
            }
    }

    /// Reads an attribute of `owner` through this descriptor.
    ///
    /// # Safety
    /// The descriptor runs no bytecode.
    pub unsafe fn read_from(self, owner: Self) -> Option<Owned<'a>> {
        type Get = unsafe extern "C" fn(usize, usize, usize) -> usize;
        // SAFETY: a descriptor checks the type of `owner` itself.
        unsafe {
            let get = field::<Option<Get>>(self.class().address, TYPE_DESCRIPTOR_GET)?;
            self.gil.result(get(self.address, owner.address, owner.class().address))
        }
    }

    /// # Safety
    /// The call runs no bytecode.
    pub unsafe fn call<const N: usize>(self, arguments: [Self; N]) -> Option<Owned<'a>> {
        let arguments = arguments.map(Self::address);
        // SAFETY: all of them are live objects.
        unsafe {
            self.gil.result((self.gil.0.PyObject_VectorcallDict)(self.address, arguments.as_ptr(), N, 0))
        }
    }

    pub fn keep(self) -> Owned<'a> {
        // SAFETY: it is a live object.
        unsafe { (self.gil.0.Py_IncRef)(self.address) };
        Owned(self)
    }
}

impl<'a> Owned<'a> {
    pub fn get(&self) -> Object<'_> {
        self.0
    }

    /// # Safety
    /// The object lives for as long as the result is used.
    pub unsafe fn outliving(&self) -> Object<'a> {
        self.0
    }
}

impl Drop for Owned<'_> {
    fn drop(&mut self) {
        // SAFETY: the reference is this value's own, and the GIL is held.
        unsafe { (self.0.gil.0.Py_DecRef)(self.0.address) }
    }
}

/// Keeps references until it is dropped.
pub struct Arena {
    api: &'static Api,
    addresses: RefCell<Vec<usize>>,
}

impl Arena {
    /// It must be dropped while `gil` is good.
    pub fn new(gil: Gil) -> Self {
        Self { api: gil.0, addresses: RefCell::default() }
    }

    pub fn keep<'a>(&'a self, owned: Owned<'a>) -> Object<'a> {
        let object = std::mem::ManuallyDrop::new(owned).0;
        self.addresses.borrow_mut().push(object.address);
        object
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        for &address in self.addresses.get_mut().iter().rev() {
            // SAFETY: the references are the arena's own, and the GIL is held.
            unsafe { (self.api.Py_DecRef)(address) };
        }
    }
}

/// A reference that is never given back.
pub struct Lasting(usize);

impl Lasting {
    pub fn new(object: Object) -> Self {
        Self(std::mem::ManuallyDrop::new(object.keep()).0.address)
    }

    pub fn get<'a>(&self, gil: Gil<'a>) -> Object<'a> {
        Object { gil, address: self.0 }
    }
}
