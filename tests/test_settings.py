"""Whose code is the user's, `--own`, `--ignore`, and the same in pyproject.toml."""

import json
import pickle
import shutil

import pytest
from attaching import attached, job, needs_privilege, tell
from harness import (
    GPULEAK,
    PYTHON,
    ROOT,
    SAMPLES,
    device,
    gpuleak,
    report_of,
    run,
    script,
    trace,
    trace_source,
)
from terminal import opened

# The library allocates, and the server keeps what it gives.
LIBRARY = """
    import torch
    def make():
        return torch.empty(1 << 20, device="cuda")
"""
SERVER = """
    import multiprocessing, tiny_lib
    kept = []
    def main():
        for _ in range(30):
            tiny_lib.make()
            kept.append(tiny_lib.make())
    def in_worker():
        worker = multiprocessing.get_context("spawn").Process(target=main)
        worker.start()
        worker.join()
"""
LEAK = """
    import torch
    history = []
    for _ in range(30):
        history.append(torch.empty(1 << 20, device="cuda"))
"""


def install(folder):
    (folder / "my_server").mkdir(parents=True)
    script(folder, LIBRARY, "tiny_lib.py")
    script(folder, SERVER, "my_server/api.py")
    script(folder, "from my_server.api import main\nmain()", "my_server/__main__.py")
    script(
        folder,
        "from my_server.api import in_worker\nif __name__ == '__main__':\n    in_worker()",
        "my_server/pool.py",
    )
    return {"PYTHONPATH": str(folder)}


def set_up(folder, settings):
    (folder / "pyproject.toml").write_text(f"[tool.gpuleak]\n{settings}\n")


def assert_is_the_servers(finding):
    assert (finding["site"]["file"], finding["site"]["source"]) == (
        "my_server/api.py",
        "kept.append(tiny_lib.make())",
    )
    assert finding["holder"] == "my_server.api.kept[*]"


@pytest.mark.parametrize(
    "command",
    [["-um", "my_server"], ["site-packages/my_server/__main__.py"], ["bin/serve"], ["-m", "my_server.pool"]],
    ids=["module", "path", "console script", "worker"],
)
def test_an_installed_application_is_the_users(tmp_path, command):
    env = install(tmp_path / "site-packages")
    (tmp_path / "bin").mkdir()
    script(tmp_path, "import sys\nfrom my_server.api import main\nsys.exit(main())", "bin/serve")
    (finding,) = trace(tmp_path, PYTHON, *command, env=env).faults
    assert_is_the_servers(finding)


def test_own_makes_a_package_the_users_and_an_unseen_one_gets_a_note(tmp_path):
    env = install(tmp_path / "site-packages")
    set_up(tmp_path, "own = 'elsewhere'")
    source = "from my_server.api import main\nmain()"
    assert trace_source(tmp_path, source, env=env).faults[0]["site"]["file"] == "job.py"
    traced = trace_source(tmp_path, source, env=env, flags=["--own", "My-Server", "--own", "my_sever"])
    assert_is_the_servers(traced.faults[0])
    notes = [line for line in traced.result.stderr.splitlines() if "--own" in line]
    assert len(notes) == 1 and "--own my_sever matched no code that allocated GPU memory" in notes[0]


def test_a_distribution_outside_site_packages_is_a_library(tmp_path):
    env = install(tmp_path / "vendor")
    (tmp_path / "vendor/tiny_lib-1.0.dist-info").mkdir()
    (tmp_path / "vendor/my_server-1.0.dist-info").mkdir()
    (finding,) = trace(tmp_path, PYTHON, "-m", "my_server", env=env).faults
    assert_is_the_servers(finding)


@needs_privilege
def test_the_flags_apply_to_attach(tmp_path):
    env = install(tmp_path / "site-packages")
    source = """
        from my_server import api
        api.tiny_lib.make()
        while input("ready\\n"):
            api.main()
    """
    with (
        job(tmp_path, PYTHON, script(tmp_path, source), env=env) as server,
        attached(tmp_path, server.pid, "--own", "my_server", "--ignore", "api.py") as tracer,
    ):
        tell(server, "go")
        traced = tracer.interrupt()
    (ignored,) = json.loads((traced.folder / "report.json").read_text())["ignored"]
    assert ignored["site"]["file"] == "my_server/api.py"


def test_own_applies_to_a_snapshot(tmp_path):
    frames = [
        {"filename": f"/env/site-packages/{name}.py", "line": 1, "name": "f"}
        for name in ("tiny_lib", "server")
    ]
    block = {
        "address": 512,
        "size": 512,
        "requested_size": 512,
        "state": "active_allocated",
        "frames": frames,
    }
    segment = {"device": 0, "address": 512, "total_size": 512, "stream": 0, "blocks": [block]}
    (tmp_path / "a.pickle").write_bytes(pickle.dumps({"segments": [segment], "device_traces": [[]]}))

    def site():
        report = json.loads(gpuleak("report", "a.pickle", "--format", "json", cwd=tmp_path).stdout)
        return report["processes"][0]["devices"][0]["last"]["sites"][0]["site"]["file"]

    assert site() == "tiny_lib.py"
    set_up(tmp_path, "own = ['server']")
    assert site() == "server.py"


@pytest.fixture(scope="module")
def leak(tmp_path_factory):
    flags = ["--fail-on", "leak", "--ignore", "history"]
    return trace_source(tmp_path_factory.mktemp("leak"), LEAK, flags=flags)


def test_an_ignored_finding_is_listed_and_counts_for_nothing(leak):
    saved = json.loads((leak.folder / "report.json").read_text())
    assert (saved["verdict"], saved["findings"], saved["notices"]) == ("no leak, no waste", [], [])
    assert saved["ignored"] == [{**leak.faults[0], "pattern": "history"}]
    for format in ("text", "markdown", "html"):
        result = gpuleak(
            "report", leak.folder, "--format", format, "--fail-on", "leak", "--ignore", "job.py:4"
        )
        (line,) = [line for line in result.stdout.splitlines() if "Ignored by" in line]
        assert result.returncode == 0 and "growth" in line and "history[*]" in line


def test_only_a_flag_that_matched_nothing_gets_a_note(leak, tmp_path):
    set_up(tmp_path, "ignore = ['stale']")
    flags = ["--format", "json", "--fail-on", "leak", "--ignore", "story"]
    result = gpuleak("report", leak.folder, *flags, cwd=tmp_path)
    assert result.returncode == 3
    assert json.loads(result.stdout)["notices"] == ["--ignore story matched no finding"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_is_found_from_below_however_it_was_saved(leak, tmp_path, encoding):
    (tmp_path / "pyproject.toml").write_bytes('[tool.gpuleak]\r\nignore = "Growth"\r\n'.encode(encoding))
    (tmp_path / "below").mkdir()
    result = gpuleak("report", leak.folder, "--fail-on", "leak", cwd=tmp_path / "below")
    assert result.returncode == 0 and "Ignored by Growth" in result.stdout


def test_the_file_applies_to_diff_and_the_live_view(tmp_path):
    bad = SAMPLES / "fabric-loop-keep.gpuleak"
    assert report_of(bad)["findings"]
    set_up(tmp_path, "ignore = '*'")
    result = gpuleak("diff", SAMPLES / "fabric-loop-fixed.gpuleak", bad, "--format", "json", cwd=tmp_path)
    diff = json.loads(result.stdout)
    assert diff["ignored"] and not diff["findings"]
    with opened(tmp_path) as terminal:
        terminal.start(GPULEAK, "tui", bad)
        terminal.shows("no leak, no waste")


@pytest.mark.parametrize(
    ("settings", "flags", "named"),
    [
        ("ignored = []", [], ["pyproject.toml", "ignored"]),
        ("own = [true]", [], ["pyproject.toml", "own", "true"]),
        ("ignore = ['kind:leek']", [], ["pyproject.toml", "leek"]),
        ("own = [", [], ["pyproject.toml", "line 2"]),
        ("", ["--ignore", ""], ["--ignore", "empty"]),
        ("", ["--own", "a,b"], ["--own", "a,b"]),
    ],
)
def test_a_bad_setting_is_named_before_the_job_starts(tmp_path, settings, flags, named):
    set_up(tmp_path, settings)
    result = gpuleak("trace", *flags, "--", "touch", "started", cwd=tmp_path)
    assert result.returncode == 2 and all(word in result.stderr for word in named), result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["pyproject.toml"]


def test_a_broken_file_without_our_table_stops_nothing(tmp_path):
    (tmp_path / "pyproject.toml").write_bytes(b"[project\nname = \xff\ndependencies = ['gpuleak']")
    assert gpuleak("trace", "--", "touch", "started", cwd=tmp_path).returncode == 0
    assert (tmp_path / "started").exists()


def test_the_file_applies_to_track_and_pytest(tmp_path):
    env = {**install(tmp_path / "site-packages"), "GPULEAK_BINARY": GPULEAK}
    shutil.copytree(ROOT / "python/gpuleak", tmp_path / "site-packages/gpuleak")
    set_up(tmp_path, "own = ['my_server']\nignore = ['CACHE', 'kind:growth']")
    source = """
        import gpuleak, pytest, torch
        from my_server import api
        CACHE, OTHER = [], []
        def test_track():
            with gpuleak.track() as run:
                api.main()
            (survivor,) = run.survivors
            assert (survivor.site.file, run.findings) == ("my_server/api.py", [])
        @pytest.mark.no_gpu_leak
        def test_by_holder(tmp_path, monkeypatch):
            monkeypatch.chdir("/")
            CACHE.append(torch.empty(1 << 20, device="cuda"))
        @pytest.mark.no_gpu_leak
        def test_by_kind():
            api.main()
        @pytest.mark.no_gpu_leak
        def test_not_ignored():
            OTHER.append(torch.empty(1 << 20, device="cuda"))
    """
    command = ["-m", "pytest", "-p", "gpuleak.pytest_plugin", "-rf", script(tmp_path, source, "test_it.py")]
    output = run(*device(), PYTHON, *command, cwd=tmp_path, env=env).stdout
    assert "1 failed, 3 passed" in output and "FAILED test_it.py::test_not_ignored" in output, output
