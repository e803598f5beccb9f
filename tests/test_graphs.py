"""CUDA graphs and memory pools: the agent spoils no capture, and both backends tell whose memory is whose."""

import json

import pytest
from attaching import needs_privilege
from harness import MIB, WITH_JOBS, device, trace_source
from test_driver import MODES

BACKENDS = ["cupti", pytest.param("ebpf", marks=needs_privilege)]
GLOBAL, THREAD_LOCAL, RELAXED = range(3)


@pytest.mark.parametrize("mode", MODES)
def test_polls_and_marks_do_not_spoil_a_capture(tmp_path, mode):
    source = f"""
        import ctypes, threading, time, torch, driver
        weight = torch.ones(1 << 20, device="cuda", requires_grad=True)
        optimizer = torch.optim.SGD([weight])
        driver.allocate(1 << 20, "cuMemAllocAsync", None)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            doubled = weight.detach() * 2
            optimizer.step()
            other = threading.Thread(target=optimizer.step)
            other.start()
            other.join()
            time.sleep(0.3)  # For the agent's own thread.
        graph.replay()

        mode = ctypes.c_int({THREAD_LOCAL})
        driver.cuda.cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
        print(mode.value)
        optimizer.step()
        driver.cuda.cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
        print(mode.value)
    """
    traced = trace_source(tmp_path, source, env={**WITH_JOBS, "PYTORCH_CUDA_ALLOC_CONF": mode})
    traced.assert_sound()
    assert traced.result.stdout == f"{GLOBAL}\n{THREAD_LOCAL}\n"
    assert len(traced.marks("step")) == 3


# The job's context is on the first of two devices. It ends by printing gpusim's books.
SCENE = """
import json, os
from ctypes import byref, c_int, c_uint64, c_void_p
from driver import allocate, cuda

def call(name, *arguments):
    assert cuda[name](*arguments) == 0, name

def made_by(name, *arguments):
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle

def launch(graph):
    call("cuGraphLaunch", made_by("cuGraphInstantiateWithFlags", graph, c_uint64(0)), None)

{}

books = (c_uint64 * (16 * 7 + 1))()
cuda.gpusim_read_books(books)
kinds = dict(stream_ordered=4, pool_reserve=5, graph_reserve=6)
devices = [{{kind: books[7 * device + index] for kind, index in kinds.items()}} for device in range(2)]
print(json.dumps(dict(devices=devices, pinned=books[-1])))
"""


def assert_ledger_equals_books(folder, backend, scene, expected):
    """`expected` has the MiB that the scene is meant to leave, by kind and device."""
    before = device(2, simulated=True)
    traced = trace_source(
        folder, SCENE.format(scene), before=before, flags=["--backend", backend], env=WITH_JOBS
    )
    traced.assert_sound()
    books = json.loads(traced.result.stdout)
    theirs = {
        (kind, index): size for index, sizes in enumerate(books["devices"]) for kind, size in sizes.items()
    }
    theirs["pinned", 0] = books["pinned"]
    assert {key: size // MIB for key, size in theirs.items() if size} == expected

    cards = {card["device"]: card for card in traced.process["devices"]}
    for (kind, index), size in theirs.items():
        card = cards.get(index)
        if backend == "cupti":
            assert (card["driver_bytes"][kind] if card else 0) == size, (kind, index)
        elif kind in ("stream_ordered", "pinned"):
            assert (card["pinned" if kind == "pinned" else "other"]["live_bytes"] if card else 0) == size
    if backend == "ebpf":
        # Uprobes cannot ask for a reserve, and have to say so when there is one.
        is_partial = "cannot read how much a memory pool" in json.dumps(traced.process) + traced.result.stderr
        assert is_partial == any(kind.endswith("reserve") for kind, _ in expected)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "begin",
    [
        "'cuStreamBeginCapture_v2', stream",
        "'cuStreamBeginCaptureToGraph', stream, graph, None, None, None",
        "'cuStreamBeginCaptureToGraph_ptsz', stream, graph, None, None, None",
    ],
    ids=["539", "720", "721"],
)
@pytest.mark.parametrize("capture_mode", [GLOBAL, RELAXED], ids=["global", "relaxed"])
def test_only_a_relaxed_thread_allocates_outside_its_capture(tmp_path, backend, begin, capture_mode):
    scene = f"""
stream, forked, outside = (made_by("cuStreamCreate", 1) for _ in range(3))
graph, event, mode = made_by("cuGraphCreate", 0), made_by("cuEventCreate", 0), c_int({RELAXED})
call({begin}, {capture_mode})
if {capture_mode == GLOBAL}:
    call("cuThreadExchangeStreamCaptureMode", byref(mode))
assert allocate(40 << 20, "cuMemAllocAsync", stream)
assert allocate(6 << 20, "cuMemAllocAsync", outside)
if {capture_mode == GLOBAL}:
    call("cuThreadExchangeStreamCaptureMode", byref(mode))
    call("cuEventRecord", event, stream)
    call("cuStreamWaitEvent", forked, event, 0)
    assert allocate(2 << 20, "cuMemAllocAsync", forked)
    call("cuEventRecord", event, forked)
    call("cuStreamWaitEvent", stream, event, 0)
call("cuStreamEndCapture", stream, byref(graph))
launch(graph)
"""
    expected = {("stream_ordered", 0): 6, ("pool_reserve", 0): 32, ("graph_reserve", 0): 64}
    assert_ledger_equals_books(tmp_path, backend, scene, expected)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("add", "node_type"),
    [
        ("'cuGraphAddMemAllocNode', graph, None, None, byref(node, 16)", 10),
        ("'cuGraphAddNode', graph, None, None, node", 10),
        ("'cuGraphAddNode_v2', graph, None, None, None, node", 10),
        ("'cuGraphAddNode_v2', graph, None, None, None, node", 5),
    ],
    ids=["638", "712", "723", "an empty node"],
)
def test_an_allocation_node_takes_from_the_device_that_it_names(tmp_path, backend, add, node_type):
    scene = f"""
assert allocate(1 << 20, "cuMemAllocHost_v2")
# CUgraphNodeParams, for 40 MiB of pinned memory on the second device.
node = (c_int * 64)({node_type}, 0, 0, 0, 1, 0, 1, 1)
node[30] = 40 << 20
graph = made_by("cuGraphCreate", 0)
made_by({add})
launch(graph)
"""
    expected = {("pinned", 0): 1, **({("graph_reserve", 1): 64} if node_type == 10 else {})}
    assert_ledger_equals_books(tmp_path, backend, scene, expected)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", ["cuMemGetDefaultMemPool", "cuMemGetMemPool"])
def test_a_pool_that_is_found_by_its_location_counts_there(tmp_path, backend, function):
    scene = f"""
nowhere, on_device, on_host, pinned, managed = 0, 1, 2, 1, 2
wanted = [((on_device, 1), pinned, 6), ((on_host, 0), pinned, 10), ((nowhere, 0), managed, 40)]
for location, kind, mib in wanted:
    pool = made_by("{function}", (c_int * 2)(*location), kind)
    assert allocate(mib << 20, "cuMemAllocFromPoolAsync", pool, None)
"""
    expected = {
        ("stream_ordered", 0): 40,
        ("pool_reserve", 0): 64,
        ("stream_ordered", 1): 6,
        ("pool_reserve", 1): 32,
        ("pinned", 0): 10,
    }
    assert_ledger_equals_books(tmp_path, backend, scene, expected)
