"""The native agent's functions. They are called with the GIL held, so no thread switch is added."""

from __future__ import annotations

import ctypes
import json
import os
from typing import Any, Callable

from . import VARIABLES_AT_START

LIBRARY = os.path.join(os.path.dirname(os.path.dirname(os.path.dirname(__file__))), "libgpuleak_agent.so")


class Agent:
    def __init__(self) -> None:
        library = ctypes.PyDLL(LIBRARY)

        def function(name: str, result: Any = None, *parameters: Any) -> Any:
            return ctypes.PYFUNCTYPE(result, *parameters)((f"gpuleak_{name}", library))

        self.torch_imported: Callable[[type], bool] = function(
            "torch_imported", ctypes.c_bool, ctypes.py_object
        )
        self.cuda_started: Callable[[bool], None] = function("cuda_started", None, ctypes.c_bool)
        self.watch_details: Callable[[object], None] = function("watch_details", None, ctypes.py_object)
        self.take_census: Callable[[object], None] = function("take_census", None, ctypes.py_object)
        self.poll_pools: Callable[[], None] = function("poll_pools")
        self.mark_quiet_step: Callable[[], bool] = function("mark_quiet_step", ctypes.c_bool)
        self.mark_repeated_step: Callable[[bool], int] = function(
            "mark_repeated_step", ctypes.c_uint64, ctypes.c_bool
        )
        self.offset: Callable[[], int] = function("offset", ctypes.c_uint64)
        self.used_devices: Callable[[], int] = function("used_devices", ctypes.c_uint64)
        self.release_cupti: Callable[[], None] = function("release_cupti")
        self.backward_calls: Callable[[], int] = function("backward_calls", ctypes.c_uint64)
        self.live_blocks: Callable[[], int] = function("live_blocks", ctypes.c_uint64)
        self.start_looking: Callable[[object], None] = function("start_looking", None, ctypes.py_object)
        self.start_scans: Callable[[dict[str, object]], bool] = function(
            "start_scans", ctypes.c_bool, ctypes.py_object
        )
        self.should_scan_wait: Callable[[dict[str, object]], bool] = function(
            "should_scan_wait", ctypes.c_bool, ctypes.py_object
        )
        self.scan_now: Callable[[bool], None] = function("scan_now", None, ctypes.c_bool)
        self.scan_all: Callable[[int], None] = function("scan_all", None, ctypes.c_uint64)
        self.switch: Callable[[bytes | None, bool], bool] = function(
            "switch", ctypes.c_bool, ctypes.c_char_p, ctypes.c_bool
        )
        self.paths_to: Callable[[dict[str, object], int, int, object, int], int] = function(
            "paths_to",
            ctypes.c_size_t,
            ctypes.py_object,
            ctypes.c_uint64,
            ctypes.c_uint64,
            ctypes.c_void_p,
            ctypes.c_size_t,
        )
        self.begin_phase: Callable[[], None] = function("begin_phase")
        self.python_ending: Callable[[], None] = function("python_ending")
        self._send = function("send", None, ctypes.c_char_p, ctypes.c_bool)
        self._encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode
        remember = function("remember_variable", None, ctypes.c_char_p, ctypes.c_char_p)
        for name, value in VARIABLES_AT_START.items():
            remember(os.fsencode(name), os.fsencode(value))

    def send(self, message: dict[str, object] | str, with_stack: bool = False) -> None:
        """`Message` in format/src/wire/mod.rs says what can be sent."""
        self._send(self._encode(message).encode(errors="replace"), with_stack)

    def state(self, subject: str, value: object) -> None:
        self.send({"fact": {subject: value}})
