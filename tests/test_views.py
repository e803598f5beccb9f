"""Reports and flamegraphs, from traces that were recorded elsewhere and from hostile jobs."""

import pickle
import re
import shutil

import pytest
from harness import ROOT, SAMPLES, WITH_JOBS, gpuleak, report_of, svg_texts, trace_source

KEEP = SAMPLES / "fabric-loop-keep.gpuleak"


def test_a_trace_of_format_version_1_opens_whole():
    report = report_of(ROOT / "tests/formats/version-1.gpuleak")
    assert (report["schema"], report["complete"]) == (1, True)
    (process,) = report["processes"]
    assert (process["rank"], process["simulated"], process["lost_events"]) == (0, True, 0)
    fabrics = [mark["devices"][0] for mark in process["marks"] if mark["kind"] == "fabric"]
    assert [figures["live_bytes"] for figures in fabrics] == [18_087_936] * 4
    peak = process["devices"][0]["peak"]
    assert peak["live_bytes"] == 270_405_632
    (loaded,) = [found for found in peak["sites"] if "torch.load" in found["site"]["source"]]
    assert (loaded["bytes"], loaded["site"]["file"], loaded["site"]["line"]) == (
        41_965_568,
        "fabric_loop.py",
        41,
    )


def test_a_thinned_trace_of_format_version_1_opens_whole():
    """Its job kept 8 KiB in each of 200 turns, and had 1 GiB for a moment in turn 90."""
    report = report_of(ROOT / "tests/formats/version-1-thinned.gpuleak")
    (process,), (finding,) = report["processes"], report["findings"]
    marks = [(mark["name"], mark["devices"][0]["live_bytes"]) for mark in process["marks"] if "name" in mark]
    assert marks == [(f"turn {turn}", (turn + 1) * 8192) for turn in range(200)]
    assert process["devices"][0]["peak"]["live_bytes"] == (1 << 30) + 91 * 8192
    assert (finding["bytes"], finding["bytes_per_iteration"]) == (200 * 8192, 8192)


def test_a_trace_of_format_version_2_opens_whole(tmp_path):
    """Its job trained Linear(100, 300), GELU and Linear(300, 10) with Adam, on 5,000 rows. Then it made
    333 floats on another stream and 777 in a pool, and printed that stream, that pool and its peak."""
    trace = ROOT / "tests/formats/version-2.gpuleak"
    report = report_of(trace)
    peak = report["processes"][0]["devices"][0]["peak"]
    assert report["complete"] and not peak["roles_inferred"]
    assert (peak["live_bytes"], peak["phase"]) == (39_784_960, "backward")
    weights = (101 * 300 + 301 * 10) * 4
    state = [peak["requested_roles"][role] for role in ("weights", "gradients", "optimizer_state")]
    assert state == [weights, weights, 2 * weights]
    modules = {(module["name"], module["class"]) for module in peak["modules"]}
    assert modules == {("0", "Linear"), ("1", "GELU"), ("2", "Linear")}
    assert "float32 [5000, 300]" in gpuleak("report", trace, check=True).stdout

    gpuleak("export", trace, "--format", "torch-snapshot", "-o", tmp_path / "x.pickle", check=True)
    events = pickle.loads((tmp_path / "x.pickle").read_bytes())["device_traces"][0]
    made = [
        (event["size"], event["stream"], event["pool_id"]) for event in events if event["action"] == "alloc"
    ]
    assert made[-2:] == [(333 * 4, 94450471658000, (0, 0)), (777 * 4, 0, (0, 1))]


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*.gpuleak")), ids=lambda path: path.stem)
def test_every_view_of_a_sample_says_that_it_is_simulated(tmp_path, sample):
    assert "(simulated)" in gpuleak("report", sample, check=True).stdout
    assert report_of(sample)["complete"]
    gpuleak("export", sample, "--format", "folded", "-o", tmp_path / "x.txt", check=True)
    assert "(simulated)" in (tmp_path / "x.txt").read_text()
    for moment in (["--at", "peak"], ["--since", "exit"]):
        gpuleak("flamegraph", sample, *moment, "-o", tmp_path / "x.svg", check=True)
        title, subtitle, _ = svg_texts(tmp_path / "x.svg")
        assert "cuda:0 (simulated)" in title and re.match(r"python \w+\.py.* run \d+", subtitle)


def test_replaying_to_a_mark_gives_the_marks_own_figure(tmp_path):
    for mark in report_of(KEEP)["processes"][0]["marks"]:
        gpuleak(
            "flamegraph",
            KEEP,
            "--at",
            f"{mark['kind']}:{mark['index']}",
            "-o",
            tmp_path / "x.svg",
            check=True,
        )
        assert dict(svg_texts(tmp_path / "x.svg")[2])["all"] == mark["devices"][0]["live_bytes"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--at", "fabric:9"], "no mark fabric:9; it has fabric:1 to fabric:4"),
        (["--at", "oom"], "no mark oom"),
        (["--at", "step:0"], "a number from 1"),
        (["--at", "stop"], "KIND is one of"),
        (["--at", "step:1", "--since", "fabric"], "--since fabric:4 comes after --at step:1"),
        (["--device", "3"], "did not use cuda:3"),
        (["--rank", "3"], "no such process"),
    ],
)
def test_a_bad_selection_names_the_cause(tmp_path, options, words):
    result = gpuleak("flamegraph", KEEP, *options, "-o", tmp_path / "x.svg")
    assert result.returncode == 2 and words in result.stderr
    assert not list(tmp_path.iterdir())


def test_what_is_no_trace_gets_one_line(tmp_path):
    (tmp_path / "newer").write_bytes(b"\x89gpuleak\x63\0\0\0")
    (tmp_path / "empty").touch()
    for path, words in [
        (ROOT / "Makefile", "not a gpuleak trace"),
        (tmp_path / "empty", "not a gpuleak trace"),
        (tmp_path / "missing", "No such file"),
        (tmp_path / "newer", "upgrade"),
        (tmp_path, "holds no gpuleak trace"),
    ]:
        result = gpuleak("report", path)
        (line,) = result.stderr.splitlines()
        assert result.returncode == 2 and str(path) in line and words in line


def test_a_trace_is_not_written_over(tmp_path):
    copy = shutil.copy(KEEP, tmp_path / "renamed")
    assert gpuleak("flamegraph", copy, "-o", copy).returncode == 2
    assert copy.read_bytes() == KEEP.read_bytes()


def test_a_cut_trace_gives_what_is_sound(tmp_path):
    def stored_marks(report):
        return [mark for mark in report["processes"][0]["marks"] if mark["kind"] != "loop"]

    whole, marks = KEEP.read_bytes(), stored_marks(report_of(KEEP))
    counts = []
    for length in range(12, len(whole), len(whole) // 40):
        (tmp_path / "cut").write_bytes(whole[:length])
        report = report_of(tmp_path / "cut")
        found = stored_marks(report)
        assert not report["complete"] and re.search("cut short|no end", report["processes"][0]["notices"][0])
        assert [mark["seconds"] for mark in found] == [mark["seconds"] for mark in marks[: len(found)]]
        counts.append(len(found))
    assert counts == sorted(counts) and counts[-1] > 10


def test_text_from_the_job_stays_text(tmp_path, probe):
    source = r"""
        import probe
        name = "# <script>alert(1)</script>;&\x1b[2J\n\udcff 12"
        code = compile("probe.library.change(None, 512, 0)", f"/{name}.py", "exec").replace(co_name=name)
        exec(code)
    """
    traced = trace_source(tmp_path, source, probe, "]]>--><b>\x07", env=WITH_JOBS)
    assert not re.search(r"[\x00-\x09\x0b-\x1f]", traced.result.stderr)
    frames = svg_texts(traced.folder / "peak.svg")[2]
    assert [size for _, size in frames] == [512] * 3
    assert any("<script>alert(1)</script>" in label for label, _ in frames)
    assert (traced.folder / "peak.svg").read_text().count("<script") == 1


@pytest.mark.full
def test_thousands_of_marks_flood_nothing(tmp_path):
    source = """
        import lightning, torch
        optimizer = torch.optim.SGD([torch.zeros(1, device="cuda", requires_grad=True)])
        for turn in range(3000):
            optimizer.step()
            optimizer.load_state_dict(optimizer.state_dict())
            try:
                torch.empty(1 << 40, device="cuda")
            except torch.OutOfMemoryError:
                pass
        for turn in range(300):
            lightning.Fabric(accelerator="cuda", devices=1)
    """
    traced = trace_source(tmp_path, source)
    assert [len(traced.marks(kind)) for kind in ("step", "resume", "oom", "fabric")] == [
        3000,
        3000,
        3000,
        300,
    ]
    steps = re.findall(r"^gpuleak: step:(\d+) on", traced.result.stderr, re.MULTILINE)
    assert steps == [str(2**power) for power in range(12)]
    assert len(traced.result.stderr.splitlines()) < 400 and len(list(traced.folder.iterdir())) < 90
    assert (traced.folder / "oom-3000.svg").exists()
