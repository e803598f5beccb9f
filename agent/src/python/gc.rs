//! Keeps a scan from moving the moment of the job's next garbage collection, which frees GPU memory.
//!
//! That moment follows from the count of young objects. An object that comes from one of CPython's free lists is
//! not counted, so those lists have to keep their lengths too.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::OnceLock;

use super::heap::Heap;
use crate::loader::Library;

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
}

impl Api {
    fn find() -> Option<Self> {
        let python = Library::GLOBAL;
        // SAFETY: `Api` has CPython's signatures.
        unsafe {
            Some(Self {
                enable: python.function(c"PyGC_Enable")?,
                disable: python.function(c"PyGC_Disable")?,
                new_list: python.function(c"PyList_New")?,
                new_tuple: python.function(c"PyTuple_New")?,
                new_dict: python.function(c"PyDict_New")?,
                release: python.function(c"Py_DecRef")?,
                untrack: python.function(c"PyObject_GC_UnTrack")?,
                delete: python.function(c"PyObject_GC_Del")?,
            })
        }
    }
}

/// While it lives no collection runs, and afterwards the collector's state is what it was.
pub struct Paused<'a> {
    heap: Heap<'a>,
    api: &'static Api,
    was_enabled: bool,
    count: c_int,
    free_list_lengths: [usize; FREE_LISTS],
}

impl<'a> Paused<'a> {
    pub fn new(heap: Heap<'a>) -> Option<Self> {
        static API: OnceLock<Option<Api>> = OnceLock::new();
        let api = API.get_or_init(Api::find).as_ref()?;
        let was_enabled = (api.disable)() != 0;
        let count = heap.young_count();
        let mut paused = Self { heap, api, was_enabled, count, free_list_lengths: [0; FREE_LISTS] };
        paused.free_list_lengths = std::array::from_fn(|kind| paused.set_free_list(kind, None));
        Some(paused)
    }

    /// Empties a free list, and fills it to `length`, or as it was. It returns the length that it had.
    fn set_free_list(&self, kind: usize, length: Option<usize>) -> usize {
        let api = self.api;
        let make = || match kind {
            0 => (api.new_list)(0),
            1 => (api.new_dict)(),
            _ => (api.new_tuple)(kind as isize - 1),
        };
        let at_start = self.heap.young_count();
        let mut taken = Vec::new();
        while self.heap.young_count() == at_start && taken.len() <= LONGEST_FREE_LIST {
            taken.push(make());
        }
        let found = taken.len() - 1;
        let length = length.unwrap_or(found);
        taken.resize_with(length.max(taken.len()), make);
        for (index, object) in taken.into_iter().enumerate().filter(|(_, object)| *object != 0) {
            // SAFETY: it is new, empty and nobody else's, so it owns nothing that deleting it would leak.
            unsafe {
                if index < length {
                    (api.release)(object);
                } else {
                    (api.untrack)(object);
                    (api.delete)(object);
                }
            }
        }
        found
    }
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        for (kind, length) in self.free_list_lengths.into_iter().enumerate() {
            self.set_free_list(kind, Some(length));
        }
        self.heap.set_young_count(self.count);
        if self.was_enabled {
            (self.api.enable)();
        }
    }
}
