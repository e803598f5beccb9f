"""Usage: ask_nvml.py LIBRARY COMMAND...

Starts COMMAND, which prints a line when it holds its memory. Then prints, as JSON, what NVML tells a process
outside gpusim/run about it, before and after it is killed.
"""

import ctypes
import json
import struct
import subprocess
import sys

nvml = ctypes.CDLL(sys.argv[1])


def describe(index: int, pid: int) -> dict[str, object]:
    device, uuid = ctypes.c_void_p(), ctypes.create_string_buffer(96)
    wanted = f"GPU-67707573-696d-0000-0000-{index + 1:012x}".encode()
    assert nvml.nvmlDeviceGetHandleByUUID(wanted, ctypes.byref(device)) == 0
    assert nvml.nvmlDeviceGetUUID(device, uuid, len(uuid)) == 0 and uuid.value == wanted
    used = []
    for suffix, layout in [("", "IQ"), ("_v2", "IQII"), ("_v3", "IQII")]:
        count, items = ctypes.c_uint(256), ctypes.create_string_buffer(256 * struct.calcsize(layout))
        assert nvml[f"nvmlDeviceGetComputeRunningProcesses{suffix}"](device, ctypes.byref(count), items) == 0
        used += [item[1] for item in list(struct.iter_unpack(layout, items))[: count.value] if item[0] == pid]
    memory = (ctypes.c_uint64 * 5)(40 | 2 << 24)
    assert nvml.nvmlDeviceGetMemoryInfo_v2(device, memory) == 0
    return {"used": used, "total": memory[1]}


with subprocess.Popen(sys.argv[2:], stdout=subprocess.PIPE, stdin=subprocess.PIPE) as job:
    assert job.stdout and job.stdout.readline()
    before = [describe(index, job.pid) for index in range(2)]
    job.kill()
print(json.dumps({"alive": before, "killed": describe(1, job.pid)["used"]}))
