"""How much a job feels of the holder scans."""

import resource
import statistics
import subprocess
import sys
import tempfile

from workers import GPULEAK, HERE

HEAPS = [("objects", 1_000_000), ("objects", 10_000_000), ("tensors", 100_000)]


def output_of(traced: bool, script: str, *arguments: object) -> str:
    with tempfile.TemporaryDirectory() as folder:
        tracer = [GPULEAK, "trace", "-o", folder, "--"] if traced else []
        command = [*tracer, sys.executable, HERE / script, *arguments]
        return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout


def longest_stall() -> None:
    print("The longest request of a server, in the time of its own thread")
    for heap, count in HEAPS:
        plain, traced = (float(output_of(traced, "stalling.py", heap, count)) for traced in (False, True))
        print(f"  {f'{count:,} {heap}':24} untraced {plain * 1e3:4.0f} ms   traced {traced * 1e3:4.0f} ms")


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_seconds(traced: bool) -> float:
    before = children_seconds()
    output_of(traced, "short_children.py")
    return children_seconds() - before


def forked_children() -> None:
    pairs = [(cpu_seconds(False), cpu_seconds(True)) for _ in range(5)]
    plain, traced = map(statistics.median, zip(*pairs, strict=True))
    print("CPU time of a job with 30 short forked children, gpuleak's own included (medians of 5)")
    print(f"  untraced {plain:.2f} s   traced {traced:.2f} s   {traced / plain:.2f} times")
