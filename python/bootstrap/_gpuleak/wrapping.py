"""Runs something around a library's function, in a way that the job does not notice."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import inspect
import sys
from types import CodeType, FunctionType, TracebackType
from typing import Any, Callable

from .pickling import saved_as

# `warnings` and `logging` skip frames with these two words in their file name, so a `stacklevel`
# still points where it did. The collector leaves out frames that start with "<gpuleak".
HIDDEN_FILE = "<gpuleak, hidden like importlib._bootstrap>"

Finish = Callable[[bool], object]
Start = Callable[[Any], "Finish | None"]

# It has the original's parameters and no other variable, because jobs read both from `__code__`.
WRAPPER = """
def wrapper({parameters}):
    with _gpuleak_start({first}):
        try:
            return _gpuleak_original({arguments})
        except BaseException:
            _gpuleak_hide_caller()
            raise
        finally:
            # A temporary argument would be dead by now, so it must not show in the mark.
            del ({names})
"""


class Call:
    def __init__(self, finish: Finish | None) -> None:
        self.finish = finish

    def __enter__(self) -> None:
        pass

    def __exit__(self, failure: object, *_: object) -> None:
        if self.finish:
            self.finish(failure is None)


class Starter:
    def __init__(self, start: Start) -> None:
        self.start = start

    def __call__(self, first: object) -> Call:
        return Call(self.start(first))

    def __reduce__(self) -> tuple[object, ...]:
        return saved_as(contextlib.nullcontext)


class CallerHider:
    def __call__(self) -> None:
        """Takes the frame that is handling an exception out of its traceback."""
        error = sys.exc_info()[1]
        if error is not None and error.__traceback__:
            error.__traceback__ = error.__traceback__.tb_next
            if sys.version_info < (3, 11):
                set_handled(type(error), error, error.__traceback__)

    def __reduce__(self) -> tuple[object, ...]:
        return saved_as(object)


def wrap(owner: object, name: str, start: Start, passes_all: bool = False) -> None:
    """Calls `start` with the first argument before each call of `owner.name`, or with all positional ones.

    If that returns a function, it is told afterwards whether the call succeeded.
    """
    original = getattr(owner, name)
    model = original if isinstance(original, FunctionType) else takes_anything
    namespace: dict[str, Any] = {
        "__name__": __name__,
        "_gpuleak_start": Starter(start),
        "_gpuleak_original": original,
        "_gpuleak_hide_caller": CallerHider(),
    }
    code = model.__code__
    exec(compile(wrapper_source(code, passes_all), HIDDEN_FILE, "exec", dont_inherit=True), namespace)
    wrapper = namespace["wrapper"]
    wrapper.__code__ = wrapper.__code__.replace(co_varnames=code.co_varnames, co_nlocals=code.co_nlocals)
    wrapper.__defaults__, wrapper.__kwdefaults__ = model.__defaults__, model.__kwdefaults__
    never_compile(wrapper, callees=False)
    for helper in (Starter.__call__, Call.__init__, Call.__enter__, Call.__exit__, CallerHider.__call__):
        never_compile(helper)
    setattr(owner, name, functools.update_wrapper(wrapper, original))


def takes_anything(*args: object, **kwargs: object) -> None:
    pass


def wrapper_source(code: CodeType, passes_all: bool) -> str:
    named, star, double_star = inspect.getargs(code)
    positional, keywords = named[: code.co_argcount], named[code.co_argcount :]
    rest, options = [star] if star else [], [double_star] if double_star else []
    starred = [f"*{name}" for name in rest]
    double_starred = [f"**{name}" for name in options]
    parameters = [*positional, *(starred or (["*"] if keywords else [])), *keywords, *double_starred]
    if code.co_posonlyargcount:
        parameters.insert(code.co_posonlyargcount, "/")
    firsts = [*positional, *(f"{name}[0] if {name} else None" for name in rest), "None"]
    return WRAPPER.format(
        parameters=", ".join(parameters),
        first=f"[{', '.join([*positional, *starred])}]" if passes_all else firsts[0],
        arguments=", ".join([*positional, *starred, *(f"{key}={key}" for key in keywords), *double_starred]),
        names=", ".join([*positional, *rest, *keywords, *options]),
    )


def set_handled(kind: type, error: BaseException, traceback: TracebackType | None) -> None:
    """Before 3.11 a bare `raise` takes the traceback from here, not from the exception."""
    parts = [ctypes.py_object(part) for part in (kind, error, traceback)]
    for part in parts:
        ctypes.pythonapi.Py_IncRef(part)
    ctypes.pythonapi.PyErr_SetExcInfo(*parts)


def never_compile(function: Callable[..., object], callees: bool = True) -> None:
    """Keeps `torch.compile` from taking a function that it meets between graphs for the job's own."""
    core = getattr(sys.modules.get("torch"), "_C", None)
    frames = getattr(getattr(core, "_dynamo", None), "eval_frame", None)
    if frames is None:
        return
    if hasattr(frames, "set_code_exec_strategy"):
        skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
        strategy = frames._FrameExecStrategy(skip, skip if callees else default)
        frames.set_code_exec_strategy(function.__code__, strategy)
    elif hasattr(frames, "skip_code"):
        frames.skip_code(function.__code__)
