"""Keeps the function and the arguments of each `atexit` entry, which the interpreter shows to nobody."""

from __future__ import annotations

import atexit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

entries: list[tuple[object, ...]] = []


def watch() -> None:
    """Before the job's first line: what it had taken from `atexit` earlier could no longer be pickled."""
    real_register: Callable[..., object] = atexit.register
    real_unregister = atexit.unregister
    real_clear = atexit._clear

    def register(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        result = real_register(function, *args, **kwargs)
        entries.append((function, *args, *kwargs.values()))
        return result

    def unregister(function: Callable[..., object], /) -> None:
        real_unregister(function)
        entries[:] = [entry for entry in entries if entry[0] != function]

    def clear() -> None:
        real_clear()
        entries.clear()

    replace(real_register, register)
    replace(real_unregister, unregister)
    replace(real_clear, clear)


def replace(real: Callable[..., object], wrapper: Callable[..., object]) -> None:
    # Importing `functools` for `wraps` would slow the start of every Python.
    for name in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(wrapper, name, getattr(real, name))
    vars(wrapper)["__wrapped__"] = real
    setattr(atexit, real.__name__, wrapper)
