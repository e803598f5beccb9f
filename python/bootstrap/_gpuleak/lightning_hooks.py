"""The marks that come from Lightning: `fabric`, `epoch` and `resume`."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from .marks import Marker
from .wrapping import Finish, wrap


def hook(marker: Marker, module: ModuleType) -> None:
    (hook_fabric if module.__name__.endswith("fabric") else hook_trainer)(marker, module)


def hook_fabric(marker: Marker, module: ModuleType) -> None:
    def before_new_fabric(_: object) -> None:
        if marker.made_fabric:
            marker.mark("fabric")
        marker.made_fabric = True

    def before_fabric_load(_: object) -> Finish | None:
        return marker.restoring()

    wrap(module.Fabric, "__init__", marker.safely(before_new_fabric))
    for name in ("load", "load_raw"):
        if hasattr(module.Fabric, name):
            wrap(module.Fabric, name, marker.safely(before_fabric_load))


def hook_trainer(marker: Marker, module: ModuleType) -> None:
    def before_epoch_end(_: object) -> Finish:
        return marker.mark_on_success("epoch")

    def before_state_restore(_: object) -> Finish | None:
        return marker.restoring(restored=False)

    def before_resume_end(connector: Any) -> Finish | None:
        # It ends by dropping the checkpoint and emptying the cache.
        return marker.restoring(restored=bool(connector._ckpt_path))

    wrap(module._FitLoop, "on_advance_end", marker.safely(before_epoch_end))
    wrap(module._CheckpointConnector, "restore_training_state", marker.safely(before_state_restore))
    wrap(module._CheckpointConnector, "resume_end", marker.safely(before_resume_end))
