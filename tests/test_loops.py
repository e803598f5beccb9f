"""The `loop` marks of jobs that have no optimizer."""

import pytest
from harness import MIB, PYTHON, script, trace, trace_source

LOOPS = {
    "a server": ("for _ in range(12):\n    x = new()\n    model(x).argmax()", 12),
    "one line": ("for _ in range(12):\n    model(new()).argmax()", 12),
    "one stack": ("for _ in range(12):\n    x = new() * 2", 12),
    "one call": ("x = new()\nfor _ in range(13):\n    model(x)", 13),
    "nested": (
        "for _ in range(5):\n    x = new()\n    for _ in range(7):\n        x = model(x)\n        x.sum()",
        5,
    ),
    "no loop": ("model(new())", 0),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_without_steps_gets_a_mark_for_each_turn(tmp_path, name):
    start = """
        import torch
        torch.set_grad_enabled(False)
        model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 64)).cuda()
        new = lambda: torch.ones(64, 64, device="cuda")
    """
    job = script(tmp_path, start)
    job.write_text(job.read_text() + LOOPS[name][0])
    traced = trace(tmp_path, PYTHON, job)
    assert len(traced.marks("loop")) == LOOPS[name][1]
    assert traced.faults == []


def test_loop_marks_hold_the_jobs_own_readings_and_can_be_drawn(tmp_path):
    source = """
        import torch
        kept = []
        for _ in range(6):
            batch = torch.ones(1 << 20, device="cuda")
            kept.append(batch * 2)
            print(torch.cuda.memory_allocated())
    """
    traced = trace_source(tmp_path, source)
    readings = list(map(int, traced.result.stdout.split()))
    assert [figures["live_bytes"] for figures in traced.marks("loop")] == readings
    assert sum(traced.stacks("--at", "loop:3").values()) == readings[2]
    (found,) = traced.faults
    capacity, peak = traced.process["devices"][0]["total_bytes"], traced.marks("exit")[0]["peak_live_bytes"]
    assert found["iterations_until_full"] == (capacity - peak) // (4 * MIB)
