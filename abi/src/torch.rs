//! PyTorch's functions, by their mangled names.

use std::ffi::CStr;

/// In `libc10.so`. `libc10_cuda.so` calls them under the allocator's lock.
pub const REPORT_BLOCK: &CStr = c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
pub const REPORT_OUT_OF_MEMORY: &CStr = c"_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE";

/// In `libtorch_cpu.so`, without their parameters, which change between versions.
pub const BACKWARD_BEGINS: &str = "_ZN5torch8autograd6Engine23execute_with_graph_taskE";
/// The caller of `backward()` calls it when the wait is over, also after an error.
pub const BACKWARD_ENDS: &str = "_ZN5torch8autograd5utils19DelayWarningHandler15replay_warningsE";
/// Autograd's threads spend their lives in these.
pub const AUTOGRAD_THREADS: [&str; 2] =
    ["_ZN5torch8autograd6Engine11thread_initE", "_ZN5torch8autograd6Engine21reentrant_thread_initE"];

/// In `libc10_cuda.so`: the pointer to the allocator in use, and a thread's current stream.
pub const ALLOCATOR: &CStr = c"_ZN3c104cuda20CUDACachingAllocator9allocatorE";
pub const CURRENT_STREAM: &CStr = c"_ZN3c104cuda20getCurrentCUDAStreamEa";
pub const STREAM_HANDLE: &CStr = c"_ZNK3c104cuda10CUDAStream6streamEv";
/// After the destructor's two.
pub const ALLOCATE_SLOT: usize = 2;
/// The vtables of `CUDAAllocator`'s base, the newest first. Its own functions follow theirs, and start with
/// `raw_alloc` and `raw_alloc_with_stream`.
pub const ALLOCATOR_BASES: [&CStr; 2] = [c"_ZTVN3c1015DeviceAllocatorE", c"_ZTVN3c109AllocatorE"];
/// Releases that export neither have this many functions in the base.
pub const OLDEST_BASE_SLOTS: usize = 4;

/// `libtorch_cuda.so` makes every new tensor with one of these. The first two differ in their `optional`.
pub const EMPTY: [&CStr; 2] = [
    c"_ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeESt8optionalINS1_12MemoryFormatEE",
    c"_ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeENS1_8optionalINS1_12MemoryFormatEEE",
];
pub const EMPTY_STRIDED: &CStr =
    c"_ZN2at6detail21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeE";
/// `resize_` asks it for the bytes of the new shape, just before it allocates them.
pub const CONTIGUOUS_BYTES: &CStr = c"_ZN2at6detail30computeStorageNbytesContiguousEN3c108ArrayRefIlEEmm";
/// No `c10::ScalarType` has this number.
pub const UNKNOWN_DTYPE: u8 = u8::MAX;
/// It gives a tensor or a storage new memory.
pub const RESIZE_STORAGE: &CStr = c"_ZN2at6native17resize_bytes_cudaEPN3c1011StorageImplEm";

/// In `libtorch_cpu.so`, or called from it.
pub const AUTOCAST: &CStr = c"_ZN2at8autocast11cached_castEN3c1010ScalarTypeERKNS_6TensorENS1_10DeviceTypeE";
pub const IS_GRAD_ENABLED: &CStr = c"_ZN3c108GradMode10is_enabledEv";
pub const NEXT_NODE_NUMBER: &CStr = c"_ZN2at15sequence_number4peekEv";
pub const THREAD_NUMBER: &CStr = c"_ZN2at14RecordFunction15currentThreadIdEv";
pub const RUN_NODE: &CStr =
    c"_ZN5torch8autograd6Engine17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_4NodeERNS0_11InputBufferERKS2_INS0_10ReadyQueueEE";
pub const NODE_TYPE: &CStr = c"_ZTIN5torch8autograd4NodeE";
pub const ACCUMULATE: &CStr = c"_ZN5torch8autograd14AccumulateGrad5applyEOSt6vectorIN2at6TensorESaIS4_EE";
pub const ACCUMULATE_VTABLE: &CStr = c"_ZTVN5torch8autograd14AccumulateGradE";
pub const MUTABLE_GRAD: &CStr = c"_ZN3c1010TensorImpl12mutable_gradEv";
pub const UNDEFINED_TENSOR: &CStr = c"_ZN3c1019UndefinedTensorImpl10_singletonE";

/// Where a `TensorImpl` has its storage, and a `StorageImpl` its data: after the vtable and the two counts.
///
/// `first_count` is the word after the vtable. Newer releases pack the weak count, which is never 0 in a live object,
/// into its upper half. Older ones give each count a word. It is `None` for the undefined tensor, which counts nothing.
pub fn after_counts(first_count: usize) -> Option<usize> {
    match first_count {
        0 => None,
        packed if packed >> 32 != 0 => Some(16),
        _ => Some(24),
    }
}

/// From a node's `sequence_nr_` to its `thread_id_`.
pub const NODE_THREAD_DISTANCE: usize = 24;

/// The name of a `c10::ScalarType`, as `torch.dtype` has it. Later ones are only ever appended.
pub fn dtype_name(scalar_type: u8) -> &'static str {
    match scalar_type {
        0 => "uint8",
        1 => "int8",
        2 => "int16",
        3 => "int32",
        4 => "int64",
        5 => "float16",
        6 => "float32",
        7 => "float64",
        8 => "complex32",
        9 => "complex64",
        10 => "complex128",
        11 => "bool",
        15 => "bfloat16",
        23 => "float8_e5m2",
        24 => "float8_e4m3fn",
        25 => "float8_e5m2fnuz",
        26 => "float8_e4m3fnuz",
        27 => "uint16",
        28 => "uint32",
        29 => "uint64",
        44 => "float8_e8m0fnu",
        45 => "float4_e2m1fn_x2",
        _ => "",
    }
}
