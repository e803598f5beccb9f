"""PyTorch's snapshots in, and other tools' formats out."""

import gzip
import json
import pickle
import random
import re

import pytest
from harness import JOBS, MIB, PYTHON, ROOT, SAMPLES, Traced, device, gpuleak, line_of, report_of, run, script
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

KEEP = SAMPLES / "fabric-loop-keep.gpuleak"
SHARED = ROOT.parent / "shared/snapshots"
RECORDS = JOBS / "snapshots.py"
LEAK_LINE = line_of(RECORDS, "history.append")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("snapshots")
    return folder, json.loads(run(*device(), PYTHON, RECORDS, cwd=folder, check=True).stdout)


def totals(path):
    memory = report_of(path)["processes"][0]["devices"][0]["memory"]
    return [memory["live_bytes"], memory["live_bytes"] + memory["cached_bytes"]]


def dumped(folder, content, protocol=4):
    (folder / "x.pickle").write_bytes(pickle.dumps(content, protocol))
    return folder / "x.pickle"


def test_snapshots_open_wherever_a_trace_does(recorded, tmp_path):
    folder, facts = recorded
    assert {name: totals(folder / name) for name in facts} == facts
    (tmp_path / "bad.gz").write_bytes(gzip.compress((folder / "bad").read_bytes()))
    (finding,) = report_of(tmp_path / "bad.gz")["findings"]
    assert (finding["severity"], finding["site"]["line"], finding["bytes_per_iteration"]) == (
        "leak",
        LEAK_LINE,
        MIB,
    )
    assert not report_of(folder / "good")["findings"]
    assert all(finding["severity"] == "info" for finding in report_of(folder / "ring")["findings"])
    assert re.search(
        rf"\+20.0 MiB.*snapshots.py:{LEAK_LINE}",
        gpuleak("diff", folder / "good", folder / "bad", check=True).stdout,
    )
    for name in facts:
        gpuleak("flamegraph", folder / name, "--at", "peak", "-o", tmp_path / "x.svg", check=True)
        gpuleak("report", folder / name, "--format", "html", check=True)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_the_forms_of_older_versions(tmp_path, protocol):
    frames = [{"filename": "a.py", "line": 3, "name": "f"}]
    blocks = [
        {
            "size": 1024,
            "state": "active_allocated",
            "history": [{"addr": 1 << 47, "real_size": 1000, "frames": frames}],
        },
        {"size": 512, "state": "inactive"},
    ]
    segments = [{"device": 0, "address": 1 << 47, "segment_type": "small", "blocks": blocks}]
    history = [
        {"action": "free_requested", "addr": 9, "size": 5000},
        {"action": "snapshot", "addr": 0, "size": 0},
    ]
    for content, peak in [(segments, 1024), ({"segments": segments, "device_traces": [history]}, 6144)]:
        (found,) = report_of(dumped(tmp_path, content, protocol))["processes"][0]["devices"]
        assert (totals(tmp_path / "x.pickle"), found["peak"]["live_bytes"]) == ([1024, 1536], peak)
        assert found["last"]["sites"][0]["site"]["line"] == 3


@pytest.mark.parametrize(
    ("name", "expected"),
    [("training", [6_874_481_152, 25_178_406_912]), ("no_frames", [16_397_578_240, 17_133_731_840])],
)
def test_snapshots_from_real_gpus(name, expected):
    if not SHARED.exists():
        pytest.skip("these snapshots are other people's, and no part of the project")
    assert totals(SHARED / f"{name}.pickle") == expected
    assert all(finding["severity"] == "info" for finding in report_of(SHARED / f"{name}.pickle")["findings"])


def test_a_pickle_runs_no_code_and_other_pickles_get_one_line(tmp_path):
    class Runs:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    ring, deep = [], []
    ring.append(ring)
    for _ in range(150):
        deep = [deep, 1]
    segment = {"address": 0, "blocks": [{"size": 1, "state": "inactive"}] * 30_000}
    for content, words in [
        (Runs(), "none of it was run"),
        ({"a": 1}, "not a PyTorch"),
        (ring, "not a PyTorch"),
        (deep, "nested"),
        ([segment] * 30_000, "not a PyTorch"),
    ]:
        result = gpuleak("report", dumped(tmp_path, content))
        assert (result.returncode, result.stderr.count("\n")) == (2, 1) and words in result.stderr
    assert not (tmp_path / "ran").exists()


def test_a_damaged_snapshot_never_crashes(recorded, tmp_path):
    sound, chance = (recorded[0] / "bad").read_bytes(), random.Random(1)
    for _ in range(150):
        damaged = bytearray(sound)
        for _ in range(chance.choice([1, 3])):
            damaged[chance.randrange(len(sound))] = chance.randrange(256)
        (tmp_path / "x").write_bytes(damaged)
        assert gpuleak("report", tmp_path / "x", "--format", "html").returncode in (0, 2)


def exported(folder, kind, *options):
    gpuleak("export", KEEP, "--format", kind, "-o", folder / kind, *options, check=True)
    return folder / kind


def test_memory_viz_accepts_the_snapshot(tmp_path):
    snapshot, figures = (
        exported(tmp_path, "torch-snapshot", "--at", "step:3"),
        Traced(None, KEEP).marks("step")[2],
    )
    source = """
        import pickle, sys
        from torch.cuda import _memory_viz as viz
        data = pickle.load(open(sys.argv[1], "rb"))
        assert "fabric_loop.py" in viz.memory(data, str) and "fabric_loop.py" in viz.segments(data, str)
        assert "cudaMalloc" in viz.trace(data) and viz.trace_plot(data) and viz.segment_plot(data)
        print(viz.segsum(data))
    """
    summary = run(PYTHON, script(tmp_path, source), snapshot, check=True).stdout
    for name, key in [("allocated", "live_bytes"), ("reserved", "reserved_bytes")]:
        assert f"total_{name}: {figures[key] / MIB:.1f}MiB" in summary
    assert totals(snapshot) == [figures["live_bytes"], figures["reserved_bytes"]]
    assert "cuda:0 (simulated)" in gpuleak("report", snapshot, check=True).stdout


def test_perfettos_own_definitions_read_the_export(tmp_path):
    packets, traced = Trace.FromString(exported(tmp_path, "perfetto").read_bytes()).packet, Traced(None, KEEP)
    tracks = {packet.track_descriptor.uuid: packet.track_descriptor.name for packet in packets}
    events = [packet.track_event for packet in sorted(packets, key=lambda packet: packet.timestamp)]
    live = [event.counter_value for event in events if tracks[event.track_uuid] == "cuda:0 live"]
    assert (max(live), live[-1]) == (
        traced.process["devices"][0]["peak"]["live_bytes"],
        traced.marks("exit")[0]["live_bytes"],
    )
    marks = [event.name for event in events if event.type == TrackEvent.TYPE_INSTANT]
    assert marks == [f"{mark['kind']}:{mark['index']}" for mark in traced.process["marks"]]
    slices = {}
    for event in events:
        if event.type in (TrackEvent.TYPE_SLICE_BEGIN, TrackEvent.TYPE_SLICE_END):
            slices.setdefault(event.track_uuid, []).append(event)
    assert all(
        bool(event.name) == (index % 2 == 0) for track in slices.values() for index, event in enumerate(track)
    )
    begins = {
        (event.name, event.debug_annotations[0].uint_value)
        for track in slices.values()
        for event in track[::2]
    }
    assert ("fabric_loop.py:41 in run_epoch", 8 * MIB) in begins and "simulated" in tracks[1]
