"""The marks that come from PyTorch itself: `step`, `load` and a hand-written `resume`."""

from __future__ import annotations

import sys
from types import FrameType, ModuleType

from . import allocator_calls
from .marks import Marker
from .steps import is_power_of_two
from .wrapping import Finish, wrap


def hook(marker: Marker, torch: ModuleType) -> None:
    if not hasattr(torch._C, "_cuda_init"):
        return
    torch.cuda._lazy_call(marker.safely(marker.on_cuda_start))
    if not marker.agent.torch_imported(type(torch.autograd.Variable._execution_engine)):
        marker.agent.state("notice", "allocations made in backward have no stack on this Python or PyTorch")

    optimizers = sys.modules["torch.optim.optimizer"]
    optimizers.register_optimizer_step_post_hook(marker.safely(after_step, marker))
    wrap(optimizers.Optimizer, "load_state_dict", marker.safely(before_optimizer_load, marker))

    # Both names must be one object, or it cannot be pickled.
    wrap(torch.serialization, "load", marker.safely(before_load, marker))
    vars(torch)["load"] = torch.serialization.load

    wrap(torch.autograd.profiler, "_prepare_profiler", marker.safely(before_profiler, marker))

    hook_private_pools(marker, torch)
    allocator_calls.hook(marker, torch)

    # A forked worker ends with `os._exit`, which runs multiprocessing's finalizers but not `atexit`.
    from multiprocessing import util

    util.register_after_fork(marker, mark_exit_of_worker)


def hook_private_pools(marker: Marker, torch: ModuleType) -> None:
    begin = marker.safely(before_pool_begins, marker)
    end = marker.safely(before_pool_ends, marker)
    newer_graph = getattr(getattr(torch, "accelerator", None), "Graph", None)
    for graph in filter(None, (torch.cuda.CUDAGraph, newer_graph)):
        wrap(graph, "capture_begin", begin)
        wrap(graph, "capture_end", end)
    # `use_mem_pool` has imported these by name, and `torch.compile`'s graphs call them in `torch._C`.
    for owner in (torch.cuda.memory, torch._C):
        for name in list(vars(owner)):
            if name.startswith("_cuda_beginAllocate"):
                wrap(owner, name, begin)
            elif name.startswith("_cuda_endAllocate"):
                wrap(owner, name, end)
            elif name == "_cuda_setCheckpointPoolState":
                wrap(owner, name, marker.safely(before_pool_is_restored, marker))


def before_pool_begins(marker: Marker, _: object) -> Finish:
    marker.pools.begin()
    return marker.safely(marker.pools.end_if_failed)


def before_pool_is_restored(marker: Marker, _: object) -> Finish:
    """That allocates again the blocks that a graph's pool had at a checkpoint."""
    marker.pools.begin()
    return marker.safely(marker.pools.end)


def before_pool_ends(marker: Marker, _: object) -> Finish:
    return marker.safely(marker.pools.end)


def mark_exit_of_worker(marker: Marker) -> None:
    from multiprocessing import util

    util.Finalize(None, marker.safely(marker.mark_exit), exitpriority=-sys.maxsize)


def after_step(marker: Marker, optimizer: object, *_: object) -> None:
    steps = marker.steps
    if steps.mark_repeated(optimizer, marker.agent):
        return
    # An optimizer that wraps or extends another makes one step, not two.
    step = sys._getframe(2)
    frame: FrameType | None = step.f_back
    while frame and frame.f_code is not step.f_code:
        frame = frame.f_back
    if steps.needs_census(optimizer) and marker.scan_inputs:
        marker.agent.take_census(optimizer)
    if frame is not None or not steps.begins_iteration(optimizer, marker.agent.backward_calls()):
        return
    is_native = marker.backend == "native"
    # At powers of two, the counters are read in any case.
    if is_power_of_two(steps.count) or not (is_native and marker.agent.mark_quiet_step()):
        marker.mark("step")
    if is_native:
        steps.expect_repeats(optimizer)


def before_load(marker: Marker, _: object) -> Finish:
    return marker.mark_on_success("load")


def before_optimizer_load(marker: Marker, _: object) -> Finish | None:
    # Accelerate moves a new optimizer to the device by loading its own state back into it.
    caller = sys._getframe(4)
    moved = caller.f_code.co_name == "__init__" and caller.f_globals.get("__name__") == "accelerate.optimizer"
    return marker.restoring(restored=not moved)


def before_profiler(marker: Marker, _: object) -> None:
    """CUPTI takes one subscriber, and a profiler that finds it taken records no GPU activity."""
    marker.agent.release_cupti()
