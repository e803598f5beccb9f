"""gpuleak diff: a good run beside a bad one."""

import json

from harness import MIB, SAMPLES, gpuleak, svg_texts, trace_source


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
