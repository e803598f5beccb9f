"""The driver layer: its ledger, its sum against NVML, and sharing CUPTI."""

import json
import sysconfig
from pathlib import Path

import pytest
from attaching import UNPRIVILEGED, attached, job, needs_privilege, tell
from harness import (
    BUILT,
    GPULEAK,
    MIB,
    ON_GPU,
    PYTHON,
    ROOT,
    WITH_JOBS,
    device,
    needs_gpusim,
    report_of,
    run,
    script,
    trace,
    trace_source,
    wait_until,
)

MODES = ["backend:native", "expandable_segments:True", "backend:cudaMallocAsync"]


@needs_gpusim
@pytest.mark.parametrize("seed", range(12))
def test_the_ledger_equals_the_stand_ins_books_after_random_calls(tmp_path, seed):
    command = [ROOT / "target/gpusim/tests/random_calls", seed, 1 + seed % 4 * 2, 3000]
    traced = trace(tmp_path, *command, before=device(2, simulated=True))
    traced.assert_sound()
    books, devices = json.loads(traced.result.stdout), traced.process["devices"]
    names = {"plain": "device", "graph_reserved": "graph_reserve"}
    for theirs, ours in zip(books["devices"], (found["driver_bytes"] for found in devices), strict=True):
        kinds = ("plain", "managed", "array", "virtual", "stream_ordered", "graph_reserved")
        assert {kind: ours[names.get(kind, kind)] for kind in kinds} == {kind: theirs[kind] for kind in kinds}
        # A destroyed pool that still has allocations can no longer be asked.
        assert 0 < ours["pool_reserve"] <= theirs["pool_reserved"]
    assert sum(found["driver_bytes"]["pinned"] for found in devices) == books["pinned"]


# On a GPU, NVML may never know the process by its id.
NVML_PATIENCE_S = 3 if ON_GPU else 60
TRAINING = f"""
    import collected, torch, driver
    model = torch.nn.Linear(2048, 2048).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    driver.allocate(6 << 20)
    driver.allocate(4 << 20, "cuMemAllocHost_v2")
    kept = []
    for step in range(12):
        output = model(torch.ones(512, 2048, device="cuda"))
        output.sum().backward()
        kept.append(output.detach())
        if step == 6:
            torch.empty(1 << 26, device="cuda")
            torch.cuda.empty_cache()
        optimizer.step()
        print(torch.cuda.memory_allocated(), torch.cuda.memory_reserved())
    driver.allocate(512 << 20)
    collected.wait_for_nvml(lambda memory: memory["other_driver_bytes"] >= 512 << 20, {NVML_PATIENCE_S})
"""


@pytest.mark.parametrize("mode", MODES)
def test_each_allocator_mode_adds_up_and_gives_the_same_finding(tmp_path, mode):
    env = {**WITH_JOBS, "PYTORCH_CUDA_ALLOC_CONF": mode, "GPUSIM_CONTEXT_BYTES": str(300 * MIB)}
    traced = trace_source(tmp_path, TRAINING, env=env)
    traced.assert_sound()
    readings = [tuple(map(int, line.split())) for line in traced.result.stdout.splitlines()]
    steps = traced.marks("step")
    assert [(figures["live_bytes"], figures["reserved_bytes"]) for figures in steps] == readings

    (found,) = traced.faults
    assert (found["kind"], found["holder"], found["bytes_per_iteration"]) == ("growth", "kept[*]", 4 * MIB)

    (card,) = traced.process["devices"]
    other = card["other"]["live_bytes"]
    assert steps[-1]["driver_bytes"] == steps[-1]["reserved_bytes"] + other - 512 * MIB
    assert sum(traced.stacks().values()) == readings[-1][0] + other
    parts = [card["memory"][f"{part}_bytes"] for part in ("live", "cached", "other_driver", "unattributed")]
    assert parts[:3] == [readings[-1][0], readings[-1][1] - readings[-1][0], other]
    if not ON_GPU:
        assert (other, card["pinned"]["live_bytes"], parts[3]) == (518 * MIB, 4 * MIB, 300 * MIB)
    assert card["memory"]["used_bytes"] in ([sum(parts)] if parts[3] is not None else [None])
    assert ("nvidia-smi's figure at its highest" in traced.result.stderr) == (parts[3] is not None)


@needs_gpusim
@pytest.mark.parametrize("platform", ["", "mig", "mps"])
def test_devices_are_matched_by_uuid(tmp_path, platform):
    source = """
        import collected, driver
        driver.allocate(64 << 20)
        collected.wait_for_nvml(lambda memory: memory["other_driver_bytes"])
    """
    command = [
        "env",
        "CUDA_VISIBLE_DEVICES=2,0",
        *device(3, simulated=True),
        PYTHON,
        script(tmp_path, source),
    ]
    env = {**WITH_JOBS, "GPUSIM_PLATFORM": platform}
    (card,) = trace(tmp_path, *command, before=[], env=env).process["devices"]
    assert (card["device"], card["memory"]["used_bytes"], card["memory"]["unattributed_bytes"]) == (
        0,
        64 * MIB,
        0,
    )


@needs_privilege
@pytest.mark.parametrize("platform", ["mig", "mps"])
def test_after_an_attach_nvml_finds_the_device(tmp_path, platform):
    source = """
        import driver
        while True:
            print(flush=True)
            input()
            driver.allocate(64 << 20)
    """
    options = {"before": device(2, simulated=True), "env": {**WITH_JOBS, "GPUSIM_PLATFORM": platform}}
    with (
        job(tmp_path, PYTHON, script(tmp_path, source), **options) as process,
        attached(tmp_path, process.pid, **options) as tracer,
    ):
        tell(process)
        tracer.wait_for_events(1)
        used = wait_until(
            lambda: report_of(tracer.folder)["processes"][0]["devices"][0]["memory"]["used_bytes"]
        )
    assert used == 64 * MIB


@needs_gpusim
def test_under_wsl_used_is_unknown_for_that_reason():
    command = [*UNPRIVILEGED, *device(simulated=True), GPULEAK, "doctor", "--python", "/no/python"]
    said = " ".join(run(*command, env={"GPUSIM_PLATFORM": "wsl"}).stdout.split())
    assert "NVML MISSING NVML has no figure for each process where Windows manages" in said


def test_a_refused_call_is_an_oom_mark_and_no_allocation(tmp_path):
    traced = trace_source(
        tmp_path, "import driver\ndriver.allocate(1 << 20)\ndriver.allocate(1 << 44)", env=WITH_JOBS
    )
    (found,) = traced.report["findings"]
    assert (found["kind"], found["severity"], found["bytes"]) == ("oom", "info", 1 << 44)
    assert traced.marks("exit")[0]["driver_bytes"] == MIB


@pytest.mark.parametrize("turns_with_reset", ["", "in each turn"])
def test_a_context_frees_its_allocations_but_only_the_last_reset_hides_no_leak(tmp_path, turns_with_reset):
    source = """
        import ctypes, sys
        from driver import allocate, context, cuda
        for _ in range(10):
            if sys.argv[1]:
                cuda.cuDevicePrimaryCtxReset_v2(0)
                cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
                cuda.cuCtxSetCurrent(context)
            assert allocate(1 << 21)
        cuda.cuDevicePrimaryCtxReset_v2(0)
    """
    traced = trace_source(tmp_path, source, turns_with_reset, env=WITH_JOBS)
    assert traced.marks("exit")[0]["driver_bytes"] == 0
    assert [found["kind"] for found in traced.faults] == ([] if turns_with_reset else ["native-leak"])


GAPS = {
    "torch.profiler": "import torch; torch.profiler.profile().start()",
    "jax.profiler": "import jax; jax.profiler.start_trace('profile')",
    "a fatal error": "ctypes.CDLL('libcupti.so.13').gpusim_fail_cupti()",
}


@pytest.mark.parametrize("cause", GAPS)
def test_no_leak_is_reported_whose_frees_may_lie_in_a_gap(tmp_path, cause):
    if cause == "a fatal error" and ON_GPU:
        pytest.skip("only gpusim's CUPTI fails on request")
    if cause == "jax.profiler" and run(PYTHON, "-c", "import jax").returncode:
        pytest.skip("JAX is not installed")
    source = f"""
        import ctypes, os, driver
        kept = []
        for _ in range(10):
            driver.cuda.cuMemFree_v2(driver.allocate(1 << 10))
            kept.append(driver.allocate(1 << 21))
        {GAPS[cause]}
        for address in kept:
            driver.cuda.cuMemFree_v2(address)
        os._exit(0)
    """
    traced = trace_source(tmp_path, source, env={**WITH_JOBS, "JAX_PLATFORMS": "cpu"})
    assert [(found["kind"], found["severity"]) for found in traced.report["findings"]] == [
        ("native-leak", "info")
    ]
    assert traced.result.stderr.count("driver memory is unknown from here on") == 1


@needs_gpusim
@pytest.mark.parametrize(
    ("cupti", "message"),
    [
        ("/missing/libcupti.so", "CUPTI was not found; set GPULEAK_CUPTI"),
        (
            Path(sysconfig.get_path("purelib"), "nvidia/cu13/lib/libcupti.so.13"),
            "check that NVIDIA's driver is installed",
        ),
        (
            BUILT / "../cupti-12/nvidia/cuda_cupti/lib/libcupti.so.12",
            "check that NVIDIA's driver is installed",
        ),
    ],
    ids=["missing", "real 13.0", "real 12.9"],
)
def test_without_a_working_cupti_the_job_runs_on_and_the_live_layer_stays(tmp_path, cupti, message):
    source = "import torch\nkept = [torch.ones(1 << 20, device='cuda') for _ in range(2)]\nprint('done')"
    traced = trace_source(
        tmp_path, source, before=[*UNPRIVILEGED, *device(simulated=True)], env={"GPULEAK_CUPTI": str(cupti)}
    )
    (said,) = [
        line for line in traced.result.stderr.splitlines() if line.startswith("gpuleak: driver memory")
    ]
    assert message in said and traced.result.stdout == "done\n"
    (figures,) = traced.marks("exit")
    assert (figures["live_bytes"], figures["driver_bytes"]) == (8 * MIB, None)


@needs_gpusim
def test_a_taken_slot_is_named(tmp_path):
    source = """
        import ctypes
        callback = ctypes.CFUNCTYPE(None)(lambda: None)
        cupti = ctypes.CDLL("libcupti.so.13")
        assert cupti.cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), callback, None) == 0
        import torch
        torch.ones(1, device="cuda")
    """
    traced = trace_source(tmp_path, source, before=device(simulated=True), flags=["--backend", "cupti"])
    assert "another profiler or a debugger holds CUPTI; run the job without it" in traced.result.stderr
