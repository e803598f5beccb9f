"""`gpuleak what-if`: its proof, its flags, and the traces that it takes."""

import json
import re

import pytest
from harness import (
    EXAMPLES,
    JOBS,
    MIB,
    PYTHON,
    ROOT,
    SAMPLES,
    device,
    generated,
    gpuleak,
    needs_gpusim,
    report_of,
    run,
    script,
    trace,
    trace_capped,
    trace_source,
    what_if,
)
from markdown_it import MarkdownIt

FORMATS = ROOT / "tests/formats"
SNAPSHOTS = ROOT.parent / "shared/snapshots"
FRESH = SAMPLES / "resume-fresh.gpuleak"
EXPANDABLE = "expandable_segments:True"

CHURN = """
    import random, sys
    import torch

    rng, live = random.Random(5), []
    side = torch.cuda.Stream()
    for turn in range(600):
        if turn == 200 and sys.argv[1:]:
            torch.cuda.memory._record_memory_history(stacks="python")
        if turn % 170 == 169:
            torch.cuda.empty_cache()
        with torch.cuda.stream(side if turn % 7 == 0 else torch.cuda.default_stream()):
            size = rng.choice([1, 3, 900, 7000, 30_000]) * 2048
            live.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        if len(live) > 20:
            live.pop(rng.randrange(len(live)))
    if sys.argv[1:]:
        torch.cuda.memory._dump_snapshot(sys.argv[1])
    print(torch.cuda.max_memory_reserved())
"""


def last_number(result):
    assert result.returncode == 0, result.stderr
    return int(result.stdout.split()[-1])


def refusal(*arguments):
    result = gpuleak("what-if", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    return result.stderr


@needs_gpusim
@pytest.mark.parametrize("settings", ["max_split_size_mb:32,garbage_collection_threshold:0.6", EXPANDABLE])
def test_a_trace_with_fractions_pools_and_failures_is_reproduced(tmp_path, settings):
    command = [PYTHON, JOBS / "random_requests.py", 4, 500]
    before = device(memory_mib=1200, simulated=True)
    traced = trace(tmp_path, *command, before=before, env={"PYTORCH_CUDA_ALLOC_CONF": settings})
    assert traced.marks("oom")
    answer = what_if(traced.folder)
    reserves = [reserve for found in json.loads(traced.result.stdout) for reserve, _ in found["results"]]
    assert answer["reproduced"] and answer["recorded"]["peak_reserved_bytes"] == max(reserves)
    assert ["went on after a failed allocation" in reason for reason in answer["estimate_reasons"]] == [True]
    assert all(settings.split(":")[0] in scenario["line_to_paste"] for scenario in answer["scenarios"])


def test_calls_that_leave_no_mark_in_one_run_still_count_under_another_setting(tmp_path):
    source = """
        import torch
        first = torch.empty(400 << 20, dtype=torch.uint8, device="cuda")
        del first
        pin = torch.empty(30 << 20, dtype=torch.uint8, device="cuda")
        torch.cuda.empty_cache()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.empty(200 << 20, dtype=torch.uint8, device="cuda")
        print(torch.cuda.max_memory_reserved())
    """
    traced = trace_source(tmp_path, source)
    rerun = run(*device(), PYTHON, tmp_path / "job.py", env={"PYTORCH_CUDA_ALLOC_CONF": EXPANDABLE})
    (scenario,) = what_if(traced.folder, "--allocator", EXPANDABLE)["scenarios"]
    assert scenario["peak_reserved_bytes"] == last_number(rerun) == 400 * MIB
    assert last_number(traced.result) == 600 * MIB


def test_a_setting_that_the_job_makes_itself_is_followed(tmp_path):
    source = "import torch; torch.cuda.memory._set_allocator_settings('roundup_power2_divisions:2')\n"
    traced = trace_source(tmp_path, source + "torch.empty(65 << 20, dtype=torch.uint8, device='cuda')")
    answer = what_if(traced.folder, "--allocator", "")
    assert answer["reproduced"] and answer["scenarios"][0]["peak_reserved_bytes"] == 96 * MIB
    assert "changes the allocator's settings itself" in answer["notices"][-1]


def test_a_reserve_that_the_model_does_not_give_makes_estimates(tmp_path):
    source = """
        import os, torch
        torch.ones(1, device="cuda")
        torch._C._accelerator_setAllocatorSettings.__wrapped__("roundup_power2_divisions:2")
        torch.empty(65 << 20, dtype=torch.uint8, device="cuda")
    """
    traced = trace_source(tmp_path, source)
    answer = what_if(traced.folder)
    assert not answer["reproduced"] and answer["estimate"]
    assert "did not reproduce" in answer["estimate_reasons"][0]
    unwrapped = " ".join(gpuleak("what-if", traced.folder).stdout.split())
    assert "it peaks at 68.0 MiB, and the job's at 98.0 MiB" in unwrapped


@pytest.mark.parametrize("settings", ["", EXPANDABLE])
def test_a_snapshot_that_starts_in_mid_run_is_reproduced(tmp_path, settings):
    job, snapshot = script(tmp_path, CHURN), tmp_path / "snapshot.pickle"
    peak = last_number(run(*device(), PYTHON, job, snapshot, env={"PYTORCH_CUDA_ALLOC_CONF": settings}))
    answer = what_if(snapshot)
    assert answer["reproduced"] and answer["recorded"]["allocator"] == settings
    assert answer["scenarios"][0]["peak_reserved_bytes"] == answer["recorded"]["peak_reserved_bytes"] <= peak
    assert answer["estimate_reasons"][0] == "the snapshot's history starts in mid-run"
    assert {scenario["fits"] for scenario in answer["scenarios"]} == {None}
    assert what_if(snapshot, "--memory", "8GiB")["scenarios"][0]["fits"] is True
    assert what_if(snapshot, "--memory", "100MiB")["scenarios"][0]["fits"] is False


@pytest.mark.skipif(not SNAPSHOTS.exists(), reason="the snapshots from real GPUs are not here")
@pytest.mark.parametrize(("name", "reserved"), [("training", 25_178_406_912), ("no_frames", 17_133_731_840)])
def test_snapshots_from_real_gpus_are_reproduced(name, reserved):
    answer = what_if(SNAPSHOTS / f"{name}.pickle")
    assert answer["reproduced"] and answer["scenarios"][0]["peak_reserved_bytes"] == reserved


def test_version_1_and_thinned_traces_give_estimates_with_the_reason():
    whole = what_if(FORMATS / "version-1.gpuleak")
    assert whole["reproduced"] and any(
        "not the requested ones" in reason for reason in whole["estimate_reasons"]
    )
    thinned = what_if(FORMATS / "version-1-thinned.gpuleak")
    assert thinned["estimate"]
    assert "old events were thinned out of the trace to stay under --max-size" in thinned["estimate_reasons"]


def test_a_trace_that_began_in_mid_run_gives_estimates(tmp_path, with_package):
    source = """
        import gpuleak, torch
        before = torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
        with gpuleak.track(output="run"):
            during = torch.empty(32 << 20, dtype=torch.uint8, device="cuda")
    """
    run(*device(), PYTHON, script(tmp_path, source), cwd=tmp_path, env=with_package, check=True)
    answer = what_if(tmp_path / "run")
    assert any("in mid-run" in reason for reason in answer["estimate_reasons"])
    assert answer["scenarios"][0]["peak_reserved_bytes"] == 96 * MIB


@needs_gpusim
def test_memory_outside_pytorch_counts_against_the_card(tmp_path):
    source = """
        import ctypes, torch
        torch.ones(1, device="cuda")
        assert ctypes.CDLL(None).cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(50 << 20)) == 0
        torch.empty(100 << 20, dtype=torch.uint8, device="cuda")
        import time; time.sleep(0.5)
    """
    context = {"GPUSIM_CONTEXT_BYTES": str(300 * MIB)}
    traced = trace_source(tmp_path, source, env=context, before=device(simulated=True))
    smallest = what_if(traced.folder)["scenarios"][0]["smallest_memory_bytes"]
    assert smallest == 450 * MIB
    for memory_mib, status in [(450, 0), (449, 1)]:
        rerun = run(*device(memory_mib=memory_mib, simulated=True), PYTHON, tmp_path / "job.py", env=context)
        assert rerun.returncode == status
        assert what_if(traced.folder, "--memory", f"{memory_mib}MiB")["scenarios"][0]["fits"] is (not status)


@needs_gpusim
@pytest.mark.full
@pytest.mark.parametrize(
    "example", [["fabric_loop.py"], ["resume_oom.py", "resume", "run.ckpt"]], ids=lambda row: row[0]
)
def test_the_examples_do_as_predicted(tmp_path, example):
    command = [PYTHON, JOBS / "peaks.py", EXAMPLES / example[0], *example[1:]]
    run(*device(), PYTHON, EXAMPLES / "resume_oom.py", "save", "run.ckpt", cwd=tmp_path, check=True)
    for scenario in what_if(trace(tmp_path, *command, before=device(simulated=True)).folder)["scenarios"]:
        smallest_mib = scenario["smallest_memory_bytes"] // MIB
        options = {"cwd": tmp_path, "env": {"PYTORCH_CUDA_ALLOC_CONF": scenario["allocator"]}}
        roomy, smallest, smaller = (
            run(*device(memory_mib=memory_mib, simulated=True), *command, **options)
            for memory_mib in (None, smallest_mib, int(smallest_mib * 0.97))
        )
        assert scenario["peak_reserved_bytes"] == last_number(roomy)
        assert smallest.returncode == 0 and "OutOfMemoryError" in smaller.stderr


def test_without_a_finding_the_run_is_like_the_fixed_one():
    faulty, fixed = SAMPLES / "fabric-loop.gpuleak", SAMPLES / "fabric-loop-fixed.gpuleak"
    expected = what_if(fixed)
    answer = what_if(faulty, "--without", "#1")
    assert answer["without"] == [1] and answer["estimate"]
    assert answer["peak_live_bytes"] == pytest.approx(expected["peak_live_bytes"], rel=0.01)
    for key in ("peak_reserved_bytes", "smallest_memory_bytes"):
        assert answer["scenarios"][0][key] == pytest.approx(expected["scenarios"][0][key], rel=0.01)
    effect = report_of(faulty)["findings"][0]["peak_effect"]
    assert (effect["before_bytes"], effect["after_bytes"]) == (270_405_632, answer["peak_live_bytes"])
    assert "there is no finding 9: the report has 1 finding" in refusal(faulty, "--without", "9")
    assert "--without cannot leave it out" in refusal(SAMPLES / "resume-oom.gpuleak", "--without", "1")


def test_getting_past_an_allocation_is_not_called_fitting(tmp_path):
    source = """
        import torch
        model = torch.nn.Sequential(*[torch.nn.Linear(2048, 2048, device="cuda") for _ in range(12)])
    """
    traced = trace_capped(tmp_path, 100, script(tmp_path, source), status=1)
    (scenario,) = what_if(traced.folder, "--memory", "140MiB", "--allocator", "")["scenarios"]
    assert (scenario["gets_past_failure"], scenario["fits"]) == (True, None)
    assert not [fix for fix in traced.sufficient_fixes["fixes"] if fix["fits"]]


def test_a_larger_card_only_puts_off_the_failure_of_a_leak(tmp_path):
    program = ROOT / "tests/programs/faulty/grows_until_oom.py"
    traced = trace_capped(tmp_path, 512, program, env={"PYTHONPATH": str(program.parent.parent)}, status=1)
    answer = what_if(traced.folder, "--memory", "80GiB")
    assert {(found["gets_past_failure"], found["fits"]) for found in answer["scenarios"]} == {(True, False)}
    assert answer["scenarios"][0]["smallest_memory_bytes"] is None
    assert "the job leaks" in answer["notices"][-1]
    assert what_if(traced.folder, "--without", "1")["scenarios"][0]["fits"] is True
    assert [fix["changes"][0]["kind"] for fix in traced.sufficient_fixes["fixes"]] == ["finding"]


def test_state_that_is_still_to_come_counts_and_no_change_alone_may_be_enough(tmp_path):
    source = """
        import torch
        model = torch.nn.Sequential(*[torch.nn.Linear(2048, 2048, device="cuda") for _ in range(12)])
        optimizer = torch.optim.AdamW(model.parameters())
        model(torch.ones(8, 2048, device="cuda")).sum().backward()
        optimizer.step()
    """
    traced = trace_capped(tmp_path, 380, script(tmp_path, source), status=1)
    (scenario,) = what_if(traced.folder, "--memory", "600MiB", "--allocator", EXPANDABLE)["scenarios"]
    assert (scenario["gets_past_failure"], scenario["fits"]) == (True, False)
    # Weights, gradients, two moments and the step's temporaries.
    assert scenario["smallest_memory_bytes"] == pytest.approx(5 * 192 * MIB, rel=0.08)
    assert not traced.sufficient_fixes["one_change_is_enough"]
    advice = traced.faults[0]["advice"]
    assert "No change alone is enough" in advice and "expandable" not in advice and "checkpoint" not in advice


@pytest.mark.parametrize(("optimizer", "fits"), [("AdamW", False), ("Adafactor", None)])
def test_a_failure_between_micro_batches_still_has_the_step_to_come(tmp_path, optimizer, fits):
    source = f"""
        import torch
        model = torch.nn.Sequential(*[torch.nn.Linear(2048, 2048, device="cuda") for _ in range(6)])
        optimizer = torch.optim.{optimizer}(model.parameters())
        for rows in (64, 64, 64, 64, 2048):
            model(torch.ones(rows, 2048, device="cuda")).sum().backward()
        optimizer.step()
    """
    traced = trace_capped(tmp_path, 300, script(tmp_path, source), status=1)
    # Weights, gradients and two moments are 384 MiB, and the step takes 96 more.
    (scenario,) = what_if(traced.folder, "--memory", "480MiB", "--allocator", EXPANDABLE)["scenarios"]
    assert (scenario["gets_past_failure"], scenario["fits"]) == (True, fits)


def test_a_module_under_a_new_caller_is_the_same_in_the_next_iteration(tmp_path):
    source = """
        import torch
        model = torch.nn.Sequential(*[torch.nn.Linear(1024, 1024, device="cuda") for _ in range(8)])
        optimizer = torch.optim.SGD(model.parameters())
        with torch.no_grad():
            model(torch.ones(1, 1024, device="cuda"))
        for rows in (64, 65536):
            hidden = torch.ones(rows, 1024, device="cuda")
            for layer in model:
                hidden = layer(hidden)
            hidden.sum().backward()
            optimizer.step()
    """
    traced = trace_capped(tmp_path, 400, script(tmp_path, source), status=1)
    answer = what_if(traced.folder, "--memory", "8GiB", "--allocator", "")
    whole = what_if(trace_capped(tmp_path, 8192, script(tmp_path, source)).folder)
    assert answer["peak_live_bytes"] == pytest.approx(whole["peak_live_bytes"], rel=0.05)
    # The warm-up's one row is not the batch.
    assert whole["changes"][0]["changes"][0]["recorded_size"] in (None, 65536)


@pytest.mark.parametrize("lengths", [[60], [10, 10, 10, 10, 60]])
def test_a_failure_among_time_steps_is_no_leak_and_nothing_is_said_to_fit(tmp_path, lengths):
    source = f"""
        import torch
        cell = torch.nn.Linear(2048, 1024, device="cuda")
        optimizer = torch.optim.Adam(cell.parameters())
        for length in {lengths}:
            inputs = torch.randn(1024, 1024, device="cuda")
            hidden = torch.zeros(1024, 1024, device="cuda")
            for _ in range(length):
                hidden = torch.tanh(cell(torch.cat([inputs, hidden], 1)))
            hidden.sum().backward()
            optimizer.step()
    """
    traced = trace_capped(tmp_path, 400, script(tmp_path, source), status=1)
    assert [found["kind"] for found in traced.faults] == ["oom"]
    assert {fix["fits"] for fix in traced.sufficient_fixes["fixes"]} == {None}
    # The whole sequence takes 800 MiB.
    (scenario,) = what_if(traced.folder, "--memory", "700MiB", "--allocator", "")["scenarios"]
    assert (scenario["gets_past_failure"], scenario["fits"]) == (True, None)


def test_no_fix_is_promised_for_a_failure_that_the_model_does_not_have(tmp_path):
    source = """
        import torch
        torch.ones(1, device="cuda")
        torch._C._accelerator_setAllocatorSettings.__wrapped__("roundup_power2_divisions:2")
        kept = torch.empty(65 << 20, dtype=torch.uint8, device="cuda")
        torch.empty(32 << 20, dtype=torch.uint8, device="cuda")
    """
    traced = trace_capped(tmp_path, 110, script(tmp_path, source), status=1)
    assert {scenario["fits"] for scenario in what_if(traced.folder)["scenarios"]} <= {None, False}
    (found,) = traced.faults
    assert found["sufficient_fixes"] is None and "did not run out of memory as the job did" in found["advice"]


def test_a_run_that_only_just_fits_is_not_told_to_shrink_its_batch():
    smallest = what_if(FRESH)["scenarios"][0]["smallest_memory_bytes"]
    answer = what_if(FRESH, "--memory", smallest)
    assert answer["scenarios"][0]["fits"] and not [
        fix for fix in answer["changes"] if "smaller" in fix["text"]
    ]


def test_the_line_to_paste_keeps_the_users_other_settings(tmp_path):
    own = "roundup_power2_divisions:[1024:1,>:1]"
    environment = {"PYTORCH_CUDA_ALLOC_CONF": own, "PYTHONPATH": str(ROOT / "tests/programs")}
    program = ROOT / "tests/programs/faulty/pinned_segments.py"
    fix = trace_capped(tmp_path, 512, program, env=environment, status=1).sufficient_fixes["fixes"][0]
    pasted = run("bash", "-c", fix["line_to_paste"] + "; printenv PYTORCH_CUDA_ALLOC_CONF")
    assert pasted.stdout == f"{own},{EXPANDABLE}\n"
    assert ["change it there" in fix["caveats"][0], "another process" in fix["caveats"][1]] == [True, True]


def test_settings_and_sizes_mean_the_same_however_they_are_typed():
    spellings = [EXPANDABLE, " expandable_segments = true,", f'export PYTORCH_CUDA_ALLOC_CONF="{EXPANDABLE}"']
    flags = [word for typed in spellings for word in ("--allocator", typed)]
    scenarios = what_if(FRESH, *flags)["scenarios"]
    assert [scenario.pop("allocator") for scenario in scenarios] == spellings
    assert scenarios[1:] == scenarios[:-1]
    sizes = ["1536MiB", "1,536 MiB", "1.5gib", "1,5 G"]
    assert {what_if(FRESH, "--memory", size)["memory_bytes"] for size in sizes} == {1536 * MIB}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            ["--allocator", "expandable_segment:True"],
            "no option expandable_segment; did you mean expandable_segments?",
        ),
        (["--allocator", "turbo:1"], "no option turbo; it has expandable_segments, max_split_size_mb"),
        (["--allocator", "expandable_segments"], "expandable_segments needs a value: True or False"),
        (["--allocator", "max_split_size_mb:10"], "max_split_size_mb cannot be 10"),
        (["--allocator", "roundup_power2_divisions:3"], "it takes a power of two"),
        (["--allocator", "garbage_collection_threshold:80"], "a number between 0 and 1"),
        (["--allocator", "backend:cudaMallocAsync"], "only the native backend"),
        (["--memory", "24"], "a card's size with its unit"),
        (["--without", "0"], "a finding's number"),
    ],
)
def test_bad_input_is_refused_with_its_cause(flags, message):
    assert message in refusal(FRESH, *flags)


def test_another_backend_is_refused(tmp_path):
    environment = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    traced = trace_source(tmp_path, "import torch; torch.ones(1, device='cuda')", env=environment)
    assert "the job ran with the cudaMallocAsync backend" in refusal(traced.folder)


def test_of_several_ranks_the_fullest_is_replayed(tmp_path):
    folder = generated(tmp_path / "run", ranks=4, steps=10)
    assert what_if(folder)["rank"] == 3
    assert what_if(folder, "--rank", "1")["rank"] == 1


def test_text_and_markdown_have_the_same_table():
    rows = [
        (found["allocator"] or "default", found["smallest_memory_bytes"] // MIB)
        for found in what_if(FRESH)["scenarios"]
    ]
    text = gpuleak("what-if", FRESH).stdout
    page = MarkdownIt().enable("table").render(gpuleak("what-if", FRESH, "--format", "markdown").stdout)
    assert len(rows) >= 3 and max(map(len, text.splitlines())) <= 100 and page.count("<table>") == 2
    for setting, mib in rows:
        assert re.search(rf"^{setting}.* {mib:,} MiB", text, re.MULTILINE)
        assert re.search(rf"<td><code>{setting}.*\n.*\n<td>{mib:,} MiB", page)
