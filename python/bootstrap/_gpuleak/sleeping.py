"""Lets go of the GIL for a moment. Under gevent, `time.sleep` would run the job's other greenlets."""

from __future__ import annotations

import ctypes

_usleep = ctypes.CDLL(None).usleep


def sleep_a_millisecond() -> None:
    _usleep(1000)
