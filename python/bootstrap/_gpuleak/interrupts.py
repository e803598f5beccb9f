"""Tells the job's exceptions from gpuleak's: a signal handler can raise in the middle of any hook."""

from __future__ import annotations


def came_from_signal_handler(error: BaseException) -> bool:
    # gevent replaces functions of `signal`.
    import _signal  # type: ignore[import-not-found]

    handlers = [getattr(_signal.getsignal(number), "__code__", None) for number in _signal.valid_signals()]
    entry = error.__traceback__
    while entry := entry and entry.tb_next:
        frame = entry.tb_frame
        # One that is no longer installed, or no plain function, is known by the frame that it was passed.
        values = list(frame.f_locals.values())
        values += [item for value in values if type(value) is tuple for item in value]
        interrupted = frame.f_back
        if frame.f_code in handlers or (interrupted and any(value is interrupted for value in values)):
            return True
    return False
