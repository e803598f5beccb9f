"""Usage: profiled.py [--early]

Profiles twice, and prints how many GPU events each profile recorded. With --early, the first profile begins
before the job has used the GPU.
"""

import json
import sys

import torch
from torch.profiler import DeviceType, ProfilerActivity, profile

kept = [] if "--early" in sys.argv else [torch.ones(1 << 18, device="cuda")]
counts = []
for _ in range(2):
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        kept.append(torch.ones(1 << 18, device="cuda"))
        for _ in range(50):
            kept[-1].add_(1)
        torch.cuda.synchronize()
    counts.append(sum(event.device_type == DeviceType.CUDA for event in profiler.events()))
kept.append(torch.ones(1 << 24, device="cuda"))
print(json.dumps({"gpu_events": counts, "allocated": torch.cuda.memory_allocated()}))
