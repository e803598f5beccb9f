"""Stacks, against those that Python itself reports."""

import json
import sys
from collections import Counter

import pytest
from harness import JOBS, PYTHON, WITH_JOBS, line_of, script, trace, trace_source


def assert_same_stacks(traced):
    expected = Counter()
    for size, frames in json.loads(traced.result.stdout):
        expected[tuple(map(tuple, frames))] += size
    traced.assert_sound()
    assert traced.stacks() == expected


@pytest.mark.every_python
def test_stacks_agree_with_extract_stack(tmp_path, probe, pythons):
    for python in pythons:
        assert_same_stacks(trace(tmp_path, python, JOBS / "stacks.py", probe))


def test_a_library_with_full_relro_and_no_plt_is_hooked(tmp_path, hardened_probe):
    assert_same_stacks(trace(tmp_path, PYTHON, JOBS / "stacks.py", hardened_probe))


@pytest.mark.every_python
def test_daemon_threads_may_allocate_while_python_ends(tmp_path, probe, pythons):
    source = """
        import threading, probe
        def deep(depth):
            return deep(depth - 1) if depth else probe.library.churn(1 << 40)
        for _ in range(3):
            threading.Thread(target=deep, args=(500,), daemon=True).start()
        while probe.reports_received() < 10_000:
            pass
    """
    for python in pythons:
        traced = trace(tmp_path, python, script(tmp_path, source), probe, env=WITH_JOBS)
        assert traced.process["events"] >= 10_000


def test_a_stack_too_deep_to_keep_says_so(tmp_path, probe):
    if sys.version_info < (3, 11):
        pytest.skip("Python 3.10 overflows its C stack at this depth")
    source = """
        import sys, probe
        sys.setrecursionlimit(30_000)
        def deep(depth):
            return deep(depth - 1) if depth else probe.library.change(None, 512, 0)
        deep(20_000)
    """
    (stack,) = trace_source(tmp_path, source, probe, env=WITH_JOBS).stacks()
    assert (stack[0][0], len(stack)) == ("(outer frames left out)", 16_385)


def test_a_total_that_moves_unseen_is_a_mismatch(tmp_path, probe):
    source = """
        import probe
        probe.library.change(None, 100, 1)  # Before the first event: a baseline.
        probe.library.change(None, 20, 0)
        probe.library.change(None, 3, 1)
        probe.library.change(None, 4000, 0)
    """
    traced = trace_source(tmp_path, source, probe, env=WITH_JOBS)
    assert traced.process["ledger_mismatches"] == 1
    assert sorted(traced.stacks().values()) == [20, 103, 4000]


def test_a_long_trace_is_read_from_its_keyframes(tmp_path, probe):
    source = """
        import probe
        probe.library.change(None, 7, 0)
        probe.library.churn(300_000)
        probe.library.change(probe.library.change(None, 9000, 0), -9000, 0)
        probe.library.churn(300_000)
    """
    traced = trace_source(tmp_path, source, probe, env=WITH_JOBS)
    traced.assert_sound()
    assert traced.process["events"] == 1_200_003
    assert traced.stacks("--at", "peak") == {
        (("<module>", "job.py", 2),): 7,
        (("<module>", "job.py", 4),): 9000,
    }


def test_backward_gets_the_stack_of_its_caller(tmp_path):
    source = """
        import threading, torch
        from torch.utils.checkpoint import checkpoint
        kept = []
        def keep(size):
            kept.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        def in_hook(_):
            keep(1024)
            bystander = threading.Thread(target=keep, args=(2048,))
            bystander.start()
            bystander.join()
        def recomputed(x):
            y = x * 2
            if y.requires_grad:
                y.register_hook(lambda _: keep(4096))
            return y
        def train():
            x = torch.ones(1 << 20, device="cuda", requires_grad=True)
            y = checkpoint(recomputed, x, use_reentrant=True)
            y.register_hook(in_hook)
            y.sum().backward()
            kept.append(x.grad)
        train()
    """
    stacks = {size: stack for stack, size in trace_source(tmp_path, source).stacks().items()}
    own = {size: [name for name, file, _ in stack if file == "job.py"] for size, stack in stacks.items()}
    assert own == {
        4 << 20: ["<module>", "train"],
        1024: ["<module>", "train", "in_hook", "keep"],
        2048: ["keep"],
        4096: ["<module>", "train", "<lambda>", "keep"],
    }
    assert stacks[4 << 20][1] == ("train", "job.py", line_of(tmp_path / "job.py", ".backward()"))


@pytest.mark.parametrize("first", ["cuda", "backward"])
def test_with_two_backward_calls_at_once_the_caller_is_unknown(tmp_path, first):
    source = """
        import sys, threading, torch
        both, kept = threading.Barrier(2), []
        def on_cpu(_):
            both.wait()
            both.wait()
        def on_gpu(_):
            kept.append(torch.empty(256, device="cuda"))
            both.wait()
        def train(device, hook):
            x = torch.ones(1, device=device, requires_grad=True)
            x.register_hook(hook)
            x.sum().backward()
        if sys.argv[1] == "cuda":
            torch.cuda.init()
        other = threading.Thread(target=train, args=("cpu", on_cpu))
        other.start()
        both.wait()
        train("cuda", on_gpu)
        other.join()
    """
    (stack,) = trace_source(tmp_path, source, first).stacks()
    assert [name for name, _, _ in stack] == ["(one of several backward() calls)", "on_gpu"]
