"""Measures gpuleak beside PyTorch's own recorder, in turn, on the same work."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from uprobes import attached, empty_uprobe

HERE = Path(__file__).parent
GPULEAK = HERE.parent / "target/release/gpuleak"
# Two processes differ in speed by chance, through their memory layout, so several pairs are run.
PAIRS = 5
ROUNDS = 40


class Worker:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.process = process

    def time(self, mode: str) -> float:
        assert self.process.stdin and self.process.stdout
        print(mode, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())


@contextmanager
def worker(script: str, traced: bool, *flags: str) -> Iterator[Worker]:
    with ExitStack() as stack:
        command = [sys.executable, str(HERE / script)]
        if traced:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            command = [str(GPULEAK), "trace", "-o", folder, *flags, "--", *command]
        pipe = subprocess.PIPE
        process = stack.enter_context(
            subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)
        )
        yield Worker(process)
        report = process.communicate()[1]
        if process.returncode or (traced and "none lost" not in report):
            sys.exit(f"{script} did not run cleanly:\n{report}")


def hook_cost(mode: str, peer: str, *flags: str) -> None:
    plain, by_gpuleak, by_recorder = [], [], []
    for _ in range(PAIRS):
        with worker("hook_cost.py", False) as untraced, worker("hook_cost.py", True, *flags) as traced:
            for _ in range(ROUNDS):
                plain.append(untraced.time("plain"))
                by_gpuleak.append(traced.time("plain") - plain[-1])
                by_recorder.append(untraced.time(mode) - plain[-1])
    ours, theirs = statistics.median(by_gpuleak), statistics.median(by_recorder)
    print(f"One allocation and free under 40 Python frames (medians of {len(plain)} paired rounds)")
    print(f"  {'untraced':36} {statistics.median(plain):6.0f} ns")
    print(f"  {'added by recorder, ' + peer:36} {theirs:6.0f} ns")
    name = " ".join(["added by gpuleak", *flags])
    print(f"  {name:36} {ours:6.0f} ns   {ours / theirs:.3f} of the recorder's")


def attached_cost() -> None:
    plain, by_recorder, by_empty, by_gpuleak = [], [], [], []
    with worker("hook_cost.py", False) as job:
        job.time("plain")
        for _ in range(PAIRS):
            plain += [job.time("plain") for _ in range(ROUNDS // 2)]
            by_recorder += [job.time("recorder") for _ in range(ROUNDS // 2)]
            with empty_uprobe(job.process.pid):
                by_empty += [job.time("plain") for _ in range(ROUNDS // 2)]
            with attached(job.process.pid):
                by_gpuleak += [job.time("plain") for _ in range(ROUNDS // 2)]
        with attached(job.process.pid):
            rate = 2e9 / job.time("flat out")
    theirs = statistics.median(by_recorder) - statistics.median(plain)
    print(f"The same, attached (medians of {len(plain)} rounds each)")
    for name, times in [
        ('recorder, stacks="python"', by_recorder),
        ("an empty uprobe", by_empty),
        ("gpuleak attach", by_gpuleak),
    ]:
        added = statistics.median(times) - statistics.median(plain)
        print(f"  {'added by ' + name:36} {added:6.0f} ns   {added / theirs:.3f} of the recorder's")
    print(f"  none lost of 4 million events at {rate:,.0f} a second, under one frame")


def scan_share() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [str(GPULEAK), "trace", "-o", folder, "--", sys.executable, str(HERE / "scan_cost.py")]
        began = time.monotonic()
        subprocess.run(command, check=True, capture_output=True)
        seconds = time.monotonic() - began
        (process,) = json.loads(Path(folder, "report.json").read_text())["processes"]
    spent = process["holder_scan_seconds"]
    print("Holder scans in a job with a million Python objects, whose dead cycles call for full scans")
    print(f"  {process['holder_scans']} scans took {spent:.2f} s of {seconds:.0f} s   {spent / seconds:.1%}")


BENCHES: dict[str, Callable[[], None]] = {
    "hook": lambda: hook_cost("recorder", 'stacks="python"'),
    "native": lambda: hook_cost("full recorder", "by default", "--native"),
    "attach": lambda: attached_cost() if os.geteuid() == 0 else print("Attaching is skipped: it needs root"),
    "scans": scan_share,
}
for name in sys.argv[1:] or BENCHES:
    BENCHES[name]()
