"""Writes the one archive: a summary to read, the same as JSON, and each test's log and traces."""

import io
import itertools
import json
import tarfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from machine import Facts
from plan import Test

# Traces are compressed already. With this much of them, the archive stays under 16 MiB.
TRACE_BYTES = 13 << 20
LOG_BYTES = 100_000

Row = dict[str, Any]


def where(facts: Facts) -> str:
    if "simulated" not in facts:
        return "No device was reached."
    if facts["simulated"]:
        return "SIMULATED: this ran on gpusim, not on a GPU. It is a rehearsal, and settles nothing."
    return f"On a real GPU: {facts['device']['name']}."


@dataclass
class Results:
    facts: Facts
    tests: list[Test]
    problem: str | None
    seconds: float

    @property
    def passed(self) -> bool:
        return not self.problem and all(test.is_fine for test in self.tests)

    def headline(self) -> str:
        counts = Counter(test.outcome for test in self.tests)
        tally = self.problem or ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
        faults = [f"- {test.outcome}: {test.id}" for test in self.tests if not test.is_fine]
        verdict = f"The check {'passed' if self.passed else 'FAILED'} after {self.seconds:.0f} s: {tally}"
        return "\n".join([where(self.facts), verdict, *faults])

    def write(self, output: Path) -> Path:
        kind = {True: "simulated", False: "gpu", None: "failed"}[self.facts.get("simulated")]
        stem = f"gpu-check-{kind}-{time.strftime('%Y%m%d-%H%M%S')}"
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        path = next(path for name in names if not (path := output / f"{name}.tar.gz").exists())
        with tarfile.open(path, "x:gz") as archive:
            folder = Folder(archive, path.name.removesuffix(".tar.gz"))
            rows = [folder.add_test(test) for test in self.tests]
            whole = {"simulated": self.facts.get("simulated"), "passed": self.passed, "problem": self.problem}
            whole |= {"seconds": round(self.seconds), "machine": self.facts, "tests": rows}
            folder.add("results.json", json.dumps(whole, indent=1).encode())
            folder.add("summary.md", self.summary(rows).encode())
        return path

    def summary(self, rows: list[Row]) -> str:
        lines = ["# gpu-check", "", self.headline(), "", "## Machine", "", *bullets(self.facts)]
        lines += ["", "## Answers" + (" (simulated)" if self.facts.get("simulated") else "")]
        for row in rows:
            if row["answers"]:
                lines += ["", f"### {row['id']} ({row['outcome']})", "", *bullets(row["answers"])]
        lines += ["", "## Traces of the examples", ""]
        for trace in (trace for row in rows for trace in row["traces"]):
            if any("/examples/" in word or word.endswith("/cudarc-leak") for word in trace["command"]):
                command = " ".join(Path(word).name for word in trace["command"])
                lines.append(f"- `{command}`: {trace['verdict']}. In `{trace['folder']}`")
        lines += ["", "## Tests", ""]
        for row in rows:
            reason = f": {row['reason'].splitlines()[0]}" if row["reason"] else ""
            lines.append(f"- {row['outcome']}, `{row['id']}`{reason}")
        return "\n".join(lines) + "\n"


def bullets(values: dict[str, Any]) -> list[str]:
    return [f"- {name}: `{json.dumps(value)}`" for name, value in values.items()]


class Folder:
    """The one folder in the archive."""

    def __init__(self, archive: tarfile.TarFile, name: str) -> None:
        self.archive = archive
        self.name = name
        self.room = TRACE_BYTES

    def add(self, name: str, content: bytes) -> None:
        entry = tarfile.TarInfo(f"{self.name}/{name}")
        entry.size = len(content)
        entry.mtime = int(time.time())
        self.archive.addfile(entry, io.BytesIO(content))

    def add_test(self, test: Test) -> Row:
        place = f"tests/{test.folder.name}"
        log = test.folder / "log.txt"
        if log.exists():
            self.add(f"{place}/log.txt", log.read_bytes()[-LOG_BYTES:])
        runs = sorted({trace.parent.resolve() for trace in test.folder.glob("tmp/*/*/*.gpuleak")})
        row = {
            name: getattr(test, name) for name in ("id", "section", "outcome", "reason", "seconds", "answers")
        }
        return row | {"traces": [self.add_run(run, f"{place}/{run.name}") for run in runs]}

    def add_run(self, run: Path, place: str) -> Row:
        traces = sorted(run.glob("*.gpuleak"))
        size = sum(trace.stat().st_size for trace in traces)
        fits = size <= self.room
        if fits:
            self.room -= size
            for trace in traces:
                self.add(f"{place}/{trace.name}", trace.read_bytes())
        try:
            report = json.loads((run / "report.json").read_text())
            first = report["processes"][0]
            found = {
                "verdict": report["verdict"],
                "command": first["command"],
                "simulated": first["simulated"],
            }
        except (OSError, ValueError, LookupError):
            found = {"verdict": "the run was cut short", "command": [], "simulated": None}
        return found | {"folder": place if fits else None}
