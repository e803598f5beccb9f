"""gpuleak diff: a good run beside a bad one."""

import json
import re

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
    assert "+40.0 MiB compared with the good run" in title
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


def compared(tmp_path, source, good, bad):
    """The JSON of a diff between two runs of `source`, and their folders."""
    folders = [trace_source(tmp_path, source, argument).folder for argument in (good, bad)]
    return json.loads(gpuleak("diff", *folders, "--format", "json", check=True).stdout), folders


def test_user_marks_are_paired_by_name_and_occurrence(tmp_path):
    source = """
        import sys, torch, _gpuleak
        is_bad = sys.argv[1] == "bad"
        torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
        if is_bad:
            _gpuleak.mark("only here")
        _gpuleak.mark("<b>|batch")
        kept = torch.empty((10 if is_bad else 2) << 20, dtype=torch.uint8, device="cuda")
        _gpuleak.mark("<b>|batch")
        del kept
    """
    found, folders = compared(tmp_path, source, "good", "bad")
    pairs = [(point["good"], point["bad"]) for point in found["points"] if "name" in point["bad"]]
    assert [(good["at"], bad["at"], bad["live_bytes"] - good["live_bytes"]) for good, bad in pairs] == [
        ("user:1", "user:2", 0),
        ("user:2", "user:3", 8 * MIB),
    ]
    assert found["summary"][0].startswith("The runs first differ at user:3 <b>|batch (good: user:2)")
    markdown = gpuleak("diff", *folders, "--format", "markdown").stdout
    assert "<b>" in markdown and "<b>" not in re.sub(r"`[^`]*`", "", markdown)


def test_a_small_excess_is_not_called_no_difference(tmp_path):
    source = """
        import sys, torch
        weights = torch.empty(512 << 20, dtype=torch.uint8, device="cuda")
        extra = torch.empty(int(sys.argv[1]) << 20, dtype=torch.uint8, device="cuda")
    """
    found, _ = compared(tmp_path, source, 2, 6)
    (sentence,) = found["summary"]
    assert "+4.0 MiB" in sentence and "do not differ" not in sentence


def test_what_is_extra_besides_an_early_optimizer_state_is_named(tmp_path):
    source = """
        import sys, torch
        model = torch.nn.Linear(1024, 1024, device="cuda")
        optimizer = torch.optim.Adam(model.parameters())
        is_bad = sys.argv[1] == "bad"
        if is_bad:
            saved = optimizer.state_dict()
            for index, weight in enumerate(model.parameters()):
                moments = {name: torch.zeros(weight.shape) for name in ("exp_avg", "exp_avg_sq")}
                saved["state"][index] = {"step": torch.tensor(1.0), **moments}
            torch.save(saved, "state.pt")
            optimizer.load_state_dict(torch.load("state.pt"))
        for step in range(4):
            model(torch.ones(8, 1024, device="cuda")).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        extra = torch.empty(64 << 20 if is_bad else 0, dtype=torch.uint8, device="cuda")
    """
    found, _ = compared(tmp_path, source, "good", "bad")
    summary = " ".join(found["summary"])
    assert "before the first forward" in summary and "nothing is extra" not in summary
    assert "Besides that state, the bad run has 64.0 MiB more at exit:1." in summary
