"""What is made of findings: exit statuses, the first screen, Markdown and failed allocations."""

import socket

import pytest
from harness import MIB, PYTHON, SAMPLES, gpuleak, line_of, script, trace
from test_programs import PROGRAMS, trace_program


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
