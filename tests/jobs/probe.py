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
