"""What tracing costs the job."""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from uprobes import attached, empty_uprobe
from workers import GPULEAK, HERE, seconds, worker

# Two processes differ in speed by chance, through their memory layout, so several pairs are run.
PAIRS = 5
ROUNDS = 40
# Nearly half of a new job's rounds have a holder scan, and their median may be one with or without.
ROUNDS_UNTIL_SCANS_ARE_RARE = 100
MIB = 1 << 20


def hook_cost(mode: str, peer: str, *flags: str) -> None:
    plain, by_gpuleak, by_recorder = [], [], []
    for _ in range(PAIRS):
        with worker("hook_cost.py", False) as untraced, worker("hook_cost.py", True, *flags) as traced:
            for _ in range(ROUNDS_UNTIL_SCANS_ARE_RARE):
                traced.ask("plain")
            for _ in range(ROUNDS):
                plain.append(untraced.ask("plain"))
                by_gpuleak.append(traced.ask("plain") - plain[-1])
                by_recorder.append(untraced.ask(mode) - plain[-1])
    ours, theirs = statistics.median(by_gpuleak), statistics.median(by_recorder)
    print(f"One allocation and free under 40 Python frames (medians of {len(plain)} paired rounds)")
    print(f"  {'untraced':36} {statistics.median(plain):6.0f} ns")
    print(f"  {'added by recorder, ' + peer:36} {theirs:6.0f} ns")
    name = " ".join(["added by gpuleak", *flags])
    print(f"  {name:36} {ours:6.0f} ns   {ours / theirs:.3f} of the recorder's")


def attached_cost() -> None:
    plain, by_recorder, by_empty, by_gpuleak = [], [], [], []
    with worker("hook_cost.py", False) as job:
        job.ask("plain")
        for _ in range(PAIRS):
            plain += [job.ask("plain") for _ in range(ROUNDS // 2)]
            by_recorder += [job.ask("recorder") for _ in range(ROUNDS // 2)]
            with empty_uprobe(job.process.pid):
                by_empty += [job.ask("plain") for _ in range(ROUNDS // 2)]
            with attached(job.process.pid):
                by_gpuleak += [job.ask("plain") for _ in range(ROUNDS // 2)]
        with attached(job.process.pid):
            rate = 2e9 / job.ask("flat out")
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
        elapsed = time.monotonic() - began
        (process,) = json.loads(Path(folder, "report.json").read_text())["processes"]
    spent = process["holder_scan_seconds"]
    print("Holder scans in a job with a million Python objects, whose dead cycles call for full scans")
    print(f"  {process['holder_scans']} scans took {spent:.2f} s of {elapsed:.0f} s   {spent / elapsed:.1%}")


def step_cost() -> None:
    """The order is random, as a job that runs twice in a row has warmer caches and is faster."""
    names = ["untraced", "another untraced job", "recorder", "gpuleak"]
    times: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(PAIRS):
        with ExitStack() as stack:
            jobs = {name: stack.enter_context(worker("training.py", name == "gpuleak")) for name in names}
            # At the start, scans come close together and the collector names native frames.
            for job in jobs.values():
                job.ask("steps 1000")
            jobs["recorder"].ask("record 1")
            for _ in range(ROUNDS):
                for name in random.sample(names, len(names)):
                    jobs[name].ask("steps 5")
                    times[name].append(jobs[name].ask("steps 10"))
    plain = times.pop("untraced")
    print(f"A step of 12 layers of width 64 with AdamW (medians of {len(plain)} paired rounds)")
    print(f"  {'untraced':36} {statistics.median(plain) * 1e5:6.0f} µs")
    for name, rounds in times.items():
        added = statistics.median(ours / theirs - 1 for ours, theirs in zip(rounds, plain, strict=True))
        print(f"  {'added by ' + name:36} {added:6.1%}")


def host_memory() -> None:
    with worker("training.py", False) as untraced, worker("training.py", True) as traced:
        plain, early = untraced.ask("churn 1000000"), traced.ask("churn 1000000")
        late = traced.ask("churn 99000000")
        untraced.ask("record 1")
        by_recorder = untraced.ask("churn 1000000") - plain
    print("The job's resident memory beyond the untraced job's")
    print(f"  {'recorder, after 1 million events':36} {by_recorder / MIB:6.1f} MiB")
    print(f"  {'gpuleak, after 1 million events':36} {(early - plain) / MIB:6.1f} MiB")
    print(f"  {'gpuleak, after 100 million events':36} {(late - plain) / MIB:6.1f} MiB")


def start_up() -> None:
    """The import itself varies by more than gpuleak adds, so gpuleak's parts are timed where they run."""
    python, hooks = [sys.executable, "-c"], [sys.executable, HERE / "start_up.py"]
    with tempfile.TemporaryDirectory() as folder:
        traced = [GPULEAK, "trace", "-o", folder, "--"]
        launch = statistics.median(
            seconds(*traced, *python, "") - seconds(*python, "") for _ in range(ROUNDS)
        )
        runs = [
            subprocess.run(list(map(str, [*traced, *hooks])), capture_output=True, check=True)
            for _ in range(PAIRS)
        ]
    whole, ours = map(statistics.median, zip(*(json.loads(run.stdout) for run in runs), strict=True))
    print(f"Start-up, beside the {(whole - ours) * 1e3:.0f} ms of import torch")
    share = (launch + ours) / (whole - ours)
    print(f"  launch and exit {launch * 1e3:.1f} ms, hooking PyTorch {ours * 1e3:.1f} ms   {share:.1%}")
