"""Jobs whose kernels and libraries gpusim replaces. Without a GPU, these only rehearse."""

import json

import pytest
from harness import (
    JOBS,
    MIB,
    ON_GPU,
    PYTHON,
    device,
    leaks_of,
    line_of,
    printed,
    run,
    trace,
    untraced,
    what_if,
)

pytestmark = pytest.mark.full

REAL_KERNELS = JOBS / "real_kernels.py"
NAMES = [
    "inductor",
    "graph_trees",
    "cudnn_benchmark",
    "attention",
    "pinned_loader",
    "nccl_ddp",
    "nccl_fsdp",
    "solvers",
]


@pytest.mark.parametrize("name", NAMES)
def test_a_job_is_unchanged_and_only_its_leak_is_found(tmp_path, answer, name):
    healthy = trace(tmp_path, PYTHON, REAL_KERNELS, name)
    leaking = trace(tmp_path, PYTHON, REAL_KERNELS, name, "--leak")
    plain, job = untraced(tmp_path, PYTHON, REAL_KERNELS, name), printed(healthy.result)
    (card,) = healthy.process["devices"]
    answer(verdicts=[healthy.report["verdict"], leaking.report["verdict"]], sum=card["memory"])
    answer(peaks={"untraced": plain["peak"], "traced": job["peak"], "report": card["peak"]["live_bytes"]})
    healthy.assert_sound()
    if ON_GPU:
        assert job["results"] == pytest.approx(plain["results"], rel=0.01)
    assert healthy.report["verdict"] == "no leak, no waste"
    assert leaks_of(leaking) == [("growth", REAL_KERNELS.name, line_of(REAL_KERNELS, "# site"), 4 * MIB)]
    assert what_if(healthy.folder)["reproduced"]


@pytest.mark.parametrize("job", ["Mlp", "ResNet", "VaryingEncoder", "Llama"])
def test_what_if_predicts_reruns_on_this_card(tmp_path, answer, job):
    # Each rerun is a fork, so nothing may start CUDA before it.
    env = {"USE_HUB_KERNELS": "NO", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    command = [PYTHON, JOBS / "training.py", job]
    predicted = what_if(trace(tmp_path, *command, env=env).folder)
    scenarios = predicted["scenarios"]
    # The others need bitsandbytes or a second rank.
    changes = [found for found in predicted["changes"] if "-optimizer" not in found["changes"][0]["kind"]]
    variants = [{"allocator": scenario["allocator"]} for scenario in scenarios]
    variants += [{"changes": found["changes"]} for found in changes]
    result = run(*device(), *command, *map(json.dumps, variants), env=env)
    assert result.returncode == 0, result.stderr
    reruns = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]

    reserves = {
        scenario["allocator"]: [scenario["peak_reserved_bytes"], rerun["reserved"]]
        for scenario, rerun in zip(scenarios, reruns[: len(scenarios)], strict=True)
    }
    savings = {
        found["changes"][0]["kind"]: [found["saved_bytes"], reruns[0]["live"] - rerun["live"]]
        for found, rerun in zip(changes, reruns[len(scenarios) :], strict=True)
    }
    answer(reserves_said_and_found=reserves, savings_said_and_found=savings)
    assert predicted["reproduced"]
    for said, found in reserves.values():
        assert said == pytest.approx(found, rel=0.05)
    for said, found in savings.values():
        assert said == pytest.approx(found, rel=0.15)
