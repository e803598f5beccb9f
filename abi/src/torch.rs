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
