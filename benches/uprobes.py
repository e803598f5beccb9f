"""Puts probes on a job for as long as a measurement lasts."""

import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from workers import BUILT, GPULEAK


@contextmanager
def running(*command: object) -> Iterator["subprocess.Popen[str]"]:
    """From its first line on."""
    with subprocess.Popen(
        list(map(str, command)), stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        assert process.stderr
        if "attached" not in (line := process.stderr.readline()):
            sys.exit(line)
        yield process


@contextmanager
def attached(pid: int) -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory() as folder,
        running(GPULEAK, "attach", pid, "-o", folder) as gpuleak,
    ):
        yield
        gpuleak.send_signal(signal.SIGINT)
        if "none lost" not in (report := gpuleak.communicate()[1]):
            sys.exit(report)


@contextmanager
def empty_uprobe(pid: int) -> Iterator[None]:
    with running(BUILT / "examples/empty_uprobe", pid):
        yield
