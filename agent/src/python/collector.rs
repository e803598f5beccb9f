//! Keeps a scan from moving the moment of the job's next garbage collection, which frees GPU memory.
#![allow(unsafe_code)]

use std::ffi::c_int;

use super::builtin::Function;
use super::frames::field;
use super::object::{Gil, Object};
use crate::symbols::Library;

/// An object's link to the next in its generation lies this far before it.
const LINKS_BYTES: usize = 16;
/// A generation is its list's head, its threshold and its count.
const THRESHOLD: usize = 16;
const COUNT: usize = 20;

/// While it lives no collection runs, and afterwards the count of young objects is what it was.
pub struct Paused<'a> {
    _gil: Gil<'a>,
    enable: Option<extern "C" fn() -> c_int>,
    count: Option<(usize, c_int)>,
}

impl<'a> Paused<'a> {
    /// `gc` is the namespace of that module.
    pub fn new(gc: Object<'a>) -> Option<Self> {
        type Switch = extern "C" fn() -> c_int;
        // SAFETY: these are their signatures.
        let (enable, disable) = unsafe {
            let python = Library::GLOBAL;
            (python.function::<Switch>(c"PyGC_Enable")?, python.function::<Switch>(c"PyGC_Disable")?)
        };
        let enable = (disable() != 0).then_some(enable);
        Some(Self { _gil: gc.gil(), enable, count: young_count(gc) })
    }
}

/// Where the count is, and its value.
fn young_count(gc: Object) -> Option<(usize, c_int)> {
    // SAFETY: the signature is CPython's. A new list is the last of the youngest generation, so its link
    // leads to that generation's head, which the threshold then confirms.
    let (generation, count, threshold) = unsafe {
        let new_list = Library::GLOBAL.function::<extern "C" fn(isize) -> usize>(c"PyList_New")?;
        let release = Library::GLOBAL.function::<extern "C" fn(usize)>(c"Py_DecRef")?;
        let list = Some(new_list(0)).filter(|&list| list != 0)?;
        let generation = field::<usize>(list - LINKS_BYTES, 0) & !3;
        release(list);
        (generation != 0)
            .then(|| (generation, field(generation, COUNT), field::<c_int>(generation, THRESHOLD)))?
    };
    let thresholds = Function::from(gc.entry(c"get_threshold")?)?.call([])?;
    (thresholds.get().items().next()?.number()? == threshold as u64).then_some((generation + COUNT, count))
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        if let Some((address, count)) = self.count {
            // SAFETY: `young_count` found the field, which lives as long as the interpreter.
            unsafe { (address as *mut c_int).write(count) };
        }
        if let Some(enable) = self.enable {
            enable();
        }
    }
}
