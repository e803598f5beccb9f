"""A holder scan neither crashes the job nor makes itself felt."""

import pytest
from harness import JOBS, MIB, PYTHON, ROOT, device, run, script, trace, trace_source

HARM = JOBS / "harm"
# glibc then overwrites what is freed.
POISONED = {"MALLOC_PERTURB_": "165"}
STATES = ["collection", "detach_function", "dying_context", "packed_value", "released_tensor"]


def interpreter(name):
    return ROOT / "target/pythons" / name / "bin/python"


@pytest.fixture(
    params=[
        "default",
        *(pytest.param(name, marks=pytest.mark.full) for name in ("3.10", "3.14")),
        *(pytest.param(f"torch-{name}", marks=pytest.mark.full) for name in ("2.0", "2.8", "2.16")),
    ]
)
def environment(request):
    """The words before gpuleak, and the job's Python."""
    if request.param.startswith("torch-"):
        return [*device(simulated=True), "--torch", request.param.removeprefix("torch-")], "python"
    return device(), PYTHON if request.param == "default" else interpreter(request.param)


@pytest.mark.parametrize("state", STATES)
def test_a_scan_survives_what_is_half_destroyed(tmp_path, environment, with_package, state):
    before, python = environment
    result = run(*before, python, HARM / "half_destroyed.py", state, env={**with_package, **POISONED})
    assert result.returncode == 0, result.stderr
    answers = result.stdout.split("is held by\n")[1:]
    assert len(answers) >= 3 and all(answer.startswith("  weight\n") for answer in answers)
    assert result.stdout.endswith("survived\n")


@pytest.mark.parametrize("children", [10, pytest.param(500, marks=pytest.mark.full)])
def test_threads_that_leave_dead_cycles_never_crash(tmp_path, children):
    traced = trace(tmp_path, PYTHON, HARM / "dead_cycles.py", children, env=POISONED, timeout=1800)
    assert traced.result.stdout == f"{{0: {children}}}\n"
    assert all(process["holder_scans"] for process in traced.report["processes"])


def stress(folder, environment, seed, seconds):
    before, python = environment
    options = {"before": before, "env": POISONED, "timeout": seconds + 300}
    scans = int(trace(folder, python, HARM / "stress.py", seed, seconds, **options).result.stdout)
    assert scans > seconds


def test_forced_scans_amid_threads_cycles_and_autograd(tmp_path, environment):
    stress(tmp_path, environment, seed=1, seconds=15)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(2, 42))
def test_forced_scans_for_ten_minutes(tmp_path, seed):
    # In short jobs: a report lists the live blocks at each scan, which for a minute of so many takes 10 GB.
    stress(tmp_path, (device(), PYTHON), seed, seconds=15)


def test_a_thread_that_sleeps_inside_pytorch_hides_no_graph(tmp_path):
    source = """
        import threading, torch
        weight = torch.ones(1 << 20, device="cuda", requires_grad=True)
        threading.Thread(target=torch.futures.Future().wait, daemon=True).start()
        total = 0
        for _ in range(40):
            total = total + (weight * 2).sin().sum()
    """
    (found,) = trace_source(tmp_path, source).faults
    assert (found["kind"], found["holder"]) == ("retained-graph", "total.grad_fn → saved tensors")


def test_a_full_scan_copies_no_page_that_a_forked_child_shares(tmp_path):
    traced = trace(tmp_path, PYTHON, HARM / "shared_pages.py")
    assert int(traced.result.stdout) <= 32
    # Only a full scan finds it, among the newest of more objects than one has time for.
    assert [found["kind"] for found in traced.faults] == ["cycle"]


def test_a_scan_calls_no_audit_hook(tmp_path):
    source = """
        import sys, torch
        torch.ones(1, device="cuda")
        sys.addaudithook(lambda event, _: event.startswith("gc.") and print(event))
        for _ in range(40):
            cycle = [torch.ones(1 << 20, device="cuda")]
            cycle.append(cycle)
    """
    traced = trace_source(tmp_path, source)
    assert (traced.result.stdout, [found["kind"] for found in traced.faults]) == ("", ["cycle"])


@pytest.mark.parametrize(("seconds", "holder"), [(0, None), (1, "logging.kept[*]")])
def test_only_a_child_that_has_run_for_a_while_gets_a_full_scan(tmp_path, seconds, holder):
    source = """
        import logging, multiprocessing, sys, time, torch
        def work():
            while time.process_time() < int(sys.argv[1]):
                pass
            logging.kept = []
            for _ in range(20):
                logging.kept.append(torch.empty(1 << 20, device="cuda"))
        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        child.join()
    """
    (found,) = trace_source(tmp_path, source, seconds).faults
    assert found["holder"] == holder


LEAKING = """
    import sys, torch
    {start}
    model = torch.nn.Linear(512, 512).cuda()
    optimizer = torch.optim.SGD(model.parameters())
    kept = []
    for _ in range(30):
        model(torch.ones(8, 512, device="cuda")).sum().backward()
        optimizer.step()
        kept.append(torch.ones(1 << 18, device="cuda"))
    print(torch.cuda.memory_allocated())
"""


def assert_only_loses(traced, *notes):
    assert traced.report["complete"]
    assert len(traced.marks("step")) == 30
    assert traced.marks("exit")[0]["live_bytes"] == int(traced.result.stdout)
    assert traced.marks("exit")[0]["segments"]
    for note in notes:
        assert [notice for notice in traced.process["notices"] if note in notice]
    (found,) = traced.faults
    assert (found["kind"], found["bytes_per_iteration"]) == ("growth", MIB)
    return found


@pytest.mark.full
@pytest.mark.parametrize("flags", [[], ["--no-holders"], ["--native"]])
@pytest.mark.parametrize(("name", "torch"), [("3.14t", []), ("3.9", ["--torch", "2.8"])])
def test_an_unknown_interpreter_loses_frames_and_holders_alone(tmp_path, name, torch, flags):
    job = script(tmp_path, LEAKING.format(start=""))
    traced = trace(tmp_path, interpreter(name), job, before=[*device(simulated=True), *torch], flags=flags)
    assert assert_only_loses(traced, "stacks have no Python frames", "holders")["holder"] is None


@pytest.mark.full
def test_without_stacks_late_setup_and_longer_batches_are_no_leak(tmp_path):
    source = """
        import torch
        model = torch.nn.Linear(512, 512).cuda()
        optimizer = torch.optim.Adam(model.parameters())
        best = {}
        for step in range(40):
            batch = torch.ones(512 + step * 64, 512, device="cuda")
            model(batch).sum().backward()
            optimizer.step()
            if step % 10 == 0:
                best[step % 30] = model.weight.detach().clone()
    """
    traced = trace(tmp_path, interpreter("3.14t"), script(tmp_path, source), before=device(simulated=True))
    assert traced.faults == []
    assert "shows too little to be sure" in traced.report["verdict"]
    assert "most allocations have no stack" in traced.result.stderr


def test_a_newer_pytorch_loses_only_the_holders_behind_graphs_and_storages(tmp_path):
    traced = trace_source(tmp_path, LEAKING.format(start='torch.__version__ = "2.99.0a0"'))
    assert assert_only_loses(traced, "does not know this release of PyTorch")["holder"] == "kept[*]"


def test_recording_the_segments_sets_off_no_collection(tmp_path):
    source = """
        import gc, io, torch
        kept = [torch.empty(1, device="cuda") for _ in range(20_000)]
        torch.save(0, saved := io.BytesIO())
        gc.collect()
        gc.set_threshold(10_000)
        gc.callbacks.append(print)
        torch.load(io.BytesIO(saved.getvalue()))
        gc.callbacks.clear()
    """
    traced = trace_source(tmp_path, source)
    assert traced.result.stdout == "" and traced.marks("load")[0]["segments"]
