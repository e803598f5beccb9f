"""Tells a new iteration's optimizer step from a further step of the same iteration."""

from __future__ import annotations

import _thread
from typing import Any


class StepCounter:
    """DeepSpeed's ZeRO steps once for each group of parameters, and other jobs have an optimizer for each."""

    def __init__(self) -> None:
        self.count = 0
        # The thread of the last step, and the number of `backward()` calls before it.
        self.iteration: tuple[int, int] | None = None
        self.stepped_groups: set[int] = set()

    def begins_iteration(self, optimizer: Any, backward_calls: int) -> bool:
        """It does unless the same thread steps other parameters, with no backward since its last step."""
        iteration = (_thread.get_native_id(), backward_calls)
        group = first_parameter_id(optimizer)
        if iteration == self.iteration and group not in self.stepped_groups:
            self.stepped_groups.add(group)
            return False
        self.count += 1
        self.iteration = iteration
        self.stepped_groups = {group}
        return True

    def end_iteration(self) -> None:
        self.iteration = None


def first_parameter_id(optimizer: Any) -> int:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            return id(parameter)
    return 0
