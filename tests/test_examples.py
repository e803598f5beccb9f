"""The two reconstructions, end to end."""

import json
import re

import pytest
from harness import (
    EXAMPLES,
    MIB,
    ON_GPU,
    PYTHON,
    device,
    gpuleak,
    line_of,
    run,
    svg_texts,
    trace,
    trace_capped,
)

FLOOR, WEIGHTS, FIRST_PEAK = 18_087_936, 41_965_568, 228_440_064


@pytest.mark.parametrize(
    ("flags", "live", "peaks"),
    [
        ([], [FLOOR] * 4, [FIRST_PEAK] + [270_405_632] * 3),
        (["--fixed"], [FLOOR] * 4, [FIRST_PEAK] * 4),
        (
            ["--keep"],
            [FLOOR + WEIGHTS * turn for turn in (1, 2, 3, 4)],
            [FIRST_PEAK + WEIGHTS * copies for copies in (0, 2, 3, 4)],
        ),
    ],
)
def test_fabric_loop(tmp_path, flags, live, peaks):
    traced = trace(tmp_path, PYTHON, EXAMPLES / "fabric_loop.py", *flags)
    traced.assert_sound()
    found = [(on["live_bytes"], on["peak_live_bytes"], on["reserved_bytes"]) for on in traced.marks("fabric")]
    printed = re.findall(r"live (\d+) peak (\d+) reserved (\d+)", traced.result.stdout)
    assert found == [tuple(map(int, row)) for row in printed]
    assert [row[:2] for row in found] == list(zip(live, peaks, strict=True))

    stale = ("stale", WEIGHTS, None, "run_epoch() local checkpoint[*]")
    wanted = {"": [stale], "--fixed": [], "--keep": [("growth", 4 * WEIGHTS, WEIGHTS, "finished[*]"), stale]}
    for found, (kind, size, rate, holder) in zip(traced.faults, wanted["".join(flags)], strict=True):
        assert (found["kind"], found["bytes"], found["bytes_per_iteration"]) == (kind, size, rate)
        assert found["holder"].startswith(holder)
        text = "torch.load" if kind == "stale" else "layers +="
        assert found["site"]["line"] == line_of(EXAMPLES / "fabric_loop.py", text)

    shown = re.findall(r"^gpuleak: (\w+:\d+) on", traced.result.stderr, re.MULTILINE)
    assert shown == ["step:1", "step:2", "step:4", "fabric:1", "fabric:2", "fabric:3", "fabric:4"]
    for index, size in enumerate(live, 1):
        assert dict(svg_texts(traced.folder / f"fabric-{index}.svg")[2])["all"] == size

    gpuleak("flamegraph", traced.folder, "--since", "fabric:1", "-o", tmp_path / "since.svg", check=True)
    frames = svg_texts(tmp_path / "since.svg")[2]
    assert sum(size for label, size in frames if label.startswith("build_model")) == live[-1] - live[0]
    assert bool(re.search(r"grew +\+36.0 MiB .* in build_model", traced.result.stderr)) == ("--keep" in flags)


def test_resume_oom(tmp_path):
    example, checkpoint = EXAMPLES / "resume_oom.py", tmp_path / "run.ckpt"
    run(*device(), PYTHON, example, "save", checkpoint, cwd=tmp_path, check=True)
    fresh = trace_capped(tmp_path, 1440, example, "fresh", checkpoint)
    assert fresh.marks("exit")[0]["peak_live_bytes"] == 1_215_559_680
    assert not fresh.marks("resume") and not fresh.marks("oom")

    resumed = trace_capped(tmp_path, 1440, example, "resume", checkpoint, status=1)
    resumed.assert_sound()
    assert "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 192.00 MiB" in resumed.result.stderr
    (failure,) = resumed.marks("oom")
    assert f"{failure['live_bytes'] / 2**20:.2f} MiB is allocated by PyTorch" in resumed.result.stderr
    for kind in ("resume", "oom"):
        title, _, frames = svg_texts(resumed.folder / f"{kind}-1.svg")
        assert f"at {kind}:1 on cuda:0" in title
        assert dict(frames)["all"] == resumed.marks(kind)[0]["live_bytes"]
        assert not [label for label, _ in frames if "_call_impl" in label]

    (found,) = resumed.faults
    assert (found["kind"], fresh.faults) == ("fragmentation", [])
    name, value = re.search(r"(\w+)=(expandable_segments:\w+)", found["advice"]).groups()
    assert trace_capped(tmp_path, 1440, example, "resume", checkpoint, env={name: value}).faults == []
    first = found["sufficient_fixes"]["fixes"][0]
    assert (first["changes"], first["fits"]) == ([{"kind": "setting", "allocator": value}], True)
    if not ON_GPU:
        needed_mib = found["sufficient_fixes"]["smallest_memory_bytes"] // MIB
        assert f"would need {needed_mib - 1440:.1f} MiB more memory" in found["advice"]
        for memory_mib, status in [(needed_mib, 0), (int(needed_mib * 0.97), 1)]:
            rerun = run(*device(memory_mib=memory_mib), PYTHON, example, "resume", checkpoint, cwd=tmp_path)
            assert rerun.returncode == status

    diff = json.loads(gpuleak("diff", fresh.folder, resumed.folder, "--format", "json").stdout)
    assert re.search(r"optimizer's state .* is allocated before the first forward", diff["summary"][0])
    pairs = [(point["good"]["at"], point["bad"]["at"]) for point in diff["points"]]
    assert ("step:1", "step:1") in pairs and ("step:2", "step:1") in pairs
