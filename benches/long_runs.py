"""What it costs to leave gpuleak on."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from workers import GPULEAK, HERE, worker

MIB = 1 << 20
EVENTS_A_SECOND = 100_000
MINUTES = 10


def cpu_seconds(pid: int) -> tuple[float, float]:
    """Its own, and that of the children that have ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user, system, children_user, children_system = (int(ticks) for ticks in fields[11:15])
    ticks_a_second = os.sysconf("SC_CLK_TCK")
    return (user + system) / ticks_a_second, (children_user + children_system) / ticks_a_second


def resident_bytes(pid: int) -> tuple[int, int]:
    """All of them, and those of mapped files, which the kernel can take back."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    everything, of_files = (int(fields[name].removesuffix("kB")) << 10 for name in ("VmRSS", "RssFile"))
    return everything, of_files


def collector() -> None:
    with tempfile.TemporaryDirectory() as folder:
        metrics = ("--metrics", str(Path(folder, "gpuleak.prom")))
        with worker("training.py", True, *metrics, folder=str(Path(folder, "run"))) as job:
            pid = job.process.pid
            job.ask(f"pace {EVENTS_A_SECOND}")
            began = time.monotonic()
            before = cpu_seconds(pid)
            events = 0.0
            memory = []
            for _ in range(MINUTES):
                events += job.ask("keep_pace 60")
                memory.append(resident_bytes(pid))
            elapsed = time.monotonic() - began
            own, reports = (now - then for now, then in zip(cpu_seconds(pid), before, strict=True))
    print(f"{MINUTES} minutes of training with --metrics, at {events / elapsed:,.0f} events a second")
    names = ["resident MiB, by the minute", "of which mapped libraries"]
    for name, sizes in zip(names, zip(*memory, strict=True), strict=True):
        print(f"  {name:36} {' '.join(f'{size / MIB:.1f}' for size in sizes)}")
    print(f"  {'share of a core, collecting':36} {own / elapsed:6.1%}")
    print(f"  {'and keeping the report current':36} {reports / elapsed:6.1%}")


def most_resident_bytes(*command: object) -> int:
    return int(subprocess.check_output([sys.executable, HERE / "peak_memory.py", *map(str, command)]))


def report_memory() -> None:
    with tempfile.TemporaryDirectory() as folder:
        with worker("training.py", True, folder=folder) as job:
            job.ask("tiny_steps 1000000")
        events = json.loads(Path(folder, "report.json").read_text())["processes"][0]["events"]
        print(f"The most memory of gpuleak report, for a million steps with {events:,} events")
        for name in ("text", "json", "html"):
            size = most_resident_bytes(GPULEAK, "report", folder, "--format", name)
            print(f"  {name:36} {size / MIB:6.0f} MiB")
