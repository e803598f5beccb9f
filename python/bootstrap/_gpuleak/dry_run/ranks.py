"""`--ranks`: rank 0 runs alone, as one of many. gpusim's NCCL takes the others to have the same data."""

from __future__ import annotations

import os
import sys

from .builds import refuse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import ModuleType
    from typing import Any

    from ..imports import ImportWatcher


def install(watcher: ImportWatcher, ranks: int | None, devices: int) -> None:
    watcher.after("torch.distributed.launcher.api", lambda api: keep_torchrun_local(api, ranks))
    if ranks is None:
        return
    end_unless_first(os.environ.get("RANK", "0"))
    end_unless_first(os.environ.get("LOCAL_RANK", "0"))
    os.environ.update(
        RANK="0", LOCAL_RANK="0", WORLD_SIZE=str(ranks), LOCAL_WORLD_SIZE=str(min(ranks, devices))
    )
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    os.environ.setdefault("MASTER_PORT", "29500")
    # With more ranks than this, PyTorch would wait for others to make NCCL's ids.
    os.environ["TORCH_NCCL_RANKS_PER_ROOT"] = str(ranks + 1)
    watcher.after("torch.distributed.distributed_c10d", lambda c10d: make_groups_alone(c10d, ranks))
    watcher.after("torch.distributed.checkpoint.default_planner", accept_own_shards)


def end_unless_first(rank: str) -> None:
    """A launcher may start the others. It goes on when they end well."""
    if rank.isdecimal() and int(rank) > 0:
        os._exit(0)


def keep_torchrun_local(api: ModuleType, ranks: int | None) -> None:
    """A rendezvous with other machines would wait for ever, or join a real job."""
    original = api.launch_agent

    def launch_agent(config: Any, *args: object) -> object:
        if ranks is None and config.min_nodes > 1:
            everyone = config.min_nodes * config.nproc_per_node
            refuse(f"the job needs {config.min_nodes} machines; run one of its ranks with --ranks {everyone}")
        config.min_nodes = config.max_nodes = 1
        config.nproc_per_node = 1 if ranks else config.nproc_per_node
        config.rdzv_backend = "c10d"
        config.rdzv_endpoint = "localhost:0"
        config.local_addr = "localhost"
        return original(config, *args)

    vars(api)["launch_agent"] = launch_agent


def make_groups_alone(c10d: ModuleType, ranks: int) -> None:
    make_group = c10d._new_process_group_helper

    def rendezvous(url: str, rank: int = -1, *_: object, **__: object) -> Iterator[tuple[object, int, int]]:
        end_unless_first(str(rank))
        yield sys.modules["torch._C._distributed_c10d"].HashStore(), 0, ranks

    def make_lone_group(
        size: int, rank: int, members: list[int], backend: str, *args: Any, **options: Any
    ) -> Any:
        # A group that is bound to a device is split, and a part's size cannot be learned from the others.
        options.pop("device_id", None)
        made = make_group(size, rank, members, without_gloo(c10d, backend), *args, **options)
        group = made[0] if isinstance(made, tuple) else made
        if group in c10d._world.pg_map:
            c10d._world.pg_map[group] = (backend, c10d._world.pg_map[group][1])
        return made

    real_gather = c10d.gather

    def gather(tensor: Any, gather_list: list[Any] | None = None, *args: object, **options: object) -> object:
        """PyTorch builds this from receives, which have nobody to receive from."""
        for part in gather_list or ():
            part.copy_(tensor)
        return real_gather(tensor, gather_list, *args, **options)

    def do_not_wait(*_: object, **__: object) -> None:
        pass

    vars(c10d).update(
        rendezvous=rendezvous,
        gather=gather,
        _new_process_group_helper=make_lone_group,
        _store_based_barrier=do_not_wait,
        monitored_barrier=do_not_wait,
    )


def without_gloo(c10d: ModuleType, backend: str) -> str:
    """Gloo would connect to the other ranks. PyTorch's fake backend and gpusim's NCCL do not."""
    wanted = "cpu:gloo,cuda:nccl" if backend in ("undefined", "gloo") else backend
    if "gloo" not in wanted:
        return backend
    try:
        import torch.testing._internal.distributed.fake_pg  # noqa: F401
    except ImportError:
        # PyTorch 2.0 has none, so only tensors on the GPU can be sent.
        return c10d.Backend("nccl")
    return c10d.Backend(wanted.replace("gloo", "fake"))


def accept_own_shards(planner: ModuleType) -> None:
    """A sharded checkpoint has only this rank's part of each tensor."""
    import dataclasses

    original = planner._validate_global_plan

    def validate(*args: object) -> object:
        # Later releases return a list of faults.
        return [] if isinstance(original(*args), list) else True

    def keep_in_first_plan(plans: list[Any], *_: object, **__: object) -> list[Any]:
        """The other ranks' plans are copies of this one's, and they write nothing."""
        return plans[:1] + [dataclasses.replace(plan, items=[]) for plan in plans[1:]]

    vars(planner).update(_validate_global_plan=validate, dedup_save_plans=keep_in_first_plan)
