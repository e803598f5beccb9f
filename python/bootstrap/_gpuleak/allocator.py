"""Asks PyTorch's CUDA allocator about itself. Nothing here changes it or makes a CUDA context."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

BLOCK_STATES = {"active_allocated": "live", "inactive": "free"}


def backend(torch: ModuleType) -> str:
    name = str(torch.cuda.get_allocator_backend())
    caching = getattr(torch._C, "_cuda_cudaCachingAllocator_is_enabled", None)
    uncached = (
        not caching() if caching and name == "native" else "PYTORCH_NO_CUDA_MEMORY_CACHING" in os.environ
    )
    return "uncached" if name == "native" and uncached else name


def settings() -> str:
    return os.environ.get("PYTORCH_CUDA_ALLOC_CONF") or os.environ.get("PYTORCH_ALLOC_CONF", "")


def counters(torch: ModuleType, device: int) -> tuple[int, int]:
    """Live and reserved bytes, read in one go under the allocator's lock."""
    stats = torch._C._cuda_memoryStats(device)
    return stats["allocated_bytes"]["all"]["current"], stats["reserved_bytes"]["all"]["current"]


@contextmanager
def collector_paused() -> Iterator[None]:
    """A snapshot has an object for each block, enough to set off a collection of the job's whole heap."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def segments(torch: ModuleType) -> list[dict[str, Any]]:
    try:
        found = torch.cuda.memory_snapshot(include_traces=False)
    except TypeError:
        found = torch.cuda.memory_snapshot()
    return [
        {
            "device": segment["device"],
            "address": segment["address"],
            "stream": segment["stream"],
            "pool": segment.get("segment_pool_id", (0, 0)),
            "small": segment["segment_type"] == "small",
            "expandable": segment.get("is_expandable", False),
            "blocks": [
                (block["size"], BLOCK_STATES.get(block["state"], "deferred")) for block in segment["blocks"]
            ],
        }
        for segment in found
    ]
