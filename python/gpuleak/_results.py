"""What `gpuleak.track` gives."""

from __future__ import annotations

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from . import _cells, _command

Outcome = Literal["out-of-memory", "leak", "waste", "inconclusive", "clean"]


def size(count: int) -> str:
    for unit, name in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if count >= unit:
            return f"{count / unit:.{2 if name == 'GiB' else 1}f} {name}"
    return f"{count} B"


def inert(text: str) -> str:
    """Text from the traced program must not steer a terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


@dataclass(frozen=True)
class Site:
    """The innermost frame of your own code."""

    file: str
    line: int | None
    function: str
    source: str | None

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}" if self.file else f"({self.function})"


def described(headline: str, site: Site | None, holder: str | None, *more: tuple[str, str]) -> str:
    fields = [
        ("at", str(site or "unknown")),
        ("", site and site.source),
        ("held by", holder or "unknown"),
        *more,
    ]
    return "\n".join([headline, *(f"  {label:8}{inert(text)}" for label, text in fields if text)])


@dataclass(frozen=True)
class Finding:
    kind: str
    severity: Literal["leak", "waste", "info"]
    device: int
    bytes: int
    bytes_per_iteration: int | None
    site: Site | None
    holder: str | None
    evidence: tuple[str, ...]
    advice: str
    holders: tuple[str, ...] = ()
    peak_effect: str = ""

    def __str__(self) -> str:
        rate = f", {size(self.bytes_per_iteration)} per iteration" if self.bytes_per_iteration else ""
        headline = f"{self.kind} ({self.severity}): {size(self.bytes)} on cuda:{self.device}{rate}"
        return described(
            headline,
            self.site,
            ", ".join(self.holders) or self.holder,
            ("why", " ".join(self.evidence)),
            ("change", self.advice),
            ("peak", self.peak_effect),
        )


@dataclass(frozen=True)
class Survivor:
    """Memory that was allocated in the block, and was still live at its end."""

    device: int
    bytes: int
    site: Site | None
    holder: str | None
    role: Literal["weight", "buffer", "gradient", "optimizer_state", "workspace"] | None
    is_warm_up: bool

    def __str__(self) -> str:
        return described(f"still live: {size(self.bytes)} on cuda:{self.device}", self.site, self.holder)


def site_and_holder(row: dict[str, Any]) -> tuple[Site | None, str | None]:
    site = row["site"] and Site(*(row["site"][field] for field in ("file", "line", "function", "source")))
    return site, row["holder"] and _cells.renamed(row["holder"])


@dataclass(frozen=True)
class Results:
    verdict: str = "the block did not use the GPU"
    outcome: Outcome = "clean"
    is_seen: bool = True
    findings: tuple[Finding, ...] = ()
    survivors: tuple[Survivor, ...] = ()
    notices: tuple[str, ...] = ()
    simulated: bool = False
    has_trace: bool = False
    driver_notices: tuple[str | None, ...] = ()


def results_in(folder: Path, flags: list[str]) -> Results:
    has_untraced = any(path.read_bytes().strip() for path in folder.glob("untraced-*.txt"))
    if not any(folder.glob("*.gpuleak")) and not has_untraced:
        return Results()
    report = json.loads(_command.run("report", folder, "--format", "json", *flags))
    if not report["processes"]:
        return Results(report["verdict"], report["outcome"], is_seen=False, notices=tuple(report["notices"]))
    findings = (
        Finding(
            row["kind"],
            row["severity"],
            row["device"],
            row["bytes"],
            row["bytes_per_iteration"],
            *site_and_holder(row),
            tuple(row["evidence"]),
            row["advice"],
            tuple(map(_cells.renamed, row["holders"])),
            row["peak_effect_text"] or "",
        )
        for row in report["findings"]
    )
    processes = report["processes"]
    survivors = (
        Survivor(
            device["device"],
            row["bytes"],
            *site_and_holder(row),
            row["role"],
            row["warm_up"],
        )
        for device in processes[-1]["devices"]
        for row in device["survivors"] or []
    )
    notices = tuple(notice for process in processes for notice in process["notices"])
    if len(processes) > 1:
        notices += ("a nested track() split this trace, so survivors covers only the last part",)
    return Results(
        report["verdict"],
        report["outcome"],
        report["allocations_seen"],
        tuple(findings),
        tuple(survivors),
        notices,
        any(process["simulated"] for process in processes),
        has_trace=True,
        driver_notices=tuple(process["driver_notice"] for process in processes),
    )


class Run:
    """One tracked block. Every gpuleak command takes its `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # By how much memory_allocated() has changed, on all devices together.
        self.grown_bytes = 0
        self._found: Results | None = None
        self._report_flags: list[str] = []

    def _end(self) -> None:
        self._found = results_in(self.folder, self._report_flags)

    @property
    def _results(self) -> Results:
        if self._found is None:
            raise _command.Error("a run has its results only after its with block has ended")
        return self._found

    @property
    def verdict(self) -> str:
        return self._results.verdict

    @property
    def outcome(self) -> Outcome:
        return self._results.outcome

    @property
    def findings(self) -> list[Finding]:
        """Worst first."""
        return list(self._results.findings)

    @property
    def survivors(self) -> list[Survivor]:
        """The twenty largest of each device."""
        return list(self._results.survivors)

    @property
    def notices(self) -> list[str]:
        """What could not be seen, and why."""
        return list(self._results.notices)

    @property
    def simulated(self) -> bool:
        return self._results.simulated

    def report(self, format: Literal["text", "json", "markdown", "html"] = "text") -> str:
        return _command.run("report", self._traced(), "--format", format)

    def flamegraph(self, at: str = "exit") -> str:
        """An SVG of what was live at a mark, or at `peak`."""
        with tempfile.TemporaryDirectory(prefix="gpuleak-") as folder:
            _command.run(
                "flamegraph", self._traced(), f"--at={at}", "-o", picture := Path(folder, "graph.svg")
            )
            return picture.read_text(encoding="utf-8")

    @property
    def _has_trace(self) -> bool:
        return self._results.has_trace

    def _traced(self) -> Path:
        if not self._has_trace:
            raise _command.Error(self.verdict)
        return self.folder

    def __repr__(self) -> str:
        return f"<gpuleak.Run: {self._found.verdict if self._found else 'running'}>"
