"""Limits the share of a job's time that goes to one kind of costly look."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Budget:
    def __init__(self, share: float, allowance_s: float) -> None:
        self.share = share
        self.allowance_s = allowance_s
        self.began = time.monotonic()
        self.spent_s = 0.0

    def has_room(self) -> bool:
        return self.spent_s < self.allowance_s + self.share * (time.monotonic() - self.began)

    @contextmanager
    def spending(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self.spent_s += time.monotonic() - began
