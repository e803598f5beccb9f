"""Marks and their figures, against PyTorch's own counters."""

import json

import pytest
from harness import JOBS, MIB, ON_GPU, PYTHON, device, gpuleak, script, trace, trace_source


@pytest.mark.parametrize(
    ("packages", "settings"),
    [
        (["lightning.fabric", "lightning.pytorch"], ""),
        (["lightning_fabric", "pytorch_lightning"], "expandable_segments:True"),
    ],
)
def test_every_mark_equals_pytorchs_counters(tmp_path, packages, settings):
    traced = trace(tmp_path, PYTHON, JOBS / "marks.py", *packages, env={"PYTORCH_CUDA_ALLOC_CONF": settings})
    traced.assert_sound()
    expected = [json.loads(line) for line in traced.result.stdout.splitlines()]
    marks = [(mark["kind"], mark["devices"][0]) for mark in traced.process["marks"]]
    assert [
        [kind, on["live_bytes"], on["peak_live_bytes"], on["reserved_bytes"]] for kind, on in marks
    ] == expected
    assert {kind for kind, _ in marks} == {"fabric", "resume", "load", "step", "epoch", "oom", "exit"}
    assert traced.process["simulated"] is not ON_GPU
    for kind, figures in marks:
        if kind != "step":
            assert figures["segments"]["bytes"] == figures["reserved_bytes"]
            assert figures["segments"]["free_bytes"] == figures["reserved_bytes"] - figures["live_bytes"]
        if not ON_GPU:
            assert figures["driver_bytes"] == figures["reserved_bytes"]


def test_threads_and_two_devices_lose_nothing(tmp_path):
    source = """
        import json, threading, torch
        kept, all_began = [], threading.Barrier(8)
        def work(index):
            optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
            for turn in range(5000):
                block = torch.empty(1 + turn * 37 % 9000, device=index % torch.cuda.device_count())
                if turn == 0:
                    all_began.wait()  # A mark has figures only for the devices used so far.
                if turn % 100 == 0:
                    kept.append(block)
                    optimizer.step()
        threads = [threading.Thread(target=work, args=(index,)) for index in range(8)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        stats = map(torch.cuda.memory_stats, range(min(8, torch.cuda.device_count())))
        names = ["allocation.all.allocated", "allocated_bytes.all.current"]
        print(json.dumps([[found[name] for name in names] for found in stats]))
    """
    traced = trace_source(tmp_path, source, before=device(devices=2))
    traced.assert_sound()
    found = [[on["allocations"], on["last"]["live_bytes"]] for on in traced.process["devices"]]
    assert found == json.loads(traced.result.stdout)
    assert len(traced.marks("step")) == 400


STEPS_OF_ONE_ITERATION = {
    "an optimizer for each layer": "for optimizer in optimizers: optimizer.step()",
    # As DeepSpeed's ZeRO does.
    "a step for each group": "for group in groups: whole.param_groups = [group]; whole.step()",
}


@pytest.mark.parametrize("backward", ["logits.sum().backward()", "pass"])
@pytest.mark.parametrize("steps", STEPS_OF_ONE_ITERATION.values(), ids=STEPS_OF_ONE_ITERATION)
def test_steps_on_different_parameters_are_one_iteration(tmp_path, steps, backward):
    source = f"""
        import torch
        model = torch.nn.Sequential(*[torch.nn.Linear(64, width) for width in (64, 64, 64, 4096)]).cuda()
        optimizers = [torch.optim.AdamW(layer.parameters()) for layer in model]
        whole = torch.optim.AdamW([{{"params": layer.parameters()}} for layer in model])
        groups = whole.param_groups
        def iteration():
            logits = model(torch.ones(4096, 64, device="cuda"))
            {backward}
            {steps}
        for _ in range(20):
            iteration()
    """
    traced = trace_source(tmp_path, source)
    assert (len(traced.marks("step")), traced.faults) == (20, [])


def test_two_networks_that_take_turns_make_a_step_each(tmp_path):
    source = """
        import torch
        weights = [torch.ones(8, device="cuda", requires_grad=True) for _ in range(2)]
        for weight in weights * 3:
            weight.sum().backward()
            torch.optim.SGD([weight]).step()
    """
    assert len(trace_source(tmp_path, source).marks("step")) == 6


def test_an_optimizer_around_another_makes_one_step_and_one_resume(tmp_path):
    source = """
        import torch
        class Outer(torch.optim.Optimizer):
            def __init__(self, parameters):
                super().__init__(parameters, {})
                self.inner = torch.optim.Adam(parameters)
            def step(self):
                self.inner.step()
            def load_state_dict(self, state):
                self.inner.load_state_dict(state)
        optimizer = Outer([torch.zeros(9, device="cuda", requires_grad=True)])
        optimizer.step()
        optimizer.load_state_dict(optimizer.inner.state_dict())
        for failing in (lambda: optimizer.load_state_dict({}), lambda: torch.load("missing.pt")):
            try:
                failing()
            except (KeyError, OSError):
                pass
    """
    assert [mark["kind"] for mark in trace_source(tmp_path, source).process["marks"]] == [
        "step",
        "resume",
        "exit",
    ]


def test_marks_from_before_cuda_started_keep_their_index(tmp_path):
    source = """
        import torch
        torch.save(torch.ones(128), "x.pt")
        x = torch.load("x.pt")
        x = torch.load("x.pt", map_location="cuda")
    """
    assert [figures["live_bytes"] for figures in trace_source(tmp_path, source).marks("load")] == [0, 512]


def test_the_driver_layer_sees_cuda_malloc_outside_pytorch(tmp_path):
    source = """
        import ctypes, torch
        runtime, first, second = ctypes.CDLL("libcudart.so.13"), ctypes.c_void_p(), ctypes.c_void_p()
        optimizer = torch.optim.SGD([torch.zeros(1, device="cuda", requires_grad=True)])
        optimizer.step()
        assert runtime.cudaMalloc(ctypes.byref(first), 6 << 20) == 0
        assert runtime.cudaMalloc(ctypes.byref(second), ctypes.c_size_t(1 << 50)) != 0
        optimizer.step()
        assert runtime.cudaFree(ctypes.c_void_p(first.value + 512)) != 0
        optimizer.step()
        assert runtime.cudaFree(first) == 0
        optimizer.step()
    """
    sizes = [figures["driver_bytes"] for figures in trace_source(tmp_path, source).marks("step")]
    assert [size - sizes[0] for size in sizes] == [0, 6 * MIB, 6 * MIB, 0]


TINY_JOB = """
    import torch
    x = torch.ones(128, device="cuda", requires_grad=True)
    torch.optim.SGD([x]).step()
"""


def test_a_backend_that_bypasses_the_hook_is_unknown_not_zero(tmp_path):
    named = "PYTORCH_NO_CUDA_MEMORY_CACHING"
    traced = trace_source(tmp_path, TINY_JOB, env={named: "1"})
    assert [line for line in traced.result.stderr.splitlines() if named in line and "bypasses" in line]
    (step,) = traced.marks("step")
    assert (step["live_bytes"], step["peak_live_bytes"], step["reserved_bytes"]) == (None, None, None)
    drawing = gpuleak("flamegraph", traced.folder, "-o", tmp_path / "x.svg")
    assert drawing.returncode == 2 and named in drawing.stderr


@pytest.mark.parametrize("variable", ["GPULEAK_CUPTI", "CUDA_INJECTION64_PATH"])
def test_the_live_layer_works_without_cupti(tmp_path, variable):
    traced = trace_source(
        tmp_path, TINY_JOB, flags=["--backend", "cupti"], env={variable: str(tmp_path / "missing.so")}
    )
    (step,) = traced.marks("step")
    assert (step["live_bytes"], step["driver_bytes"]) == (512, None)
    assert variable in traced.process["notices"][0]


def test_isolated_python_has_blocks_and_says_why_it_has_no_steps(tmp_path):
    traced = trace(tmp_path, PYTHON, "-I", script(tmp_path, TINY_JOB))
    assert traced.stacks("--at", "peak") == traced.stacks() == {(("<module>", "job.py", 2),): 512}
    assert "python -I" in traced.result.stderr
    assert all(cause in traced.process["notices"][0] for cause in ("python -I", "exec_module"))
    assert traced.process["simulated"] is not ON_GPU


def test_without_the_bootstrap_the_exit_mark_precedes_the_interpreters_teardown(tmp_path):
    job = script(tmp_path, "import torch; x = torch.ones(128, device='cuda')")
    traced = trace(tmp_path, "env", "PYTHONPATH=.", PYTHON, job)
    assert [figures["live_bytes"] for figures in traced.marks("exit")] == [512]
    assert traced.process["devices"][0]["frees"] == 1


def test_each_kind_has_its_own_snapshot_budget_and_each_mark_its_own_snapshot(tmp_path):
    source = """
        import time, torch
        torch.save(1, "x.pt")
        optimizer = torch.optim.SGD([torch.zeros(1, device="cuda", requires_grad=True)])
        def slow(real=torch.cuda.memory_snapshot, **options):
            until = time.thread_time() + 0.1
            while time.thread_time() < until:
                pass
            return real(**options)
        torch.cuda.memory_snapshot = slow
        for _ in range(6):
            torch.load("x.pt")
        for _ in range(6):
            try:
                torch.empty(1 << 40, device="cuda")
            except torch.OutOfMemoryError:
                pass
        optimizer.load_state_dict(optimizer.state_dict())
    """
    traced = trace_source(tmp_path, source)
    for kind in ("load", "oom"):
        assert ["segments" in figures for figures in traced.marks(kind)] == [True] * 4 + [False] * 2
    assert all("segments" in traced.marks(kind)[0] for kind in ("resume", "exit"))


def test_only_the_runs_own_json_report_is_thinned(tmp_path):
    source = """
        import torch
        optimizer = torch.optim.SGD([torch.zeros(1, device="cuda", requires_grad=True)])
        torch.save(1, "x.pt")
        for _ in range(2999):
            optimizer.step()
            torch.load("x.pt")
    """
    traced = trace_source(tmp_path, source)
    assert (len(traced.process["marks"]), traced.process["marks_left_out"]) == (5999, 0)
    (written,) = json.loads((traced.folder / "report.json").read_text())["processes"]
    assert len(written["marks"]) == 5999 - written["marks_left_out"] < 2100
    assert written["marks"][:2] == traced.process["marks"][:2]
    assert written["marks"][-3:] == traced.process["marks"][-3:]


def test_a_mark_that_was_dropped_before_the_first_gpu_use_is_not_offered(tmp_path):
    source = """
        import torch
        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
        for _ in range(10_100):
            optimizer.step()
        x = torch.ones(1, device="cuda")
        optimizer.step()
        optimizer.step()
    """
    folder = trace_source(tmp_path, source).folder
    message = gpuleak("flamegraph", folder, "--at", "step:10050", "-o", tmp_path / "x.svg").stderr
    assert ", step:10101 to step:10102, " in message and "before the process used the GPU" in message
