"""What gpuleak says and writes while the job is still running."""

import json
import time

import pytest
from attaching import tell
from harness import JOBS, MIB, PYTHON, line_of, script, wait_until
from watching import tracing

TRAINS = JOBS / "on_request.py"


def written(running, name="report.json"):
    path = running.folder / name
    return json.loads(path.read_text()) if path.exists() else {}


def test_a_leak_is_told_once_and_the_report_follows_the_job(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/report.md").write_text("the user's own")
    with tracing(tmp_path, PYTHON, TRAINS) as running:
        running.wait_to_say(
            rf"found after .*\n.*1\.0 MiB per iteration.*\n.*on_request.py:{line_of(TRAINS, 'append')}"
        )
        early = written(running)
        assert (early["outcome"], early["complete"], early["findings"][0]["bytes"]) == (
            "leak",
            False,
            120 * MIB,
        )
        assert "still running" in (running.folder / "report.txt").read_text()
        tell(running.process, 30)
        wait_until(lambda: written(running)["findings"][0]["bytes"] == 150 * MIB)
        running.end()
    assert running.said().count("found after") == 1 and written(running)["complete"]
    names = {"report.2.md", "report.html", "report.json", "report.md", "report.txt"}
    assert {path.name for path in running.folder.glob("report*")} == names
    assert "still running" not in (running.folder / "report.2.md").read_text()
    assert (running.folder / "report.md").read_text() == "the user's own"
    assert not list(running.folder.glob(".*"))


@pytest.mark.full
def test_a_finding_that_ends_is_withdrawn(tmp_path):
    source = """
        import torch
        model, results = torch.nn.Linear(512, 512).cuda().requires_grad_(False), []
        for epoch in range(4):
            for batch in range(100):
                results.append(model(torch.ones(512, 512, device="cuda")))
            if epoch == 0:
                input()
            results.clear()
        input()
    """
    with tracing(tmp_path, PYTHON, script(tmp_path, source)) as running:
        running.wait_to_say("found after")
        print(file=running.process.stdin, flush=True)
        running.wait_to_say("the growth at job.py:5 is no longer a finding")


@pytest.mark.full
@pytest.mark.parametrize(("flags", "arguments"), [(["--ignore", "history*"], []), ([], ["--bounded"])])
def test_nothing_is_told_that_the_report_would_not_have(tmp_path, flags, arguments):
    with tracing(tmp_path, PYTHON, TRAINS, *arguments, flags=flags) as running:
        assert wait_until(lambda: written(running))["findings"] == []
        # Two more reports are due by then.
        time.sleep(8)
        running.end()
    assert "found after" not in running.said()


@pytest.mark.full
def test_an_idle_job_has_not_died_of_the_failure_that_it_caught(tmp_path):
    source = """
        import torch
        kept = torch.ones(8, device="cuda")
        try:
            torch.empty(1 << 42, device="cuda")
        except torch.OutOfMemoryError:
            input()
    """
    with tracing(tmp_path, PYTHON, script(tmp_path, source)) as running:
        report = wait_until(lambda: written(running).get("findings") and written(running))
    assert report["outcome"] != "out-of-memory" and report["findings"][0]["severity"] == "info"
