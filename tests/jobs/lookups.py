"""Prints which exported function cuGetProcAddress gives for each memory call, and allocates through one."""

import ctypes
import json

from driver import cuda

CALLS = """
    cuMemAlloc cuMemAllocPitch cuMemAllocManaged cuMemFree cuMemAllocAsync cuMemAllocFromPoolAsync
    cuMemFreeAsync cuMemCreate cuMemRelease cuMemMap cuMemUnmap cuMemHostAlloc cuMemAllocHost cuMemFreeHost
    cuMemHostRegister cuMemHostUnregister cuIpcOpenMemHandle cuIpcCloseMemHandle cuArrayCreate cuArray3DCreate
    cuArrayDestroy cuMipmappedArrayCreate cuMipmappedArrayDestroy cuStreamBeginCapture cuStreamEndCapture
    cuCtxDestroy cuDevicePrimaryCtxReset
"""
STREAM_FLAGS = {"legacy stream": 1, "per-thread stream": 2}

version = ctypes.c_int()
assert cuda.cuDriverGetVersion(ctypes.byref(version)) == 0


def look_up(call: str, flags: int) -> int | None:
    address = ctypes.c_void_p()
    assert cuda.cuGetProcAddress(call.encode(), ctypes.byref(address), version, ctypes.c_uint64(flags)) == 0
    return address.value


def exported_at(call: str, address: int | None) -> str | None:
    names = (call + form + stream for form in ("_v3", "_v2", "") for stream in ("", "_ptsz", "_ptds"))
    exported = (name for name in names if hasattr(cuda, name))
    return next(
        (name for name in exported if ctypes.cast(cuda[name], ctypes.c_void_p).value == address), None
    )


found = {
    call: [exported_at(call, look_up(call, flags)) for flags in STREAM_FLAGS.values()]
    for call in CALLS.split()
}
print(json.dumps(found))

Allocate = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)
assert Allocate(look_up("cuMemAlloc", 0))(ctypes.byref(ctypes.c_void_p()), 6 << 20) == 0
