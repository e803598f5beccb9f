"""Ordinary PyTorch programs that must run on gpusim.

Usage: gpusim/run --memory 1GiB --devices 2 python workloads.py [NAME...]

Prints "ok NAME" for each workload that passes, and a traceback for each that fails.
"""

import ctypes
import itertools
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

MIB = 1 << 20
WORKLOADS: dict[str, Callable[[], None]] = {}


def workload(function: Callable[[], None]) -> Callable[[], None]:
    WORKLOADS[function.__name__] = function
    return function


def rand(*shape: int, **options: Any) -> torch.Tensor:
    return torch.randn(*shape, device="cuda", **options)


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.LayerNorm(128), nn.Linear(128, 8)).cuda()


def backward(model: nn.Module, output: torch.Tensor) -> None:
    torch.autograd.backward(output.float().mean())
    assert all(p.grad is not None and p.grad.shape == p.shape for p in model.parameters())


@workload
def copies_and_fills() -> None:
    values = torch.arange(10_000)
    assert torch.equal(values.cuda().clone().to("cuda:1").cpu(), values)
    for dtype in (torch.bool, torch.uint8, torch.int64, torch.half, torch.bfloat16, torch.double):
        assert torch.ones(5, dtype=dtype, device="cuda").tolist() == [1] * 5


@workload
def single_integers() -> None:
    value = torch.tensor([41]).cuda()
    assert (value.sum().item(), (1 + value).item(), (value - 2).item()) == (41, 42, 39)


@workload
def grad_scaler_takes_steps() -> None:
    model = mlp()
    optimizer = torch.optim.AdamW(model.parameters())
    scaler = torch.GradScaler()
    for _ in range(3):
        with torch.autocast("cuda"):
            loss = F.cross_entropy(model(rand(4, 64)), torch.zeros(4, dtype=torch.long, device="cuda"))
        torch.autograd.backward(scaler.scale(loss))
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
    assert [state["step"].item() for state in optimizer.state.values()] == [3] * 6


@workload
def optimizers() -> None:
    for factory, mode, dtype in itertools.product(
        (torch.optim.AdamW, torch.optim.SGD), ("foreach", "fused"), (torch.float, torch.bfloat16)
    ):
        model = mlp().to(dtype)
        options = {"momentum": 0.9} if factory is torch.optim.SGD else {}
        optimizer = factory(model.parameters(), **options, **{mode: True})
        backward(model, model(rand(4, 64, dtype=dtype)))
        optimizer.step()
        assert len(optimizer.state) == 6


@workload
def transformer() -> None:
    model = nn.Transformer(64, 4, 1, 1, 128, batch_first=True).cuda()
    for enabled in (False, True):
        with torch.autocast("cuda", torch.bfloat16, enabled):
            backward(model, model(rand(2, 16, 64), rand(2, 8, 64)))
    with torch.inference_mode():
        assert model.eval()(rand(2, 16, 64), rand(2, 8, 64)).shape == (2, 8, 64)


@workload
def attention() -> None:
    for backend in (SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH):
        query = rand(2, 4, 128, 64, dtype=torch.half, requires_grad=True)
        with sdpa_kernel(backend):
            output = F.scaled_dot_product_attention(query, query, query, dropout_p=0.1, is_causal=True)
        assert torch.autograd.grad(output.sum(), query)[0].shape == query.shape


@workload
def embeddings() -> None:
    for model, tokens in itertools.product((nn.Embedding(100, 16), nn.EmbeddingBag(100, 16)), (8, 2048)):
        backward(model.cuda(), model(torch.randint(100, (4, tokens), device="cuda")))


@workload
def convolutions() -> None:
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3),
        nn.BatchNorm2d(8),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 8, 3, groups=8),
        nn.ConvTranspose2d(8, 8, 2),
        nn.GroupNorm(2, 8),
        nn.Upsample(scale_factor=2),
        nn.AdaptiveAvgPool2d(1),
    ).cuda()
    for benchmark in (False, True):
        torch.backends.cudnn.benchmark = benchmark
        with torch.autocast("cuda", enabled=benchmark):
            backward(model, model(rand(2, 3, 32, 32)))
    assert model.eval()(rand(2, 3, 32, 32).to(memory_format=torch.channels_last)).shape == (2, 8, 1, 1)


@workload
def recurrent_networks() -> None:
    for model in (
        nn.LSTM(8, 16, 2, dropout=0.1, bidirectional=True),
        nn.LSTM(8, 16, 2, proj_size=4),
        nn.GRU(8, 16, bias=False),
        nn.RNN(8, 16),
    ):
        weights = [p.detach().clone() for p in model.parameters()]
        model.cuda()
        # The parameters now share one buffer, and keep their values only if they do not overlap.
        assert len({p.untyped_storage().data_ptr() for p in model.parameters()}) == 1
        assert all(torch.equal(p.cpu(), w) for p, w in zip(model.parameters(), weights, strict=True))
        backward(model, model(rand(5, 3, 8))[0])


@workload
def products() -> None:
    for dtype in (torch.half, torch.bfloat16, torch.float, torch.double, torch.cfloat, torch.cdouble):
        batch = rand(3, 32, 32, dtype=dtype)
        matrix, vector = batch[0], batch[0, 0]
        assert torch.baddbmm(batch, batch @ batch, batch).shape == batch.shape
        assert torch.addmm(vector, matrix @ matrix, matrix).shape == matrix.shape
        assert torch.vdot(matrix @ vector, vector).shape == (vector @ vector).shape == ()
    integers = torch.ones(32, 32, dtype=torch.int8, device="cuda")
    assert torch._int_mm(integers, integers).dtype == torch.int32


@workload
def sorting_and_sampling() -> None:
    for size in (100, 100_000):
        values = rand(size)
        assert values.sort().values.shape == values.cumsum(0).shape == (size,)
        assert values.topk(5).values.shape == torch.multinomial(values.softmax(0), 5).shape == (5,)
        assert torch.multinomial(values.softmax(0), 5, replacement=True).shape == (5,)
        assert torch.randperm(size, device="cuda").shape == (size,)


@workload
def counts_are_zero_and_not_stale() -> None:
    values = rand(100_000)
    for operation in (
        torch.nonzero,
        torch.unique,
        torch.unique_consecutive,
        lambda x: x[x > 0],
        lambda x: x.unique(return_counts=True)[1],
    ):
        litter = [torch.full((64,), 1 << 40 | 1 << 20, device="cuda") for _ in range(64)]
        del litter
        assert len(operation(values)) == 0


@workload
def kernels_compiled_at_run_time() -> None:
    assert torch.special.i0e(rand(8)).shape == (8,)
    assert rand(8, 8).prod(0).shape == (8,)
    assert torch.fft.rfft(rand(8)).abs().shape == (5,)


@workload
def pinned_memory_and_workers() -> None:
    dataset = torch.utils.data.TensorDataset(torch.arange(8))
    batches = [x for (x,) in torch.utils.data.DataLoader(dataset, 4, num_workers=2, pin_memory=True)]
    assert all(batch.is_pinned() for batch in batches)
    assert not torch.zeros(1).is_pinned()
    assert [batch.cuda(non_blocking=True).tolist() for batch in batches] == [[0, 1, 2, 3], [4, 5, 6, 7]]


@workload
def streams_and_events() -> None:
    cuda = torch.cuda
    side = cuda.Stream(priority=-1)
    start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    start.record()
    with cuda.stream(side):
        tensor = rand(1024)
    cuda.current_stream().wait_stream(side)
    tensor.record_stream(cuda.current_stream())
    del tensor
    end.record()
    cuda.synchronize()
    assert side.query() and end.query() and start.elapsed_time(end) > 0


@workload
def sleep_keeps_a_stream_busy() -> None:
    cuda = torch.cuda
    seconds = 0.5
    half = int(cuda.get_device_properties(0).clock_rate * 1000 * seconds / 2)
    follower, bystander = cuda.Stream(), cuda.Stream()
    for sleeper, waiter in (
        (cuda.Stream(), "event"),
        (cuda.default_stream(), "stream"),
        (cuda.Stream(), "device"),
    ):
        start = time.monotonic()
        before = sleeper.record_event()
        with cuda.stream(sleeper):
            cuda._sleep(half)
            cuda._sleep(half)
        behind = sleeper.record_event()
        follower.wait_event(behind)
        bystander.synchronize()
        cuda.synchronize(1)
        assert before.query() and bystander.query() and cuda.default_stream(1).query()
        assert not (sleeper.query() or behind.query() or follower.query())
        {"event": behind, "stream": follower, "device": cuda}[waiter].synchronize()
        assert time.monotonic() - start > 0.99 * seconds
        assert sleeper.query() and behind.query() and follower.query()


@workload
def graphs() -> None:
    model, batch = mlp(), rand(4, 64)
    graph = torch.cuda.CUDAGraph()
    model(batch)
    with torch.cuda.graph(graph), torch.no_grad():
        assert torch.cuda.is_current_stream_capturing()
        output = model(batch)
    assert not torch.cuda.is_current_stream_capturing()
    graph.replay()
    assert output.shape == (4, 8)


@workload
def memory_pool() -> None:
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        tensor = rand(MIB)
    assert [segment["address"] for segment in pool.snapshot()] == [tensor.data_ptr()]


@workload
def compiled() -> None:
    model = mlp()
    backward(model, torch.compile(model, backend="aot_eager", fullgraph=True)(rand(4, 64)))


@workload
def two_devices() -> None:
    free = [torch.cuda.mem_get_info(device)[0] for device in (0, 1)]
    tensor = torch.empty(256 * MIB, dtype=torch.uint8, device="cuda:1")
    assert torch.cuda.mem_get_info(0)[0] == free[0]
    assert torch.cuda.mem_get_info(1)[0] <= free[1] - 200 * MIB
    del tensor
    model = nn.DataParallel(mlp())
    backward(model, model(rand(4, 64)))


@workload
def out_of_memory() -> None:
    try:
        torch.empty(1025 * MIB, dtype=torch.uint8, device="cuda")
    except RuntimeError as error:
        assert "out of memory" in str(error) or "would exceed allowed memory" in str(error), error
    else:
        raise AssertionError("1025 MiB fitted in 1 GiB")
    free = torch.cuda.mem_get_info()[0]
    torch.empty(512 * MIB, dtype=torch.uint8, device="cuda")
    torch.cuda.empty_cache()
    assert torch.cuda.mem_get_info()[0] >= free


@workload
def profiler_takes_the_subscriber_slot() -> None:
    cupti = ctypes.CDLL("libcupti.so.13")
    callback = ctypes.CFUNCTYPE(None)(lambda: None)
    handle = ctypes.c_void_p()
    assert cupti.cuptiSubscribe(ctypes.byref(handle), callback, None) == 0
    assert cupti.cuptiUnsubscribe(handle) == 0

    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    profile = torch.profiler.profile(activities=activities, profile_memory=True)
    with profile:
        rand(8, 8) @ rand(8, 8)
    assert "aten::mm" in {event.name for event in profile.events()}
    assert cupti.cuptiSubscribe(ctypes.byref(handle), callback, None) == 39


def main() -> int:
    failures = 0
    for name in sys.argv[1:] or WORKLOADS:
        try:
            WORKLOADS[name]()
        except Exception:
            traceback.print_exc()
            failures += 1
        else:
            print("ok", name, flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
