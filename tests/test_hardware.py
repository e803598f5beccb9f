"""What only NVIDIA's own driver and CUPTI can settle. Without a GPU, these rehearse on gpusim.

Each test records what it measured before it asserts anything, and gpu-check collects those answers.
"""

import importlib.util
import os
import re
import shutil
import statistics
import sysconfig
from pathlib import Path

import pytest
from harness import (
    EXAMPLES,
    JOBS,
    MIB,
    ON_GPU,
    PYTHON,
    ROOT,
    device,
    dry_run,
    leaks_of,
    line_of,
    printed,
    run,
    script,
    trace,
    trace_capped,
    trace_source,
    untraced,
    what_if,
)
from test_driver import MODES

RUNTIME = ROOT / "tests/native/runtime.c"
PACKAGES = Path(sysconfig.get_path("platlib"))
# NVIDIA's wheel lacks crt/, which Triton's has.
WHEEL, CRT = PACKAGES / "nvidia/cu13", PACKAGES / "triton/backends/nvidia/include"
HAS_HEADERS = (WHEEL / "include/cuda_runtime_api.h").exists() and (CRT / "crt").exists()
NVCC = shutil.which("nvcc") or shutil.which(
    "nvcc", path=f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"
)


def build_runtime(folder, compiler, cudart="shared"):
    if compiler == "gcc":
        if not HAS_HEADERS:
            pytest.skip("the wheels with CUDA 13's headers are not installed")
        flags = ["-isystem", WHEEL / "include", "-idirafter", CRT, "-Wall", "-Wextra", "-Werror"]
        command = ["gcc", RUNTIME, *flags, WHEEL / "lib/libcudart.so.13", f"-Wl,-rpath,{WHEEL}/lib"]
    else:
        if not NVCC:
            pytest.skip("nvcc is not installed")
        toolkit = Path(NVCC).resolve().parent.parent
        search = [f"-L{toolkit}/lib", "-Xlinker", f"-rpath={toolkit}/lib64:{toolkit}/lib"]
        command = [NVCC, "-x", "cu", RUNTIME, "-cudart", cudart, *search]
    built = run(*command, "-O2", "-g", "-o", folder / "runtime")
    assert built.returncode == 0, built.stderr
    return folder / "runtime"


@pytest.fixture
def runtime(tmp_path):
    return build_runtime(tmp_path, "gcc" if HAS_HEADERS else "nvcc")


def ledger_of(traced, kinds):
    (card,) = traced.process["devices"]
    assert card["driver_bytes"], traced.process["notices"]
    return {kind: card["driver_bytes"][kind] for kind in kinds}


def outside_pytorch(traced):
    other = traced.process["devices"][0]["other"]
    return other and other["live_bytes"]


@pytest.mark.parametrize(("compiler", "cudart"), [("gcc", "shared"), ("nvcc", "shared"), ("nvcc", "static")])
def test_callbacks_fire_inside_the_runtime(tmp_path, answer, compiler, cudart):
    program = build_runtime(tmp_path, compiler, cudart)
    assert ("libcudart" in run("readelf", "--dynamic", program, check=True).stdout) == (cudart == "shared")
    if cudart == "static" and not ON_GPU:
        pytest.skip("it was built, but a statically linked runtime needs NVIDIA's driver")
    traced = trace(tmp_path, program, "leak")
    held = printed(traced.result)
    answer(program=held, ledger=ledger_of(traced, held), leaks=leaks_of(traced))
    answer(stacks=[[frame["function"] for frame in found["stack"]] for found in traced.faults])
    traced.assert_sound()
    assert ledger_of(traced, held) == held
    assert leaks_of(traced) == [("native-leak", RUNTIME.name, line_of(RUNTIME, "// site"), 4 * MIB)]


def test_cu_get_proc_address_gives_what_dlsym_does(tmp_path, answer):
    plain = untraced(tmp_path, PYTHON, JOBS / "lookups.py")
    hidden = [call for call, exports in plain.items() if None in exports]
    answer(calls=len(plain), not_at_an_exported_address=hidden)
    traced = trace(tmp_path, PYTHON, JOBS / "lookups.py")
    answer(
        changed_by_tracing=[call for call, names in printed(traced.result).items() if names != plain[call]]
    )
    assert ledger_of(traced, ["device"]) == {"device": 6 * MIB}
    assert plain["cuMemAlloc"] == ["cuMemAlloc_v2"] * 2
    assert hidden == [], "a uprobe on the exported function would miss these"


@pytest.mark.parametrize("mode", MODES)
def test_the_driver_layer_against_pytorch_and_nvml(tmp_path, answer, mode):
    traced = trace(tmp_path, PYTHON, JOBS / "metered.py", env={"PYTORCH_CUDA_ALLOC_CONF": mode})
    job, (card,), steps = printed(traced.result), traced.process["devices"], traced.marks("step")
    reserved = [reserved for _, reserved in job["steps"]]
    answer(memory_reserved=reserved, driver_bytes=[figures["driver_bytes"] for figures in steps])
    answer(sum=card["memory"], nvml_in_the_job=job["nvml"], used_on_the_whole_device=job["whole_device"])
    answer(outside_pytorch=card["other"], notices=traced.process["notices"])
    traced.assert_sound()
    assert [[figures["live_bytes"], figures["reserved_bytes"]] for figures in steps] == job["steps"]
    assert card["other"], "the driver layer is unknown"
    other = card["other"]["live_bytes"]
    assert steps[-1]["driver_bytes"] == reserved[-1] + other

    parts = [card["memory"][f"{part}_bytes"] for part in ("live", "cached", "other_driver")]
    assert parts == [job["allocated"], job["reserved"] - job["allocated"], other]
    if job["nvml"] is None:
        assert card["memory"]["used_bytes"] is None
        pytest.skip("the driver layer adds up, but NVML does not know the process by its id")
    assert card["memory"]["used_bytes"] == pytest.approx(job["nvml"], abs=4 * MIB)
    assert sum(parts) + card["memory"]["unattributed_bytes"] == card["memory"]["used_bytes"]


@pytest.mark.full
@pytest.mark.parametrize(
    "words",
    [[JOBS / "profiled.py", "--early"], [JOBS / "profiled.py"], ["-I", JOBS / "profiled.py"]],
    ids=["before CUDA is used", "while subscribed", "without the bootstrap"],
)
def test_torch_profiler_gets_cupti_and_keeps_it_for_a_second_profile(tmp_path, answer, words):
    command = [PYTHON, *words]
    plain, traced = untraced(tmp_path, *command), trace(tmp_path, *command)
    job, (figures,) = printed(traced.result), traced.marks("exit")
    answer(gpu_events_untraced=plain["gpu_events"], gpu_events_traced=job["gpu_events"])
    answer(notices=traced.process["notices"])
    traced.assert_sound()
    assert (figures["live_bytes"], figures["driver_bytes"]) == (job["allocated"], None)
    assert "CUPTI_ERROR" not in traced.result.stderr
    if not all(plain["gpu_events"]):
        pytest.skip("CUPTI was handed over, but the profiler records no GPU events here even without gpuleak")
    assert job["gpu_events"] == pytest.approx(plain["gpu_events"], rel=0.1)


@pytest.mark.full
def test_tritons_profiler_gets_the_slot_through_its_own_copy_of_cupti(tmp_path, answer):
    if not importlib.util.find_spec("triton"):
        pytest.skip("triton is not installed")
    source = """
        import torch, triton.profiler as proton
        kept = torch.ones(1 << 20, device="cuda")
        proton.start("profile", backend="cupti")
        with proton.scope("work"):
            kept.add_(1)
        proton.finalize()
    """
    command, env = [PYTHON, script(tmp_path, source)], {}
    if not ON_GPU:
        shutil.copy(ROOT / "target/gpusim/lib/libcupti.so.13", tmp_path / "libcupti.so")
        env["TRITON_CUPTI_LIB_PATH"] = str(tmp_path)
    plain = run(*device(), *command, cwd=tmp_path, env=env)
    traced = trace(tmp_path, *command, env=env, status=None)
    answer(status_untraced=plain.returncode, status_traced=traced.result.returncode)
    answer(errors=re.findall(r"Failed to execute .*", traced.result.stderr))
    if ON_GPU and plain.returncode:
        pytest.skip("Triton's profiler fails here even without gpuleak")
    assert traced.result.returncode == 0
    assert traced.marks("exit")[0]["driver_bytes"] is None


def test_a_forked_child_adds_nothing_and_the_parent_goes_on(tmp_path, answer, runtime):
    plain, traced = untraced(tmp_path, runtime, "fork"), trace(tmp_path, runtime, "fork")
    answer(untraced=plain, traced=printed(traced.result), processes=len(traced.report["processes"]))
    traced.assert_sound()
    assert printed(traced.result) == plain
    assert ledger_of(traced, ["device"]) == {"device": 12 * MIB}


def test_the_ledger_keeps_what_outlives_cuda_device_reset(tmp_path, answer, runtime):
    traced = trace(tmp_path, runtime, "reset")
    survivors = printed(traced.result)
    wanted = {**survivors, "device": survivors["device"] + 32 * MIB}
    answer(survivors=survivors, held_at_exit=wanted, ledger=ledger_of(traced, wanted))
    traced.assert_sound()
    assert ledger_of(traced, wanted) == wanted


def test_a_graphs_memory_is_its_reserve_and_no_allocation(tmp_path, answer, runtime):
    traced = trace(tmp_path, runtime, "graph")
    held = printed(traced.result)
    answer(program=held, ledger=ledger_of(traced, held))
    traced.assert_sound()
    assert held["graph_reserve"] >= 48 * MIB
    assert ledger_of(traced, held) == held
    assert traced.faults == []


@pytest.mark.full
def test_the_cost_of_a_launch_is_measured_with_both_layers_on(tmp_path, answer):
    job, rounds = JOBS / "launches.py", {"untraced": [], "traced": []}
    for _ in range(2):
        rounds["untraced"].append(untraced(tmp_path, PYTHON, job))
        traced = trace(tmp_path, PYTHON, job)
        rounds["traced"].append(printed(traced.result))
        traced.assert_sound()
        (figures,) = traced.marks("exit")
        assert figures["live_bytes"] and figures["driver_bytes"], traced.process["notices"]
    for way, runs in rounds.items():
        for name, pick in {"fastest": min, "median": statistics.median}.items():
            figures = {work: [round(pick(times[work])) for times in runs] for work in runs[0]}
            answer(**{f"{name}_ns_of_each_{way}_run": figures})


@pytest.mark.full
def test_resume_oom_is_traced_whatever_fits_this_card(tmp_path, answer):
    """test_examples.py pins the figures of one kind of card, and stops at the first that differs."""
    example, checkpoint = EXAMPLES / "resume_oom.py", tmp_path / "run.ckpt"
    saved = run(*device(), PYTHON, example, "save", checkpoint, cwd=tmp_path)
    assert saved.returncode == 0, saved.stderr
    runs = {
        mode: trace_capped(tmp_path, 1440, example, mode, checkpoint, status=None)
        for mode in ("fresh", "resume")
    }
    answer(**{mode: [traced.result.returncode, traced.report["verdict"]] for mode, traced in runs.items()})
    for mode, traced in runs.items():
        traced.assert_sound()
        assert len(traced.marks("resume")) == (mode == "resume")
        if traced.result.returncode:
            live = traced.marks("oom")[-1]["live_bytes"]
            amount = f"{live / MIB:.2f} MiB" if live <= 1024 * MIB else f"{live / (1024 * MIB):.2f} GiB"
            assert f"{amount} is allocated by PyTorch" in traced.result.stderr
        else:
            assert f"{mode}: peak {traced.marks('exit')[0]['peak_live_bytes']} " in traced.result.stdout


def needs(package):
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")
    if not ON_GPU:
        pytest.skip(f"{package} needs a GPU: gpusim does not serve it")


def test_cupy_arrays_that_are_kept_are_a_native_leak(tmp_path, answer):
    needs("cupy")
    source = """
        import cupy
        pool, kept = cupy.get_default_memory_pool(), []
        for _ in range(20):
            batch = cupy.ones(1 << 20, dtype="float32")
            kept.append(batch * 2)
            del batch
            pool.free_all_blocks()
        print(pool.total_bytes())
    """
    traced = trace_source(tmp_path, source, env={"CUPY_CACHE_DIR": str(tmp_path / "cache")})
    answer(pool_bytes=printed(traced.result), driver_bytes=outside_pytorch(traced), leaks=leaks_of(traced))
    traced.assert_sound()
    assert outside_pytorch(traced) == printed(traced.result)
    assert leaks_of(traced) == [("native-leak", "job.py", line_of(tmp_path / "job.py", "append"), 4 * MIB)]


@pytest.mark.parametrize("allocator", ["default", "platform"])
def test_the_driver_layer_holds_jaxs_arrays(tmp_path, answer, allocator):
    needs("jax")
    env = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "XLA_PYTHON_CLIENT_ALLOCATOR": allocator}
    if run(PYTHON, "-c", "import jax; jax.devices('gpu')", env=env).returncode:
        pytest.skip("JAX cannot use the GPU, even without gpuleak")
    source = """
        import json, os, time, jax
        kept = []
        for turn in range(20):
            batch = jax.numpy.ones(1 << 22, "float32")
            kept.append((batch * turn).block_until_ready())
        arrays = sum(array.nbytes for array in jax.live_arrays())
        pool = (jax.devices()[0].memory_stats() or {}).get("pool_bytes")
        print(json.dumps({"arrays": arrays, "pool": pool}), flush=True)
        time.sleep(0.5)
        os._exit(0)  # Before JAX gives anything back.
    """
    traced = trace_source(tmp_path, source, env=env)
    job, seen = printed(traced.result), outside_pytorch(traced)
    answer(jax=job, driver_bytes=seen, verdict=traced.report["verdict"])
    traced.assert_sound()
    assert seen is not None, traced.process["notices"]
    # Libraries keep a little of their own, but a byte that is counted twice would double it.
    held = max(job["arrays"], job["pool"] or 0)
    assert 20 * 16 * MIB <= held <= seen < 1.5 * held


CARD = """
    import json, torch
    card = torch.cuda.get_device_properties(0)
    capability = card.major * 10 + card.minor
    print(json.dumps({"name": card.name, "bytes": card.total_memory, "capability": capability}))
"""
CARDS_BY_CAPABILITY = {75: "t4", 80: "a100", 86: "a10g", 89: "l4", 90: "h100", 100: "b200", 120: "rtx-5090"}


@pytest.mark.parametrize(
    "job", ["Mlp", *(pytest.param(job, marks=pytest.mark.full) for job in ("ResNet", "VaryingEncoder"))]
)
def test_a_dry_run_predicts_this_card(tmp_path, answer, job):
    card = untraced(tmp_path, PYTHON, script(tmp_path, CARD))
    like = CARDS_BY_CAPABILITY.get(card["capability"]) or pytest.skip("no simulated card is like this one")
    # The card chooses cuBLAS's workspace, and that is part of the prediction.
    command = ["env", "-u", "CUBLAS_WORKSPACE_CONFIG", PYTHON, JOBS / "training.py", job]
    real = trace(tmp_path, *command)
    flags = ["--gpu", like, "--memory", card["bytes"], "--allow-writes"]
    predicted = dry_run(tmp_path, *command, flags=flags).dry_run
    (found,) = real.process["devices"]
    live = found["peak"]["live_bytes"]
    reserved = what_if(real.folder)["recorded"]["peak_reserved_bytes"]
    context = found["memory"]["unattributed_bytes"]
    answer(
        card=card,
        peak_live_bytes=live,
        peak_reserved_bytes=reserved,
        context_bytes=context,
        dry_run=predicted,
    )
    if any("cuDNN" in caveat for caveat in predicted["caveats"]):
        # Its workspaces are left out, so the prediction can only be too low.
        assert predicted["peak_live_bytes"] <= 1.01 * live
    else:
        assert predicted["peak_live_bytes"] == pytest.approx(live, rel=0.01)
        assert predicted["peak_reserved_bytes"] == pytest.approx(reserved, rel=0.02)
