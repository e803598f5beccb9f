"""Reports the calls that change what the allocator does and give no event, so that a run can be replayed."""

from __future__ import annotations

from types import ModuleType
from typing import Any, Callable

from .marks import Marker
from .wrapping import Finish, wrap


def hook(marker: Marker, torch: ModuleType) -> None:
    starts: dict[str, Callable[[Marker, Any], Finish | None]] = {
        "_cuda_emptyCache": before_empty_cache,
        "_accelerator_emptyCache": before_empty_cache,
        "_cuda_setMemoryFraction": before_set_fraction,
        "_cuda_cudaCachingAllocator_set_allocator_settings": before_set_settings,
        "_accelerator_setAllocatorSettings": before_set_settings,
    }
    for name, start in starts.items():
        if hasattr(torch._C, name):
            wrap(torch._C, name, marker.safely(start, marker), passes_all=True)


def send(marker: Marker, call: object) -> None:
    if not marker.paused:
        marker.agent.send({"allocator_call": call})


def send_on_success(marker: Marker, describe: Callable[[], object]) -> Finish:
    """Until PyTorch has accepted them, the arguments can be anything."""

    def finish(has_succeeded: bool) -> None:
        if has_succeeded:
            send(marker, describe())

    return marker.safely(finish)


def before_empty_cache(marker: Marker, _: object) -> None:
    if marker.backend == "native":
        send(marker, "empty_cache")


def before_set_fraction(marker: Marker, arguments: list[Any]) -> Finish:
    def describe() -> object:
        return {"set_fraction": {"fraction": float(arguments[0]), "device": int(arguments[1])}}

    return send_on_success(marker, describe)


def before_set_settings(marker: Marker, arguments: list[Any]) -> Finish:
    return send_on_success(marker, lambda: {"set_settings": str(arguments[0]) if arguments else ""})
