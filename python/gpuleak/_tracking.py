"""Traces a block of code in this process."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from . import _cells
from ._collector import Collector
from ._command import Error
from ._results import Run


def track(output: str | os.PathLike[str] | None = None) -> AbstractContextManager[Run]:
    """Traces PyTorch's GPU memory within a `with` block. The run has its results once that has ended.

    The trace is kept in the folder `output`. Without one, it lasts as long as the run.
    """
    return tracking(output)


def remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def tracking(output: str | os.PathLike[str] | None) -> Iterator[Run]:
    run = Run(Path(tempfile.mkdtemp(prefix="gpuleak-") if output is None else output).absolute())
    if output is None:
        weakref.finalize(run, remove, run.folder, os.getpid())
    collector = Collector(run.folder)
    hooks = None
    raised = True
    try:
        hooks = collector.load()
        before = hooks.live_bytes()
        begun = hooks.blocks_begun
        try:
            if not hooks.begin(collector.socket):
                raise Error("tracing could not be started in this process")
            for cell in _cells.known():
                hooks.agent.send({"cell": cell})
            yield run
            raised = False
        finally:
            run.grown_bytes = hooks.live_bytes() - before
            hooks.end(run.grown_bytes != 0)
    finally:
        has_lasted = collector.finish(raised)
        if hooks:
            hooks.connect()
        run._end()
    has_inner_blocks = hooks.blocks_begun > begun + 1
    if not has_lasted or (run.grown_bytes and not run._has_trace and not has_inner_blocks):
        raise Error("the trace was lost: gpuleak's collector was ended, or could not write to its folder")
