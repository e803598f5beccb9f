"""The driver layer from uprobes, beside the agent."""

import json

import pytest
from attaching import UNPRIVILEGED, needs_privilege
from harness import BUILT, MIB, ROOT, WITH_JOBS, device, needs_gpusim, trace, trace_source

EBPF = ["--backend", "ebpf"]
TRAINING = """
    import ctypes, sys, torch, driver
    model = torch.nn.Linear(2048, 2048).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(12):
        model(torch.ones(512 * step + 1, 2048, device="cuda")).sum().backward()
        driver.allocate(2 << 20)
        optimizer.step()
    callback = ctypes.CFUNCTYPE(None)(lambda: None)
    if sys.argv[1:] != ["cupti"]:
        print(ctypes.CDLL("libcupti.so.13").cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), callback, None))
"""


@needs_privilege
@pytest.mark.parametrize("mode", ["backend:native", "expandable_segments:True"])
def test_uprobes_give_the_driver_layer_that_cupti_gives(tmp_path, mode):
    env = {**WITH_JOBS, "PYTORCH_CUDA_ALLOC_CONF": mode}
    probed, subscribed = (
        trace_source(tmp_path, TRAINING, name, flags=["--backend", name], env=env)
        for name in ("ebpf", "cupti")
    )
    probed.assert_sound()
    assert probed.result.stdout == "0\n", "uprobes go on beside a subscriber of the job's"
    assert probed.marks("step") == subscribed.marks("step") and probed.marks("step")[0]["driver_bytes"]
    assert probed.stacks("--memory", "other") == subscribed.stacks("--memory", "other")
    assert [(found["kind"], found["bytes_per_iteration"]) for found in probed.faults] == [
        ("native-leak", 2 * MIB)
    ]


@needs_privilege
@needs_gpusim
@pytest.mark.parametrize("seed", range(4))
def test_the_ledger_equals_the_stand_ins_books_after_random_calls(tmp_path, seed):
    command = [ROOT / "target/gpusim/tests/random_calls", seed, 1 + seed * 2, 1500]
    probed = trace(tmp_path, *command, before=device(2, simulated=True), flags=EBPF)
    probed.assert_sound()
    books = json.loads(probed.result.stdout)
    for theirs, ours in zip(books["devices"], probed.process["devices"], strict=True):
        kinds = ("plain", "managed", "array", "virtual", "stream_ordered")
        assert ours["other"]["live_bytes"] == sum(theirs[kind] for kind in kinds)
    assert sum(ours["pinned"]["live_bytes"] for ours in probed.process["devices"]) == books["pinned"]


@needs_privilege
@pytest.mark.parametrize(
    ("flags", "env"), [(EBPF, {}), ([], {"GPULEAK_CUPTI": "/missing"})], ids=["ebpf", "auto"]
)
def test_a_rust_program_is_seen_from_its_first_call(tmp_path, flags, env):
    traced = trace(tmp_path, BUILT / "examples/cudarc-leak", flags=flags, env=env)
    assert [(found["bytes"], found["site"]["function"]) for found in traced.faults] == [
        (200 * MIB, "cudarc_leak::turn")
    ]
    assert (
        "gpuleak: driver memory comes from eBPF probes: CUPTI was not found" in traced.result.stderr
    ) == bool(env)


@needs_privilege
def test_auto_takes_uprobes_when_another_tool_has_the_injection_variable(tmp_path):
    traced = trace_source(tmp_path, TRAINING, env={**WITH_JOBS, "CUDA_INJECTION64_PATH": "libm.so.6"})
    assert [(found["kind"], found["bytes_per_iteration"]) for found in traced.faults] == [
        ("native-leak", 2 * MIB)
    ]
    assert traced.marks("exit")[0]["driver_bytes"] is None


def test_without_privilege_trace_says_so_once_and_keeps_the_live_layer(tmp_path):
    traced = trace_source(tmp_path, TRAINING, before=[*UNPRIVILEGED, *device()], flags=EBPF, env=WITH_JOBS)
    assert traced.result.stdout == "0\n" and traced.result.stderr.count("Kubernetes") == 1
    assert traced.marks("exit")[0]["live_bytes"] and traced.marks("exit")[0]["driver_bytes"] is None
