"""What a trace costs on disk and to read."""

import fcntl
import json
import os
import pickle
import pty
import select
import statistics
import struct
import subprocess
import tempfile
import termios
import time
from itertools import pairwise
from pathlib import Path

from workers import BUILT, GPULEAK, seconds, worker

STEPS = 4000
FRAMES = 400


def quickest(*command: object) -> float:
    return min(seconds(*command) for _ in range(5))


def file_and_reader() -> None:
    with tempfile.TemporaryDirectory() as folder:
        snapshot = Path(folder, "snapshot.pickle")
        with worker("training.py", False) as job:
            job.ask("record 1")
            job.ask(f"steps {STEPS}")
            their_events = job.ask(f"dump {snapshot}")
        with worker("training.py", True, folder=folder) as job:
            job.ask(f"steps {STEPS}")
        (trace,) = Path(folder).glob("*.gpuleak")
        events = json.loads(Path(folder, "report.json").read_text())["processes"][0]["events"]
        began = time.perf_counter()
        loaded = pickle.loads(snapshot.read_bytes())
        theirs = their_events / (time.perf_counter() - began)
        del loaded
        ours = events / quickest(GPULEAK, "report", trace)
        print(f"{STEPS} steps of training, with {events:,} allocations and frees")
        their_size, our_size = snapshot.stat().st_size / their_events, trace.stat().st_size / events
    print(f"  recorder {their_size:6.1f} bytes an event; pickle.load takes {theirs:,.0f} a second")
    print(
        f"  gpuleak  {our_size:6.1f} bytes an event; the report takes {ours:,.0f}   {ours / theirs:.0f} times"
    )


def generated(parent: str, ranks: int, steps: int, kept_per_step: int) -> str:
    folder = tempfile.mkdtemp(dir=parent)
    seconds(BUILT / "examples/generate_run", folder, ranks, steps, kept_per_step)
    return folder


def scaling() -> None:
    print("The report's time, for ten times as many")
    for name, small, large in [
        ("events (1 to 10 million)", (1, 500, 0), (1, 5000, 0)),
        ("ranks (51 to 510)", (51, 50, 1), (510, 50, 1)),
        ("live blocks (0.1 to 1 million)", (1, 100, 1000), (1, 100, 10_000)),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            few, many = (quickest(GPULEAK, "report", generated(folder, *size)) for size in (small, large))
        print(f"  {name:36} {few:6.3f} s, {many:6.3f} s   {many / few:.1f} times")


def replay() -> None:
    one_setting = ("--allocator", "expandable_segments:True")
    with tempfile.TemporaryDirectory() as folder:
        with worker("training.py", True, folder=folder) as job:
            job.ask(f"steps {STEPS}")
        events = json.loads(Path(folder, "report.json").read_text())["processes"][0]["events"]
        report = quickest(GPULEAK, "report", folder)
        print(f"what-if, from the file to its answer, on {STEPS} steps of training")
        print(f"  {'the report':26} {events / report:12,.0f} events a second")
        for name, flags in [("one setting", one_setting), ("the usual settings", ())]:
            taken = quickest(GPULEAK, "what-if", folder, *flags)
            print(f"  {name:26} {events / taken:12,.0f} events a second   {report / taken:.2f} times")
    with tempfile.TemporaryDirectory() as folder:
        traces = [generated(folder, 1, steps, 1) for steps in (350, 3500)]
        few, many = (quickest(GPULEAK, "what-if", trace, *one_setting) for trace in traces)
        report = quickest(GPULEAK, "report", traces[1])
    print(f"  0.7 and 7 million generated events: {few:.3f} s, {many:.3f} s   {many / few:.1f} times")
    print(f"  the larger's rate beside the report's: {report / many:.2f} times")


def frame_seconds(trace: str) -> float:
    """The drawing thread's own time for one frame of the overview."""
    screen, theirs = pty.openpty()
    fcntl.ioctl(screen, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(
        [GPULEAK, "tui", trace], stdin=theirs, stdout=theirs, env=environment, start_new_session=True
    ) as view:
        # With this end open, a view that dies would leave the reads below waiting for ever.
        os.close(theirs)
        shown = b""
        while b"Verdict" not in shown:
            shown += os.read(screen, 1 << 16)
        times = []
        for _ in range(FRAMES):
            times.append(int(Path(f"/proc/{view.pid}/task/{view.pid}/schedstat").read_text().split()[0]))
            os.write(screen, b"y")
            select.select([screen], [], [])
            while select.select([screen], [], [], 0.005)[0]:
                os.read(screen, 1 << 16)
        os.write(screen, b"q")
    os.close(screen)
    return statistics.median(later - earlier for earlier, later in pairwise(times)) / 1e9


def views() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large = generated(folder, 1, 50, 1), generated(folder, 1, 5000, 1)
        few, many = frame_seconds(small), frame_seconds(large)
        page = subprocess.run(
            [GPULEAK, "report", large, "--format", "html"], capture_output=True, check=True
        ).stdout
    print("With 100,000 and with 10 million events")
    print(f"  a frame of the view {few * 1e6:6.0f} µs, {many * 1e6:6.0f} µs   {many / few:.2f} times")
    print(f"  the larger's HTML   {len(page) / 1e6:6.2f} MB")
