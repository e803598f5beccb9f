"""Trains with cuDNN and cuBLAS, and prints PyTorch's counters at each step and NVML's figure at the end."""

import ctypes
import json
import os
import struct

import collected
import torch
from torch import nn

MOST_PROCESSES = 256
PROCESS_INFO = struct.Struct("IQII")
NOT_AVAILABLE = 2**64 - 1


def used_by_this_process() -> int | None:
    """In a container, NVML may not know the process by its id."""
    nvml, card = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
    uuids = (f"{kind}-{torch.cuda.get_device_properties(0).uuid}".encode() for kind in ("GPU", "MIG"))
    if nvml.nvmlInit_v2() or all(nvml.nvmlDeviceGetHandleByUUID(uuid, ctypes.byref(card)) for uuid in uuids):
        return None
    for name in ("nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetMPSComputeRunningProcesses_v3"):
        count = ctypes.c_uint(MOST_PROCESSES)
        rows = ctypes.create_string_buffer(MOST_PROCESSES * PROCESS_INFO.size)
        if nvml[name](card, ctypes.byref(count), rows) == 0:
            for pid, size, *_ in list(PROCESS_INFO.iter_unpack(rows))[: count.value]:
                if pid == os.getpid() and size not in (0, NOT_AVAILABLE):
                    return size
    return None


model = nn.Sequential(nn.Conv2d(16, 32, 3, padding=1), nn.Flatten(), nn.Linear(32 * 32 * 32, 64)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
steps = []
for step in range(6):
    model(torch.ones(64 * (step + 1), 16, 32, 32, device="cuda")).sum().backward()
    if step == 3:
        torch.cuda.empty_cache()
    optimizer.step()
    steps.append([torch.cuda.memory_allocated(), torch.cuda.memory_reserved()])

# A report shows NVML's highest reading, so the job ends at its highest and waits for one.
ballast = torch.empty(512 << 20, dtype=torch.uint8, device="cuda")
torch.cuda.synchronize()
free, total = torch.cuda.mem_get_info()
end = {"allocated": torch.cuda.memory_allocated(), "reserved": torch.cuda.memory_reserved()}
used, parts = used_by_this_process(), (end["allocated"], end["reserved"] - end["allocated"])
if used is not None:
    collected.wait_for_nvml(lambda memory: (memory["live_bytes"], memory["cached_bytes"]) == parts)
print(json.dumps({"steps": steps, **end, "nvml": used, "whole_device": total - free}))
