"""Starts the jobs that are measured."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

HERE = Path(__file__).parent
BUILT = HERE.parent / "target/release"
GPULEAK = BUILT / "gpuleak"


def seconds(*command: object) -> float:
    began = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - began


class Worker:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.process = process

    def ask(self, order: str) -> float:
        assert self.process.stdin and self.process.stdout
        print(order, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())


@contextmanager
def worker(script: str, traced: bool, *flags: str, folder: str = "") -> Iterator[Worker]:
    with ExitStack() as stack:
        command = [sys.executable, str(HERE / script)]
        if traced:
            folder = folder or stack.enter_context(tempfile.TemporaryDirectory())
            command = [str(GPULEAK), "trace", "-o", folder, *flags, "--", *command]
        pipe = subprocess.PIPE
        process = stack.enter_context(
            subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)
        )
        yield Worker(process)
        report = process.communicate()[1]
        if process.returncode or (traced and "none lost" not in report):
            sys.exit(f"{script} did not run cleanly:\n{report}")
