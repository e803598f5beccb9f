"""Keeps gpuleak out of the job's pickles.

dill and cloudpickle save a function with all that it refers to, which can be one of gpuleak's hooks. The
pickle must load without gpuleak, so a hook is saved as a class of the standard library that does nothing.
"""

from __future__ import annotations

import copy


def saved_as(stand_in: type) -> tuple[object, ...]:
    """For `__reduce__`. A class is pickled by its name, and its copy is itself."""
    return copy.copy, (stand_in,)
