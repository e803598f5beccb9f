"""Finds which GPU memory a job keeps alive, which line made it, and what holds it."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from ._command import Error
from ._results import Finding, Run, Site, Survivor
from ._tracking import track
from ._why import why

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

__all__ = ["Error", "Finding", "Run", "Site", "Survivor", "mark", "track", "why"]

LONGEST_NAME = 200


def mark(name: str | None = None) -> None:
    """Sets a `user` mark. It does nothing unless the process is being traced."""
    if bootstrap := sys.modules.get("_gpuleak"):
        bootstrap.mark(None if name is None else str(name)[:LONGEST_NAME])


def load_ipython_extension(shell: InteractiveShell) -> None:
    """`%load_ext gpuleak` calls this."""
    from ._notebook import register

    register(shell)
