"""Tells a new iteration's optimizer step from a further step of the same iteration."""

from __future__ import annotations

import _thread
from typing import Any

from .agent import Agent

MOST_OPTIMIZERS = 4096


class StepCounter:
    """DeepSpeed's ZeRO steps once for each group of parameters, and other jobs have an optimizer for each."""

    def __init__(self) -> None:
        self.count = 0
        # The thread of the last step, and the number of `backward()` calls before it.
        self.iteration: tuple[int, int] | None = None
        self.stepped_groups: set[int] = set()
        # By an optimizer's id: its steps so far, and how many of its weights had state after the last.
        self.optimizers: dict[int, tuple[int, int]] = {}
        # The id of the optimizer that made the last step, if the agent may mark its next ones by itself.
        self.repeater: int | None = None
        # For that one: how many weights had state, how many steps may be marked so, and how many have been.
        # The first is copied from `optimizers`, to save a lookup at every step.
        self.repeater_state = 0
        self.most_repeats = 0
        self.repeats = 0

    def expect_repeats(self, optimizer: Any) -> None:
        """For one that has just begun an iteration. The next step at a power of two takes the long way."""
        self.repeater = id(optimizer)
        own_steps, self.repeater_state = self.optimizers[self.repeater]
        until_census = next_power_of_two(own_steps - 1) - own_steps
        self.most_repeats = min(until_census, next_power_of_two(self.count) - self.count - 1)

    def mark_repeated(self, optimizer: Any, agent: Agent) -> bool:
        """The short way for the usual step, which is just like the last. It is asked at every step."""
        may_mark = (
            id(optimizer) == self.repeater
            and self.repeats < self.most_repeats
            and weights_with_state(optimizer) == self.repeater_state
        )
        if backward_calls := agent.mark_repeated_step(may_mark):
            self.count += 1
            self.repeats += 1
            self.iteration = (_thread.get_native_id(), backward_calls)
            return True
        if self.repeater is not None:
            own_steps, with_state = self.optimizers[self.repeater]
            self.optimizers[self.repeater] = (own_steps + self.repeats, with_state)
        self.repeater = None
        self.repeats = 0
        return False

    def is_new_iteration(self, optimizer: Any, backward_calls: int) -> bool:
        """It is unless the same thread steps other parameters, with no backward since its last step."""
        iteration = (_thread.get_native_id(), backward_calls)
        return iteration != self.iteration or first_parameter_id(optimizer) in self.stepped_groups

    def begins_iteration(self, optimizer: Any, backward_calls: int) -> bool:
        """Counts a step that has been made."""
        group = first_parameter_id(optimizer)
        if not self.is_new_iteration(optimizer, backward_calls):
            self.stepped_groups.add(group)
            return False
        self.count += 1
        self.iteration = (_thread.get_native_id(), backward_calls)
        self.stepped_groups = {group}
        return True

    def needs_census(self, optimizer: Any) -> bool:
        """It does if it has new state, and at powers of two, as its id may have been another's."""
        steps, known = self.optimizers.get(id(optimizer), (0, -1))
        if len(self.optimizers) >= MOST_OPTIMIZERS:
            self.optimizers.clear()
        with_state = weights_with_state(optimizer)
        self.optimizers[id(optimizer)] = (steps + 1, with_state)
        return with_state != known or is_power_of_two(steps)

    def end_iteration(self) -> None:
        self.iteration = None


def is_power_of_two(number: int) -> bool:
    """So is 0."""
    return number & (number - 1) == 0


def next_power_of_two(number: int) -> int:
    return 1 << number.bit_length()


def weights_with_state(optimizer: Any) -> int:
    state = vars(optimizer).get("state")
    # A subclass's own `__len__` is the job's code.
    return dict.__len__(state) if isinstance(state, dict) else 0


def first_parameter_id(optimizer: Any) -> int:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            return id(parameter)
    return 0
