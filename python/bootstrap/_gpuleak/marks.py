"""Sends marks, with the allocator's counters and, at the coarse ones, its segments."""

from __future__ import annotations

import _thread
import os
from collections import defaultdict
from types import ModuleType
from typing import Any, Callable

from . import allocator, daemons, holders, identity
from .agent import Agent
from .budget import Budget
from .interrupts import came_from_signal_handler
from .pickling import saved_as
from .private_pools import PrivatePools
from .steps import StepCounter, is_power_of_two
from .wrapping import Finish, never_compile

# However slow they are, this many snapshots of each kind are taken.
FIRST_SNAPSHOTS = 4
# After these marks the job does something new, so holder scans come close together again.
PHASES = ("fabric", "resume", "load")
# A snapshot of more blocks would stop the job for too long. A failed allocation and the exit still get one.
MOST_SNAPSHOT_BLOCKS = 25_000
UNKNOWN_PYTHON = "holders are unknown: gpuleak cannot read the objects of this Python"


def do_nothing(*_: object) -> None:
    pass


class SafeHook:
    """A function, made unable to raise its own errors into the job or to be compiled as part of it."""

    def __init__(self, marker: Marker, function: Callable[..., Any], bound: tuple[object, ...]) -> None:
        self.marker = marker
        self.function = function
        self.bound = bound

    def __call__(self, *args: object) -> Any:
        try:
            return self.function(*self.bound, *args)
        except Exception as error:
            if came_from_signal_handler(error):
                raise
            self.marker.report_failure(self.function.__name__, error)
            return None

    # Where `torch.compile` meets a call inside a graph, it traces this instead.
    vars(__call__)["_torchdynamo_inline"] = do_nothing

    def __reduce__(self) -> tuple[object, ...]:
        # It takes the three arguments of an optimizer's hook.
        return saved_as(slice)


class Marker:
    def __init__(self, agent: Agent, torch: ModuleType) -> None:
        self.agent = agent
        self.torch = torch
        self.snapshots: dict[str | None, Budget] = defaultdict(
            lambda: Budget(share=0.005, allowance_s=0.25, at_least=FIRST_SNAPSHOTS)
        )
        self.pools = PrivatePools(agent, torch)
        self.failures: set[str] = set()
        self.restoring_threads: set[int] = set()
        self.scan_inputs: dict[str, object] | None = None
        self.made_fabric = False
        self.observes_failures = False
        # Between two blocks of `gpuleak.track()`.
        self.paused = False
        never_compile(SafeHook.__call__)
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self.backend: str | None = None
        self.described: object = None
        self.steps = StepCounter()
        self.ended = False

    def safely(self, function: Callable[..., Any], *bound: object) -> Callable[..., Any]:
        return SafeHook(self, function, bound)

    def report_failure(self, name: str, error: Exception) -> None:
        if name not in self.failures:
            self.failures.add(name)
            self.agent.state("notice", f"marks may be missing: gpuleak's {name} failed with {error!r}")

    def on_cuda_start(self) -> None:
        self.backend = allocator.backend(self.torch)
        self.agent.cuda_started(self.backend == "cudaMallocAsync")
        self.agent.state("allocator", {"backend": self.backend, "settings": allocator.settings()})
        self.describe()
        if self.backend == "native":
            self.pools.announce()
            if holders.is_known_release(self.torch):
                self.agent.watch_details(holders.module_call(self.torch))
        if self.backend == "native" and not self.observes_failures:
            self.observes_failures = True
            self.torch._C._cuda_attach_out_of_memory_observer(self.safely(self.on_out_of_memory))
        if self.backend in ("native", "cudaMallocAsync"):
            self.agent.start_looking(self.safely(self.send_segments, None))
            if holders.ENABLED:
                self.start_scans()

    def start_scans(self) -> None:
        if obstacle := holders.obstacle():
            self.agent.state("notice", f"holders are unknown: {obstacle}")
        elif self.agent.start_scans(scan_inputs := holders.scan_inputs(self.torch)):
            self.scan_inputs = scan_inputs
        else:
            self.agent.state("notice", UNKNOWN_PYTHON)

    def wait_before_scan(self) -> None:
        if self.scan_inputs:
            holders.wait_for_other_threads(self.agent, self.scan_inputs)

    def describe(self) -> None:
        packages, rank = described = identity.packages(), identity.rank(self.torch)
        if described != self.described:
            self.described = described
            for package in packages:
                self.agent.state("package", package)
            if rank is not None:
                self.agent.state("rank", rank)
            if (local_rank := identity.local_rank()) is not None:
                self.agent.state("local_rank", local_rank)

    def on_out_of_memory(self, _device: int, _request: int, limit: int, free: int) -> None:
        """The agent has made the mark. This runs before the exception frees anything."""
        self.send_segments("oom", {"limit_bytes": limit, "free_bytes": free})
        self.wait_before_scan()
        self.agent.scan_now(False)
        self.agent.begin_phase()

    def mark(self, kind: str, name: str | None = None) -> None:
        if self.paused:
            return
        if self.backend and (kind != "step" or is_power_of_two(self.steps.count)):
            self.describe()
        if kind != "step":
            self.steps.end_iteration()
            self.send_segments(kind)
        self.agent.poll_pools()
        since = self.agent.offset()
        mark = {"kind": kind, "since": since, "counters": self.counters(), "name": name}
        self.agent.send({"mark": mark}, with_stack=True)
        if kind in PHASES:
            self.agent.begin_phase()

    def mark_on_success(self, kind: str) -> Finish:
        def finish(succeeded: bool) -> None:
            if succeeded:
                self.mark(kind)

        return self.safely(finish)

    def restoring(self, restored: bool = True) -> Finish | None:
        """Starts a restore. One `resume` mark follows the outermost, however many it is made of."""
        thread = _thread.get_native_id()
        if thread in self.restoring_threads:
            return None
        self.restoring_threads.add(thread)

        def finish(succeeded: bool) -> None:
            self.restoring_threads.discard(thread)
            if succeeded and restored:
                self.mark("resume")

        return self.safely(finish)

    def counters(self) -> list[tuple[int, tuple[int, int] | None]]:
        if self.backend is None:
            return []
        if self.backend != "native":
            devices = range(self.torch._C._cuda_getDeviceCount())
            return [(device, None) for device in devices if self.torch._C._cuda_hasPrimaryContext(device)]
        used = self.agent.used_devices()
        devices = range(used.bit_length())
        return [(device, allocator.counters(self.torch, device)) for device in devices if used >> device & 1]

    def send_segments(self, kind: str | None, room: dict[str, int] | None = None) -> None:
        if kind not in ("oom", "exit") and self.agent.live_blocks() > MOST_SNAPSHOT_BLOCKS:
            return
        if self.backend == "native" and not self.paused and self.snapshots[kind].has_room():
            with self.snapshots[kind].spending(), allocator.collector_paused():
                self.send_snapshot(kind, room)

    def send_snapshot(self, kind: str | None, room: dict[str, int] | None) -> None:
        """Its objects are freed as it returns, before the collector can count them."""
        since = self.agent.offset()
        snapshot = {"mark": kind, "segments": allocator.segments(self.torch), "room": room}
        self.agent.send({"snapshot": {"since": since, "snapshot": snapshot}})

    def end(self) -> None:
        try:
            self.safely(self.mark_exit)()
        finally:
            self.agent.python_ending()
        if self.backend:
            self.safely(daemons.wait_until_asleep)()

    def mark_exit(self, scans_all: bool = False) -> None:
        if self.backend and not self.ended and not self.paused:
            self.ended = True
            if self.made_fabric:
                self.mark("fabric")
            self.wait_before_scan()
            if scans_all:
                self.agent.scan_all(holders.PATIENCE_MS)
            else:
                self.agent.scan_now(True)
            self.mark("exit")
