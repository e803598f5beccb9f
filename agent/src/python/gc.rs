//! Keeps a scan from moving the moment of the job's next garbage collection, which frees GPU memory.
//!
//! That moment follows from the count of young objects. An object that comes from one of CPython's free lists is
//! not counted, so those lists have to keep their lengths too.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::OnceLock;

use super::builtin::Function;
use super::frames::field;
use super::object::{Gil, Object};
use crate::loader::Library;

/// An object's link to the next in its generation lies this far before it.
const LINKS_BYTES: usize = 16;
/// A generation is its list's head, its threshold and its count.
const THRESHOLD: usize = 16;
const COUNT: usize = 20;
/// Lists, dicts, and tuples of each length that a scan makes.
const FREE_LISTS: usize = 8;
const LONGEST_FREE_LIST: usize = 2048;

struct Api {
    enable: extern "C" fn() -> c_int,
    disable: extern "C" fn() -> c_int,
    new_list: extern "C" fn(isize) -> usize,
    new_tuple: extern "C" fn(isize) -> usize,
    new_dict: extern "C" fn() -> usize,
    release: unsafe extern "C" fn(usize),
    untrack: unsafe extern "C" fn(usize),
    delete: unsafe extern "C" fn(usize),
    /// The address of the count, if it was found.
    count: Option<usize>,
}

static API: OnceLock<Api> = OnceLock::new();

/// While it lives no collection runs, and afterwards the collector's state is what it was.
pub struct Paused<'a> {
    _gil: Gil<'a>,
    api: &'static Api,
    was_enabled: bool,
    /// The count, and the length of each free list.
    before: Option<(c_int, [usize; FREE_LISTS])>,
}

impl<'a> Paused<'a> {
    /// Once, whether or not there will be scans. `gc` is the namespace of that module.
    pub fn prepare(gc: Object) -> Option<()> {
        if API.get().is_some() {
            return Some(());
        }
        let python = Library::GLOBAL;
        // SAFETY: `Api` has CPython's signatures.
        let api = unsafe {
            Api {
                enable: python.function(c"PyGC_Enable")?,
                disable: python.function(c"PyGC_Disable")?,
                new_list: python.function(c"PyList_New")?,
                new_tuple: python.function(c"PyTuple_New")?,
                new_dict: python.function(c"PyDict_New")?,
                release: python.function(c"Py_DecRef")?,
                untrack: python.function(c"PyObject_GC_UnTrack")?,
                delete: python.function(c"PyObject_GC_Del")?,
                count: None,
            }
        };
        API.set(Api { count: api.find_count(gc), ..api }).ok()
    }

    pub fn new(gil: Gil<'a>) -> Option<Self> {
        let api = API.get()?;
        let was_enabled = (api.disable)() != 0;
        // SAFETY: `find_count` found the field, which lives as long as the interpreter.
        let count = api.count.map(|address| unsafe { field(address, 0) });
        let before = count.map(|count| (count, std::array::from_fn(|kind| api.set_free_list(kind, None))));
        Some(Self { _gil: gil, api, was_enabled, before })
    }
}

impl Api {
    fn find_count(&self, gc: Object) -> Option<usize> {
        let list = Some((self.new_list)(0)).filter(|&list| list != 0)?;
        // SAFETY: a new list is the last of the youngest generation, so its link leads to that generation's
        // head, which the threshold then confirms.
        let (generation, threshold) = unsafe {
            let generation = field::<usize>(list - LINKS_BYTES, 0) & !3;
            (self.release)(list);
            (generation != 0).then(|| (generation, field::<c_int>(generation, THRESHOLD)))?
        };
        let thresholds = Function::from(gc.entry(c"get_threshold")?)?.call([])?;
        (thresholds.get().items().next()?.number()? == threshold as u64).then_some(generation + COUNT)
    }

    /// Empties a free list, and fills it to `length`, or as it was. It returns the length that it had.
    fn set_free_list(&self, kind: usize, length: Option<usize>) -> usize {
        let Some(address) = self.count else { return 0 };
        // SAFETY: as in `Paused::new`.
        let count = || unsafe { (address as *const c_int).read_volatile() };
        let make = || match kind {
            0 => (self.new_list)(0),
            1 => (self.new_dict)(),
            _ => (self.new_tuple)(kind as isize - 1),
        };
        let (at_start, mut taken) = (count(), Vec::new());
        while count() == at_start && taken.len() <= LONGEST_FREE_LIST {
            taken.push(make());
        }
        let found = taken.len() - 1;
        let length = length.unwrap_or(found);
        taken.resize_with(length.max(taken.len()), make);
        for (index, object) in taken.into_iter().enumerate().filter(|(_, object)| *object != 0) {
            // SAFETY: it is new, empty and nobody else's, so it owns nothing that deleting it would leak.
            unsafe {
                if index < length {
                    (self.release)(object);
                } else {
                    (self.untrack)(object);
                    (self.delete)(object);
                }
            }
        }
        found
    }
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        if let Some((address, (count, lengths))) = self.api.count.zip(self.before) {
            lengths
                .into_iter()
                .enumerate()
                .for_each(|(kind, length)| _ = self.api.set_free_list(kind, Some(length)));
            // SAFETY: as in `new`.
            unsafe { (address as *mut c_int).write(count) };
        }
        if self.was_enabled {
            (self.api.enable)();
        }
    }
}
