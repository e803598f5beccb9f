"""The driver through ctypes, with a context on the first device."""

import ctypes

cuda = ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
context = ctypes.c_void_p()
assert (
    cuda.cuInit(0)
    == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    == cuda.cuCtxSetCurrent(context)
    == 0
)


def allocate(size, call="cuMemAlloc_v2", *flags):
    address = ctypes.c_void_p()
    return address if getattr(cuda, call)(ctypes.byref(address), ctypes.c_size_t(size), *flags) == 0 else None
