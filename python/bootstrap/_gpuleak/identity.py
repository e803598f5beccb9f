"""What a trace says about the process's Python side."""

from __future__ import annotations

import os
import sys
from types import ModuleType

PACKAGES = ("torch", "lightning", "pytorch_lightning", "lightning_fabric")
SCHEDULERS = (("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"))


def packages() -> list[dict[str, str]]:
    found = [{"name": "python", "version": sys.version.split()[0], "folder": os.path.dirname(os.__file__)}]
    for name in PACKAGES:
        namespace = getattr(sys.modules.get(name), "__dict__", {})
        if namespace.get("__file__") and "__version__" in namespace:
            folder = os.path.dirname(namespace["__file__"])
            found.append({"name": name, "version": str(namespace["__version__"]), "folder": folder})
    return found


def rank(torch: ModuleType) -> int | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return int(torch.distributed.get_rank())
    # A scheduler's task is a rank only if there are several.
    found = [
        number_in("RANK"),
        *(number_in(name) for name, count in SCHEDULERS if (number_in(count) or 0) > 1),
    ]
    return next((number for number in found if number is not None), None)


def local_rank() -> int | None:
    return number_in("LOCAL_RANK")


def number_in(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None
