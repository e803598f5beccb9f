"""What is made of findings: loop marks, exit statuses, Markdown and comparisons."""

import json
import socket

import pytest
from harness import MIB, PYTHON, SAMPLES, gpuleak, line_of, script, svg_texts, trace, trace_source
from test_programs import PROGRAMS, trace_program

LOOPS = {
    "a server": ("for _ in range(12):\n    x = new()\n    model(x).argmax()", 12),
    "one line": ("for _ in range(12):\n    model(new()).argmax()", 12),
    "one stack": ("for _ in range(12):\n    x = new() * 2", 12),
    "one call": ("x = new()\nfor _ in range(13):\n    model(x)", 13),
    "nested": (
        "for _ in range(5):\n    x = new()\n    for _ in range(7):\n        x = model(x)\n        x.sum()",
        5,
    ),
    "no loop": ("model(new())", 0),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_without_steps_gets_a_mark_for_each_turn(tmp_path, name):
    start = """
        import torch
        torch.set_grad_enabled(False)
        model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 64)).cuda()
        new = lambda: torch.ones(64, 64, device="cuda")
    """
    job = script(tmp_path, start)
    job.write_text(job.read_text() + LOOPS[name][0])
    traced = trace(tmp_path, PYTHON, job)
    assert len(traced.marks("loop")) == LOOPS[name][1]
    assert traced.faults == []


def test_loop_marks_hold_the_jobs_own_readings_and_can_be_drawn(tmp_path):
    source = """
        import torch
        kept = []
        for _ in range(6):
            batch = torch.ones(1 << 20, device="cuda")
            kept.append(batch * 2)
            print(torch.cuda.memory_allocated())
    """
    traced = trace_source(tmp_path, source)
    readings = list(map(int, traced.result.stdout.split()))
    assert [figures["live_bytes"] for figures in traced.marks("loop")] == readings
    assert sum(traced.stacks("--at", "loop:3").values()) == readings[2]
    (found,) = traced.faults
    capacity, peak = traced.process["devices"][0]["total_bytes"], traced.marks("exit")[0]["peak_live_bytes"]
    assert found["iterations_until_full"] == (capacity - peak) // (4 * MIB)


@pytest.mark.parametrize(
    ("sample", "statuses"),
    [("fabric-loop-fixed", (0, 0)), ("fabric-loop", (0, 3)), ("fabric-loop-keep", (3, 3))],
)
def test_report_fails_on_a_severity_or_a_worse_one(sample, statuses):
    results = [
        gpuleak("report", SAMPLES / f"{sample}.gpuleak", "--fail-on", level) for level in ("leak", "waste")
    ]
    assert tuple(result.returncode for result in results) == statuses
    assert all(result.stdout.startswith("Verdict: ") for result in results)


def test_trace_fails_on_a_finding_only_if_the_job_succeeded(tmp_path):
    flags = ["--fail-on", "leak"]
    trace_program(tmp_path, PROGRAMS / "faulty/slots_record.py", flags=flags, status=3)
    trace_program(tmp_path, PROGRAMS / "faulty/slots_record.py", "--fixed", flags=flags, status=0)
    trace_program(tmp_path, PROGRAMS / "faulty/grows_until_oom.py", flags=flags, status=1)


def test_the_first_screen_is_enough_to_act_on():
    screen = "\n".join(gpuleak("report", SAMPLES / "fabric-loop.gpuleak").stdout.splitlines()[:12])
    for part in ("stale (waste): 40.0 MiB", "fabric_loop.py:41", "local checkpoint[*]", "del checkpoint"):
        assert part in screen


def test_markdown_names_no_home_or_host_and_keeps_the_jobs_text_as_text(tmp_path):
    source = """
        import torch
        kept = {"<b>`|\\x1b[2J @someone": []}
        for _ in range(8):
            [*kept.values()][0].append(torch.ones(1 << 20, device="cuda"))
    """
    home, host = tmp_path / "home of mine", socket.gethostname()
    home.mkdir()
    job = script(home, source)
    traced = trace(
        tmp_path, PYTHON, job, f"--server={host}:80", "/home/colleague/data", env={"HOME": str(home)}
    )
    page = (traced.folder / "report.md").read_text()
    assert page == gpuleak("report", traced.folder, "--format", "markdown").stdout
    assert "--server=HOST:80" in page and "~/data" in page and "torch 2." in page
    assert "home of mine" not in page and "colleague" not in page and "\x1b" not in page

    from markdown_it import MarkdownIt

    html = MarkdownIt().enable("table").render(page)
    assert "<b>" not in html and "<code>kept['&lt;b&gt;`" in html


def test_a_failure_shows_what_was_live_and_what_pins_each_segment(tmp_path):
    program = PROGRAMS / "faulty/pinned_segments.py"
    failure = trace_program(tmp_path, program, status=1).process["devices"][0]["out_of_memory"]
    assert (failure["requested_bytes"], failure["live_bytes"], failure["fatal"]) == (
        200 * MIB,
        32 * MIB,
        True,
    )
    assert failure["cache"]["largest_free_bytes"] == 112 * MIB
    pins = [pin for segment in failure["cache"]["pinned_segments"] for pin in segment["pinned_by"]]
    wanted = (8 * MIB, line_of(program, "tables.append"))
    assert [(pin["bytes"], pin["site"]["line"]) for pin in pins] == [wanted] * 4
    assert {pin["holder"] for pin in pins} == {"main() local tables[*]", "main() local table"}


def test_an_error_that_the_job_survives_is_reported_as_no_fault(tmp_path):
    traced = trace_program(tmp_path, PROGRAMS / "healthy/batch_size_search.py", flags=["--fail-on", "waste"])
    assert [(found["kind"], found["severity"]) for found in traced.report["findings"]] == [("oom", "info")]


def diff(good, bad, *options):
    return gpuleak(
        "diff", SAMPLES / f"{good}.gpuleak", SAMPLES / f"{bad}.gpuleak", *options, check=True
    ).stdout


def test_diff_names_the_site_that_differs_and_draws_it(tmp_path):
    found = json.loads(
        diff("fabric-loop-fixed", "fabric-loop", "--format", "json", "-o", tmp_path / "diff.svg")
    )
    (peak,) = [point for point in found["points"] if point["bad"]["at"] == "peak"]
    (change,) = peak["changes"]
    assert (change["site"]["line"], change["good_bytes"], change["bad_bytes"]) == (41, 0, 41_965_568)
    assert [finding["kind"] for finding in found["findings"]] == ["stale"]
    title, _, frames = svg_texts(tmp_path / "diff.svg")
    assert "+40.0 MiB beside the good run" in title
    assert dict(frames)["+40.0 MiB run_epoch (fabric_loop.py:41)"] == 41_965_568


def test_a_run_does_not_differ_from_itself():
    found = json.loads(diff("fabric-loop", "fabric-loop", "--format", "json"))
    assert found["findings"] == [] and not any(point["changes"] for point in found["points"])
    assert "do not differ" in diff("fabric-loop", "fabric-loop", "--format", "markdown")


def test_diff_finds_a_peak_that_shifted_over_the_same_floor(tmp_path):
    source = """
        import sys, torch
        for _ in range(8):
            batch = torch.ones(1 << 20, device="cuda")
            batch.repeat(int(sys.argv[1]))
    """
    good, bad = (trace_source(tmp_path, source, copies).folder for copies in (2, 10))
    (found,) = json.loads(gpuleak("diff", good, bad, "--format", "json").stdout)["findings"]
    assert (found["kind"], found["bytes"], found["site"]["line"]) == ("peak-shift", 32 * MIB, 4)
