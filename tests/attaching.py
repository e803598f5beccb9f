"""Starts jobs and attaches to them."""

import json
import re
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import pytest
from harness import ENVIRONMENT, GPULEAK, TIMEOUT, Traced, device, gpuleak, wait_until

CAP_SETPCAP = 8


@cache
def why_no_uprobes():
    """gpuleak's own reason, or None. No probe is loaded for it, so a refused one fails its tests."""
    with tempfile.TemporaryDirectory() as folder:
        result = gpuleak("trace", "--backend", "ebpf", "--", "true", cwd=folder)
    refusal = re.search(r"only PyTorch's allocator is traced: ([^;]*)", result.stderr)
    return refusal and refusal[1]


def has_privilege():
    return why_no_uprobes() is None


def can_drop_capabilities():
    held = re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())
    return int(held[1], 16) >> CAP_SETPCAP & 1


needs_privilege = pytest.mark.skipif(not has_privilege(), reason=why_no_uprobes() or "")
# Put before a command, it takes every capability away.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if can_drop_capabilities() else []


@contextmanager
def started(*command, env=None, **options):
    pipe = subprocess.PIPE
    options = {"stdin": pipe, "stdout": pipe, "text": True, **options}
    with subprocess.Popen(list(map(str, command)), env={**ENVIRONMENT, **(env or {})}, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def job(folder, *command, before=None, **options):
    """A job that has printed its first line."""
    with started(*(device() if before is None else before), *command, cwd=folder, **options) as process:
        process.first_line = process.stdout.readline()
        assert process.first_line, "the job ended early"
        yield process


def tell(process, line=""):
    """Sends a line, and returns the answer."""
    print(line, file=process.stdin, flush=True)
    return process.stdout.readline()


def open_descriptors(process):
    """The fields that the kernel gives for each file that a process has open."""
    descriptors = []
    for info in Path(f"/proc/{process.pid}/fdinfo").iterdir():
        # A file that it only had open for a moment.
        with suppress(FileNotFoundError):
            fields = re.findall(r"^(\w+):\s*(.*)$", info.read_text(), re.MULTILINE)
            descriptors.append(dict(fields))
    return descriptors


class Attached:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder

    def wait(self):
        stderr = self.process.communicate(timeout=TIMEOUT)[1]
        assert self.process.returncode == 0, stderr
        return Traced(subprocess.CompletedProcess([], 0, "", stderr), self.folder)

    def wait_for_events(self, count):
        """Lost ones count too."""

        def has_enough():
            result = gpuleak("report", self.folder, "--format", "json")
            process = result.returncode == 0 and json.loads(result.stdout)["processes"][0]
            return process and process["events"] + process["lost_events"] >= count

        wait_until(has_enough, lambda: f"the trace has fewer than {count} events")

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        return self.wait()


@contextmanager
def attached(folder, pid, *flags, before=(), **options):
    output = folder / f"run-{len(list(folder.glob('run-*')))}"
    command = [*before, GPULEAK, "attach", pid, "-o", output, *flags]
    with started(*command, stderr=subprocess.PIPE, **options) as process:
        line = process.stderr.readline()
        assert "attached to process" in line, line
        yield Attached(process, output)
