//! Wraps the allocator's entry points for the requested size, and the making of tensors for their shapes.
//!
//! Each wrapper of a function that allocates ends in a tail call, so it is in no C++ stack trace and no exception passes through it.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Range;
use std::sync::OnceLock;

use gpuleak_abi::torch::{
    ALLOCATE_SLOT, ALLOCATOR, ALLOCATOR_BASES, CONTIGUOUS_BYTES, CURRENT_STREAM, EMPTY, EMPTY_STRIDED,
    OLDEST_BASE_SLOTS, RESIZE_STORAGE, STREAM_HANDLE, UNKNOWN_DTYPE,
};
use gpuleak_format::Device;
use gpuleak_format::wire::MOST_DIMENSIONS;

use super::rtti::{self, VTABLE_HEADER_WORDS, WORD, word_at};
use super::state::{self, State};
use crate::got::Image;
use crate::loader::{Library, size_of_symbol};

/// A result of class type is written to a place that is passed first.
type Allocate = unsafe extern "C-unwind" fn(usize, usize, u64) -> usize;
/// Without a stream, the last argument is whatever was in that register, and is passed on unread.
type RawAlloc = unsafe extern "C-unwind" fn(usize, u64, u64) -> usize;
type Empty = unsafe extern "C-unwind" fn(usize, *const u64, usize, usize, u64, usize, usize) -> usize;
type EmptyStrided =
    unsafe extern "C-unwind" fn(usize, *const u64, usize, usize, usize, usize, u64, usize) -> usize;
type ContiguousBytes = unsafe extern "C-unwind" fn(*const u64, usize, u64, u64) -> u64;
type CurrentStream = extern "C-unwind" fn(i8) -> Stream;

#[repr(C)]
struct Stream {
    device: u64,
    /// 0 for the default stream.
    id: i64,
}

struct Allocator {
    object: usize,
    allocate: Allocate,
    raw_alloc: RawAlloc,
    raw_alloc_with_stream: RawAlloc,
    current_stream: CurrentStream,
    stream_handle: extern "C-unwind" fn(&Stream) -> u64,
    /// PyTorch's CUDA operators, and the one function among them that allocates for a tensor.
    operators: Range<usize>,
    resize: Range<usize>,
}

static REAL: OnceLock<Allocator> = OnceLock::new();
static REAL_CONTIGUOUS_BYTES: OnceLock<ContiguousBytes> = OnceLock::new();
static REAL_EMPTY: OnceLock<Empty> = OnceLock::new();
static REAL_EMPTY_STRIDED: OnceLock<EmptyStrided> = OnceLock::new();

pub fn watch() -> Option<()> {
    // SAFETY: PyTorch is never unloaded.
    let (image, operators) = unsafe { (Image::find("libc10_cuda.")?, Image::find("libtorch_cuda.")?) };
    let library = Library::loaded(operators.path)?;
    let resize = library.address(RESIZE_STORAGE)?;
    let base_size = ALLOCATOR_BASES.iter().find_map(|name| size_of_symbol(library.address(name)?));
    let raw_slot = base_size.map_or(OLDEST_BASE_SLOTS, |size| size / WORD - VTABLE_HEADER_WORDS);
    // SAFETY: the symbol is a pointer to the allocator, whose class is checked. `gpuleak_abi::torch` says which
    // slots and symbols have these signatures, and each replacement has its original's.
    unsafe {
        let object = Some(word_at(library.address(ALLOCATOR)?)).filter(|&object| object != 0)?;
        let vtable = word_at(object);
        if !rtti::class_name(vtable).to_bytes().ends_with(b"NativeCachingAllocatorE") {
            return None;
        }
        let slot = |index: usize| vtable + index * WORD;
        let allocator = Allocator {
            object,
            allocate: std::mem::transmute::<usize, Allocate>(word_at(slot(ALLOCATE_SLOT))),
            raw_alloc: std::mem::transmute::<usize, RawAlloc>(word_at(slot(raw_slot))),
            raw_alloc_with_stream: std::mem::transmute::<usize, RawAlloc>(word_at(slot(raw_slot + 1))),
            current_stream: library.function(CURRENT_STREAM)?,
            stream_handle: library.function(STREAM_HANDLE)?,
            operators: operators.addresses(),
            resize: resize..resize + size_of_symbol(resize)?,
        };
        REAL.set(allocator).ok()?;
        image.redirect(CURRENT_STREAM, watched_current_stream as CurrentStream as usize);
        image.replace_virtual(slot(ALLOCATE_SLOT), allocate as Allocate as usize);
        image.replace_virtual(slot(raw_slot), raw_alloc as RawAlloc as usize);
        image.replace_virtual(slot(raw_slot + 1), raw_alloc_with_stream as RawAlloc as usize);

        let (name, real) = EMPTY.iter().find_map(|name| Some((name, library.function(name)?)))?;
        REAL_EMPTY.set(real).ok()?;
        operators.redirect(name, empty as Empty as usize);
        REAL_EMPTY_STRIDED.set(library.function(EMPTY_STRIDED)?).ok()?;
        operators.redirect(EMPTY_STRIDED, empty_strided as EmptyStrided as usize);
        REAL_CONTIGUOUS_BYTES.set(library.function(CONTIGUOUS_BYTES)?).ok()?;
        operators.redirect(CONTIGUOUS_BYTES, contiguous_bytes as ContiguousBytes as usize);
    }
    Some(())
}

#[inline(always)]
fn real() -> &'static Allocator {
    // SAFETY: it was set before any replacement was installed.
    unsafe { REAL.get().unwrap_unchecked() }
}

/// Only during a request, for which the allocator has just asked the same. It calls nothing of CUDA's.
pub fn current_stream(device: Device) -> u64 {
    let stream = (real().current_stream)(device as i8);
    if stream.id == 0 { 0 } else { (real().stream_handle)(&stream) }
}

/// The allocator asks this first, so the default stream needs no second question.
extern "C-unwind" fn watched_current_stream(device: i8) -> Stream {
    let stream = (real().current_stream)(device);
    let state = state::get();
    if state.awaits_stream.replace(false) && stream.id == 0 {
        state.stream.set(Some(0));
    }
    stream
}

#[inline(always)]
fn note_request(bytes: u64, stream: Option<u64>, caller: usize) {
    let state = state::get();
    state.requested_bytes.set(bytes);
    state.stream.set(stream);
    state.awaits_stream.set(stream.is_none());
    let is_resize = real().resize.contains(&caller);
    let has_new_shape = state.resized_bytes.replace(0) == bytes && is_resize;
    state.is_for_tensor.set(state.expects_tensor.replace(false) || has_new_shape);
    state.is_scratch.set(real().operators.contains(&caller) && !is_resize);
}

/// Passes its return address on as a fourth argument.
#[unsafe(naked)]
unsafe extern "C-unwind" fn allocate(_result: usize, _allocator: usize, _bytes: u64) -> usize {
    std::arch::naked_asm!("mov rcx, [rsp]", "jmp {}", sym allocate_for)
}

unsafe extern "C-unwind" fn allocate_for(
    result: usize,
    allocator: usize,
    bytes: u64,
    caller: usize,
) -> usize {
    note_request(bytes, None, caller);
    // SAFETY: this is the call that PyTorch meant to make.
    unsafe { (real().allocate)(result, allocator, bytes) }
}

/// As [`allocate`].
#[unsafe(naked)]
unsafe extern "C-unwind" fn raw_alloc(_allocator: usize, _bytes: u64, _unused: u64) -> usize {
    std::arch::naked_asm!("mov rcx, [rsp]", "jmp {}", sym raw_alloc_for)
}

unsafe extern "C-unwind" fn raw_alloc_for(allocator: usize, bytes: u64, unused: u64, caller: usize) -> usize {
    note_request(bytes, None, caller);
    // SAFETY: this is the call that PyTorch meant to make.
    unsafe { (real().raw_alloc)(allocator, bytes, unused) }
}

unsafe extern "C-unwind" fn raw_alloc_with_stream(allocator: usize, bytes: u64, stream: u64) -> usize {
    note_request(bytes, Some(stream), 0);
    // SAFETY: this is the call that the job meant to make.
    unsafe { (real().raw_alloc_with_stream)(allocator, bytes, stream) }
}

/// Returns whether the shape could be kept.
///
/// # Safety
/// `sizes` points to `dimensions` numbers.
#[inline(always)]
unsafe fn note_shape(state: &State, sizes: *const u64, dimensions: usize, dtype: u8) -> bool {
    let mut is_known = dimensions <= MOST_DIMENSIONS;
    for (index, slot) in state.sizes.iter().enumerate().take(dimensions) {
        // SAFETY: the caller promises it.
        let size = unsafe { sizes.add(index).read() };
        slot.set(size);
        // PyTorch will raise an error, and make no request.
        is_known &= size as i64 >= 0;
    }
    state.dimensions.set(dimensions);
    state.dtype.set(dtype);
    is_known
}

/// # Safety
/// As for [`note_shape`].
#[inline(always)]
unsafe fn note_tensor(sizes: *const u64, dimensions: usize, allocator: usize, dtype: usize) {
    let state = state::get();
    // SAFETY: the caller promises it.
    let is_known = unsafe { note_shape(state, sizes, dimensions, dtype as u8) };
    state.expects_tensor.set(is_known && allocator == real().object);
    state.resized_bytes.set(0);
}

unsafe extern "C-unwind" fn contiguous_bytes(
    sizes: *const u64,
    dimensions: usize,
    element: u64,
    offset: u64,
) -> u64 {
    // SAFETY: as in `empty`.
    unsafe {
        let state = state::get();
        let is_known = note_shape(state, sizes, dimensions, UNKNOWN_DTYPE);
        let elements = state.sizes.iter().take(dimensions).map(Cell::get);
        state.resized_bytes.set(if is_known { elements.fold(element, u64::saturating_mul) } else { 0 });
        REAL_CONTIGUOUS_BYTES.get().unwrap_unchecked()(sizes, dimensions, element, offset)
    }
}

unsafe extern "C-unwind" fn empty(
    result: usize,
    sizes: *const u64,
    dimensions: usize,
    allocator: usize,
    keys: u64,
    dtype: usize,
    memory_format: usize,
) -> usize {
    // SAFETY: those two are an `ArrayRef`. The original was stored first, and gets the arguments meant for it.
    unsafe {
        note_tensor(sizes, dimensions, allocator, dtype);
        REAL_EMPTY.get().unwrap_unchecked()(result, sizes, dimensions, allocator, keys, dtype, memory_format)
    }
}

unsafe extern "C-unwind" fn empty_strided(
    result: usize,
    sizes: *const u64,
    dimensions: usize,
    strides: usize,
    stride_count: usize,
    allocator: usize,
    keys: u64,
    dtype: usize,
) -> usize {
    // SAFETY: as in `empty`.
    unsafe {
        note_tensor(sizes, dimensions, allocator, dtype);
        let real = REAL_EMPTY_STRIDED.get().unwrap_unchecked();
        real(result, sizes, dimensions, strides, stride_count, allocator, keys, dtype)
    }
}
