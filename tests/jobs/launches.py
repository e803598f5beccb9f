"""Prints the nanoseconds that each of many tiny kernels took, round by round."""

import json
import time
from collections.abc import Callable

import torch

ROUNDS, LAUNCHES = 15, 4000
x = torch.zeros(32, device="cuda")


def time_round(launch: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    began = time.perf_counter_ns()
    for _ in range(LAUNCHES):
        launch()
    torch.cuda.synchronize()
    return (time.perf_counter_ns() - began) / LAUNCHES


WORK = {"launch": lambda: x.add_(1), "launch and allocation": lambda: x.add(1)}
# The first round loads the kernel.
print(json.dumps({name: [time_round(work) for _ in range(ROUNDS + 1)][1:] for name, work in WORK.items()}))
