"""Tells a new iteration's optimizer step from a further step of the same iteration."""

from __future__ import annotations

from typing import Any


class StepCounter:
    """DeepSpeed's ZeRO steps once for each group of parameters, and other jobs have an optimizer for each."""

    def __init__(self) -> None:
        self.count = 0
        self.backward_calls = 0
        self.stepped_groups: set[int] = set()

    def begins_iteration(self, optimizer: Any, backward_calls: int) -> bool:
        """It does unless it steps other parameters, with no backward since the last."""
        group = first_parameter_id(optimizer)
        if self.count and backward_calls == self.backward_calls and group not in self.stepped_groups:
            self.stepped_groups.add(group)
            return False
        self.count += 1
        self.backward_calls = backward_calls
        self.stepped_groups = {group}
        return True


def first_parameter_id(optimizer: Any) -> int:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            return id(parameter)
    return 0
