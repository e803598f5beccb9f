"""Tells the trace where the job acts on a value that was not computed."""

from __future__ import annotations

import dis
import functools
import os
from collections.abc import Iterator
from types import CodeType

from ..agent import Agent
from .frames import frames_of_job, is_users

NOT_SIMULATED = 70
MOST_PLACES = 100
# A value is followed through the callers that it may be returned to, up to this many.
MOST_CALLERS = 3
# What these read steers no memory: the sizes of pickles that NCCL has really moved, and a seed for cuDNN.
HARMLESS_FILES = ("torch/distributed/distributed_c10d.py", "torch/nn/modules/rnn.py")
# DDP reads the other ranks' shapes only to compare them with its own.
HARMLESS_FUNCTIONS = ("_verify_param_shape_across_processes",)


class Guesses:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.told: set[tuple[str, CodeType | None, int]] = set()

    def tell(self, guess: str) -> None:
        """`Guess` in format/src/dry_run.rs has the kinds."""
        frame = next(frames_of_job(), None)
        if frame and is_harmless_reader(frame.f_code):
            return
        place = (guess, frame.f_code, frame.f_lineno) if frame else (guess, None, 0)
        if place not in self.told and len(self.told) < MOST_PLACES:
            self.told.add(place)
            self.agent.send({"fact": {"dry_run": {"guessed": {"guess": guess}}}}, with_stack=True)

    def give_up(self, call: str) -> None:
        """As gpusim does at a function that it lacks."""
        self.agent.send({"fact": {"dry_run": {"unsimulated": {"function": call}}}}, with_stack=True)
        os._exit(NOT_SIMULATED)

    def tell_if_compared(self) -> None:
        """Most floats that a job reads are only printed."""
        for _, frame in zip(range(1 + MOST_CALLERS), frames_of_job()):
            if is_users(frame) and feeds_comparison(frame.f_code, frame.f_lineno):
                self.tell("branch")
                return


def is_harmless_reader(code: CodeType) -> bool:
    return code.co_filename.endswith(HARMLESS_FILES) or code.co_name in HARMLESS_FUNCTIONS


@functools.lru_cache(maxsize=4096)
def feeds_comparison(code: CodeType, line: int) -> bool:
    """Whether the line compares something, or sets a variable that a comparing line reads."""
    lines = instructions_by_line(code)
    comparing = [
        number for number, found in lines.items() if any(one.opname == "COMPARE_OP" for one in found)
    ]
    compared = {name for number in comparing for name in variables(lines[number], "LOAD")}
    return line in comparing or not compared.isdisjoint(variables(lines.get(line, []), "STORE"))


def instructions_by_line(code: CodeType) -> dict[int | None, list[dis.Instruction]]:
    starts = dict(dis.findlinestarts(code))
    lines: dict[int | None, list[dis.Instruction]] = {}
    line: int | None = None
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset, line)
        lines.setdefault(line, []).append(instruction)
    return lines


def variables(instructions: list[dis.Instruction], access: str) -> Iterator[str]:
    for instruction in instructions:
        if instruction.opname.startswith(access) and not instruction.opname.endswith("CONST"):
            # From Python 3.13 on, one instruction may have two.
            names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
            yield from (name for name in names if isinstance(name, str))
