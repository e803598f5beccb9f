"""Says when allocations can go to a CUDA graph's or a `MemPool`'s own pool, and which segments those have."""

from __future__ import annotations

from types import ModuleType

from . import allocator
from .agent import Agent
from .budget import Budget


class PrivatePools:
    def __init__(self, agent: Agent, torch: ModuleType) -> None:
        self.agent = agent
        self.torch = torch
        self.budget = Budget(share=0.005, allowance_s=1.0, at_least=4)
        self.is_watched = False

    def announce(self) -> None:
        self.is_watched = True
        self.agent.send({"fact": "pools_watched"})

    def begin(self) -> None:
        if self.is_watched:
            self.agent.send("pool_begins")

    def end_if_failed(self, has_succeeded: bool) -> None:
        if not has_succeeded:
            self.end(has_succeeded)

    def end(self, _: bool) -> None:
        if not self.is_watched:
            return
        segments = None
        if self.budget.has_room():
            with self.budget.spending(), allocator.collector_paused():
                segments = self.private_segments()
        self.agent.send({"pool_ends": {"segments": segments}})

    def private_segments(self) -> list[dict[str, object]]:
        return [
            {
                "device": segment["device"],
                "address": segment["address"],
                "size": sum(size for size, _ in segment["blocks"]),
                "pool": segment["pool"],
            }
            for segment in allocator.segments(self.torch)
            if any(segment["pool"])
        ]
