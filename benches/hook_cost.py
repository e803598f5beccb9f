"""A job that times one allocation and free, with and without PyTorch's recorder, on request.

Each order on its standard input is a mode or "flat out". It answers with nanoseconds.
"""

import sys
import time
from collections.abc import Callable

import torch

DEPTH = 40
DEVICE = torch.device("cuda", 0)
record = torch.cuda.memory._record_memory_history


def allocate(frames: int, count: int) -> float:
    if frames > 1:
        return allocate(frames - 1, count)
    empty = torch.empty
    began = time.perf_counter_ns()
    for _ in range(count):
        empty(1024, device=DEVICE)
    return (time.perf_counter_ns() - began) / count


MODES: dict[str, Callable[[], object]] = {
    "plain": lambda: None,
    "recorder": lambda: record(stacks="python", max_entries=100_000),
    "full recorder": lambda: record(max_entries=100_000),
}

torch.empty(1, device=DEVICE)
for line in sys.stdin:
    if line.strip() == "flat out":
        print(allocate(1, 2_000_000), flush=True)
        continue
    MODES[line.strip()]()
    # The module's own frame is the first of the stack.
    allocate(DEPTH - 1, 500)
    print(allocate(DEPTH - 1, 4000), flush=True)
    record(enabled=None)
