"""Runs commands against one deadline, and leaves none of their processes behind."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
POLL_SECONDS = 0.05


class CannotCheck(Exception):
    """No test can run on this machine."""


class Runner:
    def __init__(self, scratch: Path, deadline: float) -> None:
        self.scratch = scratch
        self.deadline = deadline
        self.environment = {**os.environ, "TMPDIR": str(scratch)}

    def stop(self) -> None:
        self.deadline = 0

    def is_over(self) -> bool:
        return time.monotonic() >= self.deadline

    def run(self, command: list[str], log: Path) -> int | None:
        """The command's status, or None if the deadline came first."""
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                cwd=ROOT,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        while (status := process.poll()) is None and not self.is_over():
            time.sleep(POLL_SECONDS)
        # A job that hung in the driver outlives its test, and would keep its memory.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
        return status

    def ask(self, *command: str) -> str:
        """What a command prints, if it succeeds."""
        log = self.scratch / "question.log"
        try:
            status = self.run(list(command), log)
        except OSError as error:
            raise CannotCheck(f"{command[0]} cannot be run: {error.strerror}") from error
        text = log.read_text(errors="replace").strip()
        if status != 0:
            ending = "was stopped" if status is None else f"ended with status {status}"
            raise CannotCheck(f"{' '.join(command)} {ending}\n{text[-3000:]}".strip())
        return text

    def ask_if_possible(self, *command: str) -> str | None:
        try:
            return self.ask(*command)
        except CannotCheck:
            return None
