"""Checks gpuleak on this machine's GPU, or on gpusim if it has none, and writes one archive of results."""

import argparse
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import machine
import plan
import results
from processes import CannotCheck, Runner

GIB = 1 << 30
# What one test may take, with its context.
BYTES_PER_JOB = 4 * GIB
CORES_PER_JOB = 2
MOST_JOBS = 12


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.epilog = "The archive goes to the folder that OUT names, or else to the current one."
    parser.add_argument(
        "words", nargs="*", metavar="WORD", help="run only the tests whose id has such a word"
    )
    parser.add_argument("--required", action="store_true", help="leave out the further tests")
    parser.add_argument("--jobs", type=positive, help="tests side by side (default: by cores and memory)")
    parser.add_argument("--seconds", type=positive, default=450, help="stop after this long (default: 450)")
    return parser.parse_args()


def default_jobs(device_bytes: int) -> int:
    host_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    # Holder scans have a budget of wall time, so a crowded machine finds less.
    cores = len(os.sched_getaffinity(0)) // CORES_PER_JOB
    return max(1, min(cores, MOST_JOBS, min(host_bytes, device_bytes) // BYTES_PER_JOB))


def check(
    arguments: argparse.Namespace, runner: Runner, facts: machine.Facts, tests: list[plan.Test]
) -> None:
    """Fills `facts` and `tests` as it goes, so that an early end keeps them."""
    machine.prepare(runner, facts)
    tests += [
        test
        for test in plan.collect(runner)
        if (test.is_required or not arguments.required)
        and (not arguments.words or any(word in test.id for word in arguments.words))
    ]
    if not tests:
        raise CannotCheck("no test's id has such a word")
    facts["jobs"] = jobs = arguments.jobs or default_jobs(facts["device"]["free_bytes"])
    print(f"{results.where(facts)}\n{len(tests)} tests, {jobs} at a time, for at most {arguments.seconds} s")
    for section in plan.SECTIONS:
        plan.run(
            runner, [test for test in tests if test.section == section], 1 if section == "alone" else jobs
        )


def main() -> int:
    arguments = parse_arguments()
    began = time.monotonic()
    output = Path(os.environ.get("OUT") or ".").resolve()
    try:
        output.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output).close()
    except OSError as error:
        print(f"gpu-check: cannot write to {output}: {error.strerror}", file=sys.stderr)
        return 2

    with tempfile.TemporaryDirectory(prefix="gpu-check.", ignore_cleanup_errors=True) as scratch:
        runner = Runner(Path(scratch), began + arguments.seconds)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: runner.stop())
        facts: machine.Facts = {"arguments": sys.argv[1:]}
        tests: list[plan.Test] = []
        problem = None
        try:
            check(arguments, runner, facts, tests)
        except CannotCheck as error:
            problem = str(error)
        found = results.Results(facts, tests, problem, time.monotonic() - began)
        archive = found.write(output)
    print(f"\n{found.headline()}\nResults: {archive}")
    return 2 if problem else 0 if found.passed else 1


if __name__ == "__main__":
    sys.exit(main())
