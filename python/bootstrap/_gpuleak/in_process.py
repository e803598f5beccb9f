"""What `gpuleak.track` and `gpuleak.why` do inside a process that is running already."""

from __future__ import annotations

import ctypes
import os
import sys

# All that the hooks need is loaded now, as these files go with the first collector.
from . import VARIABLES_AT_START, allocator, holders, install, lightning_hooks, marks, torch_hooks, wrapping  # noqa: F401
from .agent import Agent

agent = Agent()
blocks_begun = 0
# The collectors that this process has gone to, the present one last.
sockets = [VARIABLES_AT_START["GPULEAK_SOCKET"]] if "GPULEAK_SOCKET" in VARIABLES_AT_START else []


def uses_cuda() -> bool:
    return "torch" in sys.modules and bool(sys.modules["torch"].cuda._initialized)


def live_bytes() -> int:
    """On all devices. It asks the C++ module, whose functions tests do not mock."""
    torch = sys.modules.get("torch")
    devices = range(torch._C._cuda_getDeviceCount()) if torch and uses_cuda() else ()
    return sum(allocator.counters(sys.modules["torch"], device)[0] for device in devices)


def connect() -> bool:
    """Goes over to the last of the sockets, or to none."""
    connected = agent.switch(os.fsencode(sockets[-1]) if sockets else None, uses_cuda())
    bootstrap = install()
    had_marker = bootstrap.marker is not None
    for name in [name for name in bootstrap.watcher.callbacks if name in sys.modules]:
        bootstrap.watcher.call_back(name)
    if marker := bootstrap.marker:
        marker.paused, marker.made_fabric = not connected, False
        if had_marker and connected:
            marker.reset()
            marker.snapshots.clear()
            if uses_cuda():
                marker.safely(marker.on_cuda_start)()
    return connected


def set_own(packages: list[str]) -> None:
    holders.own[:] = packages


def begin(socket: str) -> bool:
    global blocks_begun
    blocks_begun += 1
    sockets.append(socket)
    return connect()


def end(scans_all: bool) -> None:
    try:
        if marker := install().marker:
            marker.safely(marker.mark_exit)(scans_all)
    finally:
        sockets.pop()
        agent.switch(None, False)


def paths_to(address: int, subject: list[object] | None = None) -> bytes:
    """A scan as JSON, or nothing if it failed. With `subject`, it is of the object taken out of that."""
    if obstacle := holders.obstacle():
        raise RuntimeError(obstacle)
    scan_inputs = holders.scan_inputs(sys.modules["torch"])
    # An object's answer lists every block that it reaches.
    out = ctypes.create_string_buffer(32 << 20 if subject else 1 << 20)
    if subject:
        scan_inputs["subject"] = subject.pop()
        # The dict's, and before Python 3.11 the one on the stack of `why`'s caller.
        scan_inputs["passing_references"] = 1 if sys.version_info >= (3, 11) else 2
    holders.wait_for_other_threads(agent, scan_inputs)
    length = agent.paths_to(scan_inputs, address, holders.PATIENCE_MS, out, len(out))
    return ctypes.string_at(out, length)
