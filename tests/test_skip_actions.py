"""Snapshots from PyTorch's recorder with skip_actions: right figures or a note, and never a false leak."""

import json

import pytest
from harness import JOBS, MIB, PYTHON, device, line_of, report_of, run

SKIPPING = JOBS / "skipping.py"
# A snapshot's name is the job's fault, and then what was skipped in each stage of the recording.
EXACT = {
    "none-nothing": None,
    "none-free_completed": None,
    "none-oom+snapshot": None,
    "none-free_requested": "no free_requested events",
    "none-segment_alloc": "no segment being allocated",
    "none-segment_free": "lacks the frees of segments",
    "none-segment_alloc+segment_free": "lacks the frees of segments",
    "none-nothing-free_requested": "no free_requested events",
    "none-free_requested+free_completed-nothing": "are left out",
    "none-alloc-nothing": "are left out",
}
END_ONLY = {
    "none-free_requested+free_completed": "lacks frees",
    "none-nothing-free_requested+free_completed": "lacks frees",
    "none-alloc": "lacks allocations",
    "none-nothing-alloc": "lacks allocations",
    "none-alloc+free_requested": "no history of blocks",
    "none-alloc+free_requested+free_completed": "no history of blocks",
}
BACKLOGS = ["backlog-free_requested", "ended_backlog-free_requested"]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("skipping")
    names = [*EXACT, *END_ONLY, "leak-free_requested", *BACKLOGS]
    figures = json.loads(run(*device(), PYTHON, SKIPPING, *names, cwd=folder, check=True).stdout)
    return {name: (report_of(folder / name), figures[name]) for name in names}


def notes_of(report):
    return " ".join(report["processes"][0]["notices"])


def test_no_set_of_skipped_actions_gives_a_false_leak(recorded):
    leaky = [name for name, (report, _) in recorded.items() if "leak" in severities(report)]
    assert leaky == ["leak-free_requested"]
    (finding,) = recorded["leak-free_requested"][0]["findings"]
    assert (finding["site"]["line"], finding["bytes_per_iteration"]) == (
        line_of(SKIPPING, "kept.append"),
        MIB,
    )
    for name, (report, figures) in recorded.items():
        assert report["processes"][0]["devices"][0]["memory"]["live_bytes"] == figures["live"], name


def severities(report):
    return {finding["severity"] for finding in report["findings"]}


def test_the_peak_is_pytorchs_where_the_history_allows(recorded):
    for name, note in EXACT.items():
        report, figures = recorded[name]
        # The history has the sizes asked for, and a large block can be up to 1 MiB more.
        shortfall = figures["peak"] - report["processes"][0]["devices"][0]["peak"]["live_bytes"]
        assert 0 <= shortfall < 4 * MIB < figures["peak"] - figures["live"], name
        assert note in notes_of(report) if note else "skip_actions" not in notes_of(report), name


def test_a_history_that_cannot_give_the_peak_says_so(recorded):
    for name, note in END_ONLY.items():
        report, figures = recorded[name]
        (process,) = report["processes"]
        assert note in notes_of(report) and "the peak is only what was live" in notes_of(report), name
        assert (process["devices"][0]["peak"]["live_bytes"], process["marks"]) == (figures["live"], []), name
        assert "see the notes" in report["verdict"], name
