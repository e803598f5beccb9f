"""What `gpuleak what-if` predicts for training jobs, beside PyTorch's own counters in real reruns."""

import json

import pytest
from harness import BITSANDBYTES, JOBS, MIB, PYTHON, device, needs_gpusim, run, trace, what_if

pytestmark = needs_gpusim

TRAINING = JOBS / "training.py"
ENVIRONMENT = {"PYTHONPATH": str(BITSANDBYTES), "USE_HUB_KERNELS": "NO"}
OPTIMIZERS = {"8-bit-optimizer", "sharded-optimizer"}
# The changes that must be offered for each, besides the largest batch.
EXPECTED = {
    "Mlp": {"fused-optimizer", "bfloat16", *OPTIMIZERS},
    "Parallel": {"fused-optimizer", "bfloat16", *OPTIMIZERS},
    "Accumulating": {"bfloat16", "8-bit-optimizer"},
    "VaryingEncoder": {"checkpointing", "8-bit-optimizer"},
    "Validated": {"no-grad", "bfloat16"},
    "ResNet": {"checkpointing", "bfloat16"},
    "UNet": {"checkpointing", "bfloat16"},
    "Recommender": {"fused-optimizer", "bfloat16", "8-bit-optimizer"},
    "Gpt2": {"checkpointing", "chunked-loss", "bfloat16", "8-bit-optimizer"},
    "Llama": {"checkpointing", "chunked-loss", "bfloat16", "8-bit-optimizer"},
    "Lora": {"checkpointing", "chunked-loss", "bfloat16"},
    "Bert": {"checkpointing", "bfloat16", "8-bit-optimizer"},
    "Vit": {"checkpointing", "bfloat16", "8-bit-optimizer"},
}
QUICK = ["VaryingEncoder", "Validated"]
jobs = pytest.mark.parametrize(
    "job", [name if name in QUICK else pytest.param(name, marks=pytest.mark.full) for name in EXPECTED]
)


def trace_job(folder, job, memory_mib=None, **options):
    before = device(memory_mib=memory_mib, simulated=True)
    return trace(folder, PYTHON, TRAINING, job, before=before, env=ENVIRONMENT, **options)


def rerun(job, variants):
    command = [*device(simulated=True), PYTHON, TRAINING, job, *map(json.dumps, variants)]
    result = run(*command, env=ENVIRONMENT, timeout=600)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]


def assert_scenarios_hold(job, scenarios):
    variants = []
    for scenario in scenarios:
        smallest = scenario["smallest_memory_bytes"]
        cards = [{}, {"memory_bytes": smallest}, {"memory_bytes": int(smallest * 0.97)}]
        variants += [{"allocator": scenario["allocator"], **card} for card in cards]
    results = iter(rerun(job, variants))
    for scenario in scenarios:
        roomy, smallest, smaller = next(results), next(results), next(results)
        assert scenario["peak_reserved_bytes"] == roomy["reserved"], scenario
        assert smallest["fits"] and not smaller["fits"], scenario


def assert_savings_hold(job, changes):
    plain, *changed = rerun(job, [{}, *({"changes": found["changes"]} for found in changes)])
    for found, result in zip(changes, changed, strict=True):
        saved = plain["live"] - result["live"]
        print(f"saving {job} {found['changes'][0]['kind']} {found['saved_bytes'] / saved:.3f}")
        assert found["estimate"] and found["fits"] and result["fits"], found
        assert found["saved_bytes"] == pytest.approx(saved, rel=0.15), found


@jobs
def test_reserves_cards_and_savings_are_those_of_reruns(tmp_path, job):
    answer = what_if(trace_job(tmp_path, job).folder)
    assert answer["reproduced"] and not answer["estimate"]
    assert {"", "expandable_segments:True"} < {scenario["allocator"] for scenario in answer["scenarios"]}
    assert_scenarios_hold(job, answer["scenarios"])
    assert {found["changes"][0]["kind"] for found in answer["changes"]} >= {"batch", *EXPECTED[job]}
    assert_savings_hold(job, answer["changes"])


@pytest.mark.full
@pytest.mark.parametrize("job", EXPECTED)
def test_each_fix_for_a_failure_lets_the_job_finish(tmp_path, job):
    needed = what_if(trace_job(tmp_path, job).folder)["scenarios"][0]["smallest_memory_bytes"]
    for share in (0.95, 0.75, 0.5):
        memory_mib = int(needed * share / MIB)
        failed = trace_job(tmp_path, job, memory_mib, status=1)
        fixes = failed.sufficient_fixes["fixes"]
        # The only finding that any of them has is a validation without no_grad.
        own = {"finding": {"kind": "no-grad"}}
        changes = [[own.get(change["kind"], change) for change in fix["changes"]] for fix in fixes]
        assert fixes
        results = rerun(job, [{"changes": each, "memory_bytes": memory_mib * MIB} for each in changes])
        for fix, result in zip(fixes, results, strict=True):
            print(f"fix {job} {share} said {fix['fits']} was {result['fits']}: {fix['text']}")
            # No trace says how long a later batch will be.
            passes = (
                result["steps"] > len(failed.marks("step")) if job == "VaryingEncoder" else result["fits"]
            )
            assert passes or fix["fits"] is None, fix


def test_the_buckets_that_ddp_builds_are_no_leak_at_a_failure(tmp_path):
    (found,) = trace_job(tmp_path, "Parallel", 1100, status=1).faults
    assert found["kind"] == "oom" and found["sufficient_fixes"]["one_change_is_enough"]
