"""Looks up and calls the driver's functions in its arguments, then calls one for each line of input."""

import ctypes
import json
import os
import re
import sys

# As root, the driver would make /dev/nvidiactl.
assert os.geteuid() != 0
cuda = ctypes.CDLL("libcuda.so.1")
STREAM_FLAGS = (1, 2)
NAMES = [name for name in sys.argv[1:] if hasattr(cuda, name)]
ADDRESSES = {name: ctypes.cast(cuda[name], ctypes.c_void_p).value for name in NAMES}
driver_version = ctypes.c_int()
assert cuda.cuDriverGetVersion(ctypes.byref(driver_version)) == 0


def look_up(name, version):
    """The addresses that cuGetProcAddress gives a program of this version of CUDA."""
    plain_name, found = re.sub(r"(_v\d)?(_ptsz)?$", "", name).encode(), set()
    for flags in STREAM_FLAGS:
        address = ctypes.c_void_p()
        cuda.cuGetProcAddress(plain_name, ctypes.byref(address), version, ctypes.c_uint64(flags))
        found.add(address.value)
    return found


def is_ever_given(name):
    versions = range(2000, driver_version.value + 1, 10)
    return any(ADDRESSES[name] in look_up(name, version) for version in versions)


def call(name):
    """The function's result, given zeroed memory for every argument."""
    return cuda[name](*[ctypes.create_string_buffer(4096)] * 6)


facts = {
    "cuInit": cuda.cuInit(0),
    "exported": NAMES,
    "never_given": [name for name in NAMES if not is_ever_given(name)],
    "given_elsewhere": [name for name in NAMES if look_up(name, driver_version) - set(ADDRESSES.values())],
    "results": {name: call(name) for name in NAMES},
}
print(json.dumps(facts), flush=True)
for line in sys.stdin:
    print(call(line.strip()), flush=True)
