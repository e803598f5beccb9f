"""Limits the share of a job's time that goes to one kind of costly look."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Budget:
    def __init__(self, share: float, allowance_s: float, at_least: int = 0) -> None:
        self.share = share
        self.allowance_s = allowance_s
        self.began = time.monotonic()
        self.spent_s = 0.0
        self.looks_owed = at_least

    def has_room(self) -> bool:
        earned_s = self.allowance_s + self.share * (time.monotonic() - self.began)
        return self.looks_owed > 0 or self.spent_s < earned_s

    @contextmanager
    def spending(self) -> Iterator[None]:
        # The thread's own time, so that a busy machine changes no verdict.
        began = time.thread_time()
        self.looks_owed -= 1
        try:
            yield
        finally:
            self.spent_s += time.thread_time() - began
