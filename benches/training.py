"""A launch-bound training job. It answers each order on its standard input with a number."""

import os
import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

model = nn.Sequential(*(layer for _ in range(12) for layer in (nn.Linear(64, 64), nn.ReLU()))).cuda()
optimizer, batch = torch.optim.AdamW(model.parameters()), torch.ones(32, 64, device="cuda")
seconds_a_step = 0.0


def steps(count: str) -> float:
    """Seconds."""
    began = time.perf_counter()
    for _ in range(int(count)):
        model(batch).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    return time.perf_counter() - began


def tiny_steps(count: str) -> float:
    weight = nn.Parameter(torch.ones(8, device="cuda"))
    descent = torch.optim.SGD([weight])
    for _ in range(int(count)):
        weight.sum().backward()
        descent.step()
        descent.zero_grad()
    return 0


def events_so_far() -> int:
    counters = torch.cuda.memory_stats()
    return int(counters["allocation.all.allocated"] + counters["allocation.all.freed"])


def pace(events_a_second: str) -> float:
    """Sets the rate of `keep_pace`."""
    global seconds_a_step
    before = events_so_far()
    steps("1")
    seconds_a_step = (events_so_far() - before) / int(events_a_second)
    return 0


def keep_pace(seconds: str) -> float:
    """Trains for so long, and returns the number of allocations and frees."""
    before = events_so_far()
    began = time.monotonic()
    made = 0
    while (elapsed := time.monotonic() - began) < float(seconds):
        time.sleep(max(0, made * seconds_a_step - elapsed))
        steps("10")
        made += 10
    return events_so_far() - before


def record(is_on: str) -> float:
    torch.cuda.memory._record_memory_history(enabled="all" if is_on == "1" else None, stacks="python")
    return 0


def churn(events: str) -> float:
    """The resident bytes afterwards."""
    for _ in range(int(events) // 2):
        torch.empty(1024, device=batch.device)
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def dump(path: str) -> float:
    """How many allocations and frees the snapshot has."""
    snapshot = torch.cuda.memory._snapshot()
    Path(path).write_bytes(pickle.dumps(snapshot))
    return sum(entry["action"] in ("alloc", "free_requested") for entry in snapshot["device_traces"][0])


ORDERS: dict[str, Callable[[str], float]] = {
    order.__name__: order for order in (steps, tiny_steps, pace, keep_pace, record, churn, dump)
}
steps("20")
for line in sys.stdin:
    name, argument = line.split()
    print(ORDERS[name](argument), flush=True)
