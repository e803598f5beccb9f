"""Keeps gpuleak's work at the exit from leaving a daemon thread inside PyTorch.

CPython ends a thread that asks for the GIL while it finalizes, and inside PyTorch that aborts the process.
The last scan holds the GIL for so long that a thread which slept is woken, and gets as far as its next call.
Autograd's threads count too: they free a graph after `backward()` has returned, and may need the GIL for it.
"""

from __future__ import annotations

import _thread
import os
import threading
import time

from .interrupts import came_from_signal_handler
from .sleeping import sleep_a_millisecond

PATIENCE_S = 0.25


def wait_until_asleep() -> None:
    """A thread that never sleeps is left at a random place, as it is without gpuleak."""
    ids = python_threads() + autograd_threads()
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        # Reading a state lets go of the GIL, so it holds only if no thread has run meanwhile.
        before = list(map(run_time_ns, ids))
        if not any(map(is_runnable, ids)) and list(map(run_time_ns, ids)) == before:
            return
        sleep_a_millisecond()


def run_time_ns(native_id: int) -> int | None:
    try:
        # Linux's number for a thread's clock. `pthread_getcpuclockid` may crash on a thread that has ended.
        return time.clock_gettime_ns(~native_id << 3 | 6)
    except OSError as error:
        if came_from_signal_handler(error):
            raise
        return None


def python_threads() -> list[int]:
    """The others. gevent replaces the lock in `threading.enumerate`, and lists greenlets under this id."""
    threads = list(vars(threading)["_active"].values())
    ids = {vars(thread).get("_native_id") for thread in threads}
    return [native_id for native_id in ids if native_id and native_id != _thread.get_native_id()]


def autograd_threads() -> list[int]:
    ids = map(int, os.listdir("/proc/self/task"))
    return [native_id for native_id in ids if b" (pt_autograd" in read_stat(native_id)]


def is_runnable(native_id: int) -> bool:
    return read_stat(native_id).rpartition(b") ")[2].startswith(b"R")


def read_stat(native_id: int) -> bytes:
    """Empty for a thread that has ended."""
    try:
        with open(f"/proc/self/task/{native_id}/stat", "rb", buffering=0) as stat:
            return stat.read(512)
    except OSError as error:
        if came_from_signal_handler(error):
            raise
        return b""
