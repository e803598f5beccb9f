"""Runs something around a library's function, in a way that the job does not notice."""

from __future__ import annotations

import ctypes
import functools
import sys
from types import TracebackType
from typing import Any, Callable

# `warnings` and `logging` skip frames with these two words in their file name, so a `stacklevel`
# still points where it did. The collector leaves out frames that start with "<gpuleak".
HIDDEN_FILE = "<gpuleak, hidden like importlib._bootstrap>"

Finish = Callable[[bool], object]
Start = Callable[[Any], "Finish | None"]


def wrap(owner: object, name: str, start: Start) -> None:
    """Calls `start` with the first argument before each call of `owner.name`.

    If that returns a function, it is told afterwards whether the call succeeded. Neither may raise.
    """
    original = getattr(owner, name)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        finish = start(args[0] if args else None)
        succeeded = False
        try:
            result = original(*args, **kwargs)
            succeeded = True
            return result
        except BaseException as error:
            if error.__traceback__:
                error.__traceback__ = error.__traceback__.tb_next
                if sys.version_info < (3, 11):
                    set_handled(type(error), error, error.__traceback__)
            raise
        finally:
            # A temporary argument would be dead by now, so it must not show in the mark.
            del args, kwargs
            if finish:
                finish(succeeded)

    wrapper.__code__ = wrapper.__code__.replace(co_filename=HIDDEN_FILE)
    never_compile(wrapper, callees=False)
    setattr(owner, name, functools.update_wrapper(wrapper, original))


def set_handled(kind: type, error: BaseException, traceback: TracebackType | None) -> None:
    """Before 3.11 a bare `raise` takes the traceback from here, not from the exception."""
    parts = [ctypes.py_object(part) for part in (kind, error, traceback)]
    for part in parts:
        ctypes.pythonapi.Py_IncRef(part)
    ctypes.pythonapi.PyErr_SetExcInfo(*parts)


def never_compile(function: Callable[..., object], callees: bool = True) -> None:
    """Keeps `torch.compile` from taking a function that it meets between graphs for the job's own."""
    frames = getattr(getattr(sys.modules["torch"]._C, "_dynamo", None), "eval_frame", None)
    if frames is None:
        return
    if hasattr(frames, "set_code_exec_strategy"):
        skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
        strategy = frames._FrameExecStrategy(skip, skip if callees else default)
        frames.set_code_exec_strategy(function.__code__, strategy)
    elif hasattr(frames, "skip_code"):
        frames.skip_code(function.__code__)
