"""Turns tests.txt into tests, and runs each in a pytest process of its own."""

import json
import re
import sys
import textwrap
import time
import xml.etree.ElementTree as ElementTree
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from processes import ROOT, CannotCheck, Runner

SECTIONS = ("required", "alone", "further")
# The checkout's options need xdist, and other installed plugins only cost time.
PYTEST = [sys.executable, "-m", "pytest", "-o", "addopts=", "-p", "no:cacheprovider", "--color=no"]
# Those need interpreters that are not packed.
MARKERS = "not every_python"


@dataclass
class Test:
    id: str
    section: str
    folder: Path
    # Or passed, failed, skipped, or stopped at the deadline.
    outcome: str = "not run"
    reason: str = ""
    seconds: float = 0
    answers: dict[str, object] = field(default_factory=dict)

    @property
    def is_required(self) -> bool:
        return self.section != "further"

    @property
    def is_fine(self) -> bool:
        return self.outcome in ("passed", "skipped") or (self.outcome != "failed" and not self.is_required)


def read_entries() -> list[tuple[str, str]]:
    """Each file or id, with its section."""
    entries = []
    section = ""
    for line in map(str.strip, (ROOT / "tests.txt").read_text().splitlines()):
        if line.startswith("["):
            section = line.strip("[]")
        elif line and not line.startswith("#"):
            if section not in SECTIONS:
                raise CannotCheck(f"tests.txt has {line} outside the sections {', '.join(SECTIONS)}")
            entries.append((line, section))
    return entries


def collect(runner: Runner) -> list[Test]:
    runner.environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    entries = read_entries()
    files = dict.fromkeys(f"tests/{entry.split('::')[0]}" for entry, _ in entries)
    listing = runner.ask(*PYTEST, "--collect-only", "-q", "-m", MARKERS, *files)
    ids = re.findall(r"^tests/(\w+\.py::.*)$", listing.split("\n\n")[0], re.MULTILINE)
    tests: dict[str, Test] = {}
    for entry, section in entries:
        named = [id for id in ids if id == entry or id.startswith((f"{entry}::", f"{entry}["))]
        if not named:
            raise CannotCheck(f"tests.txt names {entry}, which is no test")
        for id in named:
            name = re.sub(r"\W+", "-", id.split("::test_")[-1]).strip("-")[-70:]
            tests.setdefault(id, Test(id, section, runner.scratch / f"{len(tests) + 1:03}-{name}"))
    return list(tests.values())


def run(runner: Runner, tests: list[Test], jobs: int) -> None:
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(lambda test: run_one(runner, test), tests))


def run_one(runner: Runner, test: Test) -> None:
    if runner.is_over():
        return
    test.folder.mkdir()
    began = time.monotonic()
    junit = test.folder / "junit.xml"
    options = ["-qs", f"--basetemp={test.folder}/tmp", f"--junitxml={junit}", "-o", "junit_family=xunit1"]
    status = runner.run([*PYTEST, *options, f"tests/{test.id}"], test.folder / "log.txt")
    test.seconds = round(time.monotonic() - began, 1)
    if status is None:
        test.outcome = "stopped"
    else:
        read_outcome(test, junit, status)
    reason = f": {test.reason.splitlines()[0][:200]}" if test.reason else ""
    # A traceback's first line does not say what went wrong.
    details = f"{textwrap.indent(test.reason, '    ')}\n" if test.outcome == "failed" else ""
    sys.stdout.write(f"{test.outcome:8} {test.seconds:5.1f} s  {test.id}{reason}\n{details}")


def read_outcome(test: Test, junit: Path, status: int) -> None:
    try:
        cases = ElementTree.parse(junit).findall(".//testcase")
    except (OSError, ElementTree.ParseError):
        cases = []
    parts = [part for case in cases for part in case.iter()]
    answers = (part for part in parts if part.tag == "property")
    test.answers = {part.attrib["name"]: read_answer(part.attrib["value"]) for part in answers}
    messages = {part.tag: part.get("message", "") for part in parts}
    if status or not cases:
        test.outcome = "failed"
        test.reason = messages.get("failure") or messages.get("error") or f"pytest ended with status {status}"
        test.reason = test.reason[:2000]
    else:
        test.outcome = "skipped" if "skipped" in messages else "passed"
        test.reason = messages.get("skipped", "")


def read_answer(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text
