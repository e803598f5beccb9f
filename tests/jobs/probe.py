"""Drives the hook through tests/native, whose build folder is the job's first argument."""

import ctypes
import sys

library = ctypes.CDLL(f"{sys.argv[1]}/libc10_cuda.so")
library.change.restype = ctypes.c_void_p
library.change.argtypes = [ctypes.c_void_p, ctypes.c_int64, ctypes.c_int]
library.churn.argtypes = [ctypes.c_long]
assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0


def reports_received():
    return ctypes.c_long.in_dll(library, "reports_received").value


def is_probed():
    """Whether the allocator's report starts with a breakpoint."""
    report = library._ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE
    return ctypes.string_at(ctypes.cast(report, ctypes.c_void_p).value, 1) == b"\xcc"
