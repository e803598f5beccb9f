"""Healthy training steps that run out of memory: their graphs are no fault, and a fix that "fits" does."""

import pytest
from harness import JOBS, MIB, PYTHON, device, needs_gpusim, run, trace_capped, what_if

pytestmark = needs_gpusim

STEPS = JOBS / "unusual_steps.py"
CHANGES = {
    "setting": lambda change: {"PYTORCH_CUDA_ALLOC_CONF": change["allocator"]},
    "batch": lambda change: {"BATCH_RATIO": str(change["ratio"])},
}


def passes(job, memory_mib, changes):
    environment = {name: text for change in changes for name, text in CHANGES[change["kind"]](change).items()}
    return run(*device(memory_mib=memory_mib), PYTHON, STEPS, job, env=environment).returncode == 0


SLOW_JOBS = ["distillation", "two_views", "decoder", "truncated"]


@pytest.mark.parametrize("job", ["gan", *(pytest.param(job, marks=pytest.mark.full) for job in SLOW_JOBS)])
def test_the_steps_graph_is_no_fault_and_what_is_said_to_fit_passes(tmp_path, job):
    whole = trace_capped(tmp_path, 4096, STEPS, job)
    assert {found["kind"] for found in whole.faults} <= {"stale"}
    needed = what_if(whole.folder)["scenarios"][0]["smallest_memory_bytes"]
    for share in (0.95, 0.7):
        memory_mib = int(needed * share / MIB)
        failed = trace_capped(tmp_path, memory_mib, STEPS, job, status=1)
        assert {found["kind"] for found in failed.faults} <= {"oom", "fragmentation", "stale"}, share
        fixes = failed.sufficient_fixes["fixes"]
        assert fixes
        for fix in fixes:
            if fix["fits"] and all(change["kind"] in CHANGES for change in fix["changes"]):
                assert passes(job, memory_mib, fix["changes"]), fix
            # An LSTM's number of layers is not the batch. The teacher's is doubled.
            assert {change.get("recorded_size") for change in fix["changes"]} <= {None, 128, 256}, fix
