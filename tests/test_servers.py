"""Verdicts on servers under concurrent requests. servers/serving.py says how each states what it leaks."""

import importlib.util
import json
from pathlib import Path

import pytest
from harness import PYTHON, ROOT, require_installed, trace

SERVERS = ROOT / "tests/servers"
FRAMEWORKS = ROOT / "target/servers"
# One with async endpoints, and one with sync endpoints.
QUICK = ["fastapi_async_two_tensors", "fastapi_sync_dict"]
OWN_STREAMS = "fastapi_thread_streams"


def kept_lines(program):
    lines = enumerate(program.read_text().splitlines(), 1)
    return {(program.name, number) for number, line in lines if line.endswith("# kept")}


def servers(leaking):
    cases = [
        pytest.param(path, id=path.stem, marks=[] if path.stem in QUICK else [pytest.mark.full])
        for path in sorted(SERVERS.glob("*.py"))
        if path.stem not in ("serving", OWN_STREAMS) and bool(kept_lines(path)) == leaking
    ]
    return pytest.mark.parametrize("program", cases)


def trace_server(folder, program):
    """A program's name starts with its framework's."""
    framework, env = program.stem.split("_")[0], {}
    if framework == "fastapi":
        require_installed(importlib.util.find_spec(framework), framework)
    elif framework != "stdlib":
        require_installed((FRAMEWORKS / "installed").exists(), framework)
        env["PYTHONPATH"] = str(FRAMEWORKS)
    traced = trace(folder, PYTHON, program, env=env)
    traced.assert_sound()
    return traced


@servers(leaking=True)
def test_a_leak_is_measured_for_each_request(tmp_path, program):
    traced = trace_server(tmp_path, program)
    answer = json.loads(traced.result.stdout)
    assert [found["severity"] for found in traced.faults] == ["leak"]
    (leak,) = traced.faults
    sites = [part["site"] for part in leak["sites"]]
    assert leak["site"] in sites
    assert {(Path(site["file"]).name, site["line"]) for site in sites} == kept_lines(program)
    assert leak["bytes"] == pytest.approx(answer["bytes"], rel=0.1)
    assert leak["bytes_per_iteration"] == pytest.approx(answer["bytes"] / answer["iterations"], rel=0.1)


@servers(leaking=False)
def test_a_healthy_server_gets_no_leak_and_no_waste(tmp_path, program):
    traced = trace_server(tmp_path, program)
    assert traced.faults == []
    assert traced.report["outcome"] == "clean"


@pytest.mark.full
def test_a_stream_in_each_thread_wastes_only_its_cublas_workspace(tmp_path):
    traced = trace_server(tmp_path, SERVERS / f"{OWN_STREAMS}.py")
    # How many threads the pool starts depends on timing, and a few workspaces are not worth a finding.
    found = [(fault["severity"], fault["kind"], "cuBLAS" in fault["holder"]) for fault in traced.faults]
    assert found in ([], [("waste", "held-natively", True)])
