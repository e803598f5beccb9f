"""Prints how many MiB of the pages that it shares with a forked child are copied while it trains."""

import gc
import os
import signal

import torch


def shared_mib():
    with open("/proc/self/smaps_rollup") as sums:
        return next(int(line.split()[1]) for line in sums if line.startswith("Shared_Dirty")) >> 10


gc.disable()
rows = [[number, number] for number in range(2_000_000)]
model = torch.nn.Linear(1024, 1024).cuda()
if (child := os.fork()) == 0:
    signal.pause()
before = shared_mib()
for _ in range(40):
    cycle = [model(torch.ones(1024, 1024, device="cuda"))]
    cycle.append(cycle)
print(before - shared_mib())
os.kill(child, signal.SIGKILL)
