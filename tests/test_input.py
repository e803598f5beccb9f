"""Folders, files and values as people really have and type them."""

import gzip
import json
import os
import pickle
import shutil
import subprocess

import pytest
from harness import GPULEAK, JOBS, MIB, PYTHON, SAMPLES, device, gpuleak, report_of, run, script, svg_texts
from terminal import opened

KEEP = SAMPLES / "fabric-loop-keep.gpuleak"
APPLE_DOUBLE = b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X        "


@pytest.fixture
def folder(tmp_path):
    """A run with one process."""
    (tmp_path / "run").mkdir()
    shutil.copy(KEEP, tmp_path / "run/process-7.gpuleak")
    return tmp_path / "run"


def figures(report):
    return [(process["events"], process["devices"]) for process in report["processes"]], report["findings"]


@pytest.mark.parametrize(
    ("name", "content", "is_loss"),
    [
        ("._process-7.gpuleak", APPLE_DOUBLE, False),
        (".DS_Store", b"\0\0\0\1Bud1", False),
        ("notes.gpuleak", b"[ ] to do", False),
        ("empty.gpuleak", b"", False),
        ("process-8.gpuleak", b"", True),
        ("process-8.gpuleak", bytes(4096), True),
        ("process-8.gpuleak", KEEP.read_bytes()[:12], True),
        ("renamed.gpuleak", b"\x89gpuleak\x63\0\0\0", True),
    ],
    ids=["apple", "finder", "text", "empty", "empty-trace", "zeroes", "header", "newer"],
)
def test_a_file_in_a_runs_folder_is_skipped_with_a_note(folder, name, content, is_loss):
    (folder / name).write_bytes(content)
    report = report_of(folder)
    (notice,) = report["notices"]
    assert notice.startswith(f"skipped {name}: ") and figures(report) == figures(report_of(KEEP))
    assert (report["complete"], "incomplete" in report["verdict"]) == (not is_loss, is_loss)


def test_every_command_shows_the_runs_notes(folder, tmp_path):
    (folder / "process-8.gpuleak").touch()
    for form in ("text", "markdown", "html"):
        assert "it is empty" in gpuleak("report", folder, "--format", form, check=True).stdout
    for command in (["flamegraph"], ["export", "--format", "perfetto"], ["diff", KEEP]):
        result = gpuleak(*command, folder, "-o", tmp_path / "output", check=True)
        assert "skipped process-8.gpuleak: it is empty" in result.stderr
    with opened(tmp_path) as terminal:
        terminal.start(GPULEAK, "tui", folder)
        terminal.shows("the run is incomplete")
        terminal.press("5")
        terminal.shows("skipped process-8.gpuleak: it is empty")
    assert gpuleak("report", folder, folder / "process-8.gpuleak").returncode == 2
    (folder / "process-7.gpuleak").unlink()
    result = gpuleak("report", folder)
    assert result.returncode == 2 and "no gpuleak trace" in result.stderr and "it is empty" in result.stderr


def test_a_copied_trace_counts_once_and_the_longer_copy_is_read(folder, tmp_path):
    shutil.copy(KEEP, folder / "process-7 (1).gpuleak")
    (folder / "a.gpuleak").write_bytes(KEEP.read_bytes()[: KEEP.stat().st_size // 2])
    backup = shutil.copytree(folder, tmp_path / "backup")
    for paths, copies in [([folder], 2), ([backup, folder, folder], 5), ([folder / "a.gpuleak", KEEP], 1)]:
        report = report_of(*paths)
        assert report["complete"] and figures(report) == figures(report_of(KEEP))
        assert ["is a copy of" in notice for notice in report["notices"]] == [True] * copies
    assert len(report_of(KEEP, SAMPLES / "fabric-loop.gpuleak")["processes"]) == 2


def test_a_snapshot_that_was_exported_into_its_run_is_not_counted(folder):
    gpuleak("export", folder, "--format", "torch-snapshot", "-o", folder / "rank0.pickle", check=True)
    report = report_of(folder)
    assert figures(report) == figures(report_of(KEEP)) and "rank0.pickle" in report["notices"][0]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The folder of PyTorch's snapshots, and its live and reserved bytes at each."""
    folder = tmp_path_factory.mktemp("snapshots")
    return folder, json.loads(run(*device(), PYTHON, JOBS / "snapshots.py", cwd=folder, check=True).stdout)


def save(snapshot, path):
    """In the form that the name asks for."""
    content = snapshot.read_bytes()
    if ".json" in path.suffixes:
        content = json.dumps(pickle.loads(content)).encode()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def live_by_rank(report):
    return [
        (process["rank"], process["devices"][0]["memory"]["live_bytes"]) for process in report["processes"]
    ]


@pytest.mark.parametrize(
    "pattern",
    [
        "rank{}.pickle",
        "snapshot_rank_{}.pickle.gz",
        "rank{}_memory_snapshot.pickle",
        "{}.pkl",
        "gpu{}.json.gz",
    ],
)
def test_a_folder_of_snapshots_is_one_run(recorded, tmp_path, pattern):
    source, facts = recorded
    names = ["good", "good", "bad"]
    for rank, name in enumerate(names):
        save(source / name, tmp_path / pattern.format(rank))
    (tmp_path / "config.json").write_text('{"lr": 0.1}')
    save(source / "bad", tmp_path / "backup.json")
    report = report_of(tmp_path)
    assert live_by_rank(report) == [(rank, facts[name][0]) for rank, name in enumerate(names)]
    assert [(finding["severity"], finding["ranks"]) for finding in report["findings"]] == [("leak", [2])]
    assert report["complete"] and [notice.split(":")[0] for notice in report["notices"]] == [
        "skipped config.json",
        "skipped backup.json",
    ]
    gpuleak("flamegraph", tmp_path, "--rank", 2, "-o", tmp_path / "x.svg", check=True)
    assert dict(svg_texts(tmp_path / "x.svg")[2])["all"] == facts["bad"][0]
    assert gpuleak("flamegraph", tmp_path, "-o", tmp_path / pattern.format(1)).returncode == 2

    (tmp_path / pattern.format(3)).write_bytes((tmp_path / pattern.format(0)).read_bytes()[:999])
    report = report_of(tmp_path)
    assert not report["complete"] and pattern.format(3) in report["notices"][0]


def test_snapshots_of_two_moments_get_no_ranks(recorded, tmp_path):
    save(recorded[0] / "good", tmp_path / "step0.pickle")
    save(recorded[0] / "bad", tmp_path / "step1.pickle")
    report = report_of(tmp_path)
    assert [process["rank"] for process in report["processes"]] == [None, None]
    assert "gpuleak diff" in report["notices"][0]
    assert "on cuda:0 in PyTorch snapshot step1.pickle" in gpuleak("report", tmp_path).stdout


def test_a_snapshot_saved_as_json_gives_the_pickles_report(recorded, tmp_path):
    source, facts = recorded
    snapshot = pickle.loads((source / "bad").read_bytes())
    indented = json.dumps(snapshot, indent=2, sort_keys=True)
    for content in [
        json.dumps(snapshot).encode(),
        gzip.compress(indented.encode()),
        ("\n" + indented).replace("\n", "\r\n").encode("utf-8-sig"),
        indented.encode("utf-16"),
    ]:
        (tmp_path / "x").write_bytes(content)
        assert figures(report_of(tmp_path / "x")) == figures(report_of(source / "bad"))
    (tmp_path / "x").write_text(json.dumps(snapshot["segments"]))
    assert live_by_rank(report_of(tmp_path / "x")) == [(0, facts["bad"][0])]
    (tmp_path / "x").write_text(indented[:5000])
    result = gpuleak("report", tmp_path / "x")
    assert result.returncode == 2 and "cannot be read as JSON: EOF" in result.stderr


def test_reports_and_pages_are_named_for_what_they_are(recorded, tmp_path):
    source = """
        import pickle, sys
        from torch.cuda import _memory_viz
        print(_memory_viz.trace_plot(pickle.load(open(sys.argv[1], "rb"))))
    """
    gpuleak("flamegraph", KEEP, "-o", tmp_path / "x.svg", check=True)
    for text, words in [
        (run(PYTHON, script(tmp_path, source), recorded[0] / "good", check=True).stdout, "_memory_viz"),
        (gpuleak("report", KEEP, "--format", "json").stdout, "gpuleak's JSON report"),
        (gpuleak("report", KEEP, "--format", "html").stdout, "gpuleak's HTML report"),
        (gpuleak("report", KEEP, "--format", "markdown").stdout, "gpuleak's Markdown report"),
        (gpuleak("report", KEEP).stdout, "gpuleak's text report"),
        (gpuleak("diff", KEEP, KEEP, "--format", "json").stdout, "gpuleak diff"),
        ((tmp_path / "x.svg").read_text(), "SVG picture"),
    ]:
        (tmp_path / "x").write_text(text)
        result = gpuleak("report", tmp_path / "x")
        (line,) = result.stderr.splitlines()
        assert result.returncode == 2 and words in line and "; open the " in line


def stacks_with_long_common_ends():
    frames = [{"filename": "a.py", "line": line, "name": "f"} for line in range(1, 1001)]
    history = [{"action": "alloc", "size": 1, "frames": [frames[0]] * 2000 + [frame]} for frame in frames]
    return pickle.dumps({"segments": [], "device_traces": [history]})


def repeated(opcodes, start=b"", count=30_000_000):
    return lambda: b"\x80\x04" + start + opcodes * (count // len(opcodes)) + b"."


OVERSIZED = {
    "lists": repeated(b"]", count=190_000_000),
    "dicts": repeated(b"}\x94"),
    "strings": repeated(b"\x8c\x00"),
    "memo": repeated(b"\x94", b"N"),
    "stack": repeated(b"N"),
    "references": repeated(b"(" + b"h\x00" * 999 + b"e", b"]\x94", 60_000_000),
    "frames": stacks_with_long_common_ends,
    "json-lists": lambda: b"[" + b"[]," * 10_000_000,
    "json-string": lambda: b'["' + b"a" * 60_000_000,
}
# Its own peak would count the memory of the test's process, from before the exec.
PEAK_OF = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:]).returncode
print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


@pytest.mark.parametrize("kind", OVERSIZED)
def test_a_small_file_cannot_take_much_memory(tmp_path, kind):
    (tmp_path / "x.gz").write_bytes(gzip.compress(OVERSIZED[kind](), 6))
    result = run(PYTHON, "-c", PEAK_OF, GPULEAK, "report", tmp_path / "x.gz")
    status, peak = map(int, result.stdout.split())
    assert status == 2 and "the limit of" in result.stderr and peak < 200 * MIB


@pytest.mark.full
def test_large_snapshots_of_pytorchs_are_within_the_limit(tmp_path):
    source = """
        import gzip, pickle, random, torch
        def deep(depth):
            return deep(depth - 1) if depth else [torch.empty(8, device="cuda").shape for _ in range(15_000)]
        def varied(depth):
            if depth == 0:
                return torch.empty(8, device="cuda")
            if random.random() < 0.5:
                return varied(depth - 1)
            return varied(depth - 1)
        def save(name):
            content = pickle.dumps(torch.cuda.memory._snapshot())
            open(name, "wb").write(content)
            open(name + ".gz", "wb").write(gzip.compress(content))
        torch.cuda.memory._record_memory_history(stacks="python")
        deep(900)
        save("deep")
        torch.cuda.memory._record_memory_history(stacks="python", clear_history=True)
        for _ in range(15_000):
            varied(40)
        save("varied")
    """
    run(*device(), PYTHON, script(tmp_path, source), cwd=tmp_path, check=True)
    for name in ("deep", "deep.gz", "varied", "varied.gz"):
        assert report_of(tmp_path / name)["processes"][0]["events"] == 30_000


def folded(tmp_path, *options, trace=KEEP):
    gpuleak("export", trace, "--format", "Folded", "-o", tmp_path / "x", *options, check=True)
    return (tmp_path / "x").read_text()


def test_values_as_people_type_them(tmp_path):
    plain = folded(tmp_path, "--device", "0", "--at", "fabric:3", "--since", "step:1", "--memory", "live")
    for name in ("cuda:0", "CUDA:0", "gpu0", " GPU 0 "):
        options = ["--device", name, "--at", " Fabric: 3 ", "--since", "STEP:1", "--memory", "Live"]
        assert folded(tmp_path, *options) == plain
    assert folded(tmp_path, "--at", "Peak") == folded(tmp_path, "--at", "peak") != plain
    for command in (["report", KEEP], ["diff", KEEP, KEEP, "--device", "cuda:0"]):
        for typed, meant in [("md", "markdown"), ("MD", "markdown"), ("txt", "text"), ("JSON", "json")]:
            expected = gpuleak(*command, "--format", meant, check=True).stdout
            assert gpuleak(*command, "--format", typed, check=True).stdout == expected
    assert gpuleak("report", KEEP, "--fail-on", "Leak").returncode == 3
    gpuleak("trace", "--backend", "CUPTI", "--fail-on", "WASTE", "true", cwd=tmp_path, check=True)
    gpuleak("completions", "Bash", check=True)
    for name in ("cpu", "cuda", "cuda:0,1", "cuda:-1"):
        assert "such as 0 or cuda:0" in gpuleak("diff", KEEP, KEEP, "--device", name).stderr


def test_a_user_marks_name_keeps_its_case(tmp_path):
    thinned = SAMPLES.parent / "tests/formats/version-1-thinned.gpuleak"
    assert "at user:200 " in folded(tmp_path, "--at", "User: turn 199 ", trace=thinned)
    result = gpuleak("flamegraph", thinned, "--at", "user:Turn 199", "-o", tmp_path / "x.svg")
    assert "no mark named Turn 199" in result.stderr


def test_a_picture_that_is_no_svg_is_refused_before_the_trace_is_read(tmp_path):
    for name in ("x.png", "x.JPG", "x.pdf"):
        for command in (["flamegraph", "missing"], ["diff", "missing", "missing"]):
            result = gpuleak(*command, "-o", name, cwd=tmp_path)
            assert result.returncode == 2 and "only SVG" in result.stderr and "-o x.svg" in result.stderr
    assert not list(tmp_path.iterdir())
    for name in ("x.html", "x.SVG", "step.3", "graph"):
        gpuleak("flamegraph", KEEP, "-o", tmp_path / name, check=True)


def test_a_run_is_not_started_for_a_picture(tmp_path):
    result = gpuleak("trace", "-o", "x.png", "--", "touch", "started", cwd=tmp_path)
    assert result.returncode == 2 and "-o names the run's folder, not a picture" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("typed", "mode", "first_line", "status", "better"),
    [
        ("repro.py", 0o644, "", 127, "python repro.py"),
        ("./repro.py", 0o644, "", 126, "python ./repro.py"),
        ("./repro.py", 0o755, "", 126, "python ./repro.py"),
        ("./repro.py", 0o755, "#!/bin/sh\r\n", 127, "python ./repro.py"),
        ("train.sh", 0o755, "#!/bin/sh\n", 127, "./train.sh"),
    ],
)
def test_a_script_that_cannot_be_run_gets_the_command_that_would(
    tmp_path, typed, mode, first_line, status, better
):
    (tmp_path / typed).write_bytes(f"{first_line}exit(5)\n".encode())
    (tmp_path / typed).chmod(mode)
    result = gpuleak("trace", typed, "--name", "a b", cwd=tmp_path, stdin=subprocess.DEVNULL)
    assert result.returncode == status and len(os.listdir(tmp_path)) == 1
    assert result.stderr.endswith(f"; try: gpuleak trace -- {better} --name 'a b'\n")


def test_a_script_with_an_interpreter_line_runs(tmp_path):
    script(tmp_path, f"#!{PYTHON}\nexit(5)").chmod(0o755)
    assert gpuleak("trace", "./job.py", cwd=tmp_path).returncode == 5
