"""Says what holds one tensor."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from . import _cells, _collector, _command
from ._results import size

if TYPE_CHECKING:
    import torch


class Holders(list[str]):
    """They have been printed, so a notebook need not show them again."""

    def _ipython_display_(self) -> None:
        pass


def why(tensor: torch.Tensor) -> list[str]:
    """Prints and returns what holds a CUDA tensor's memory: one path from each variable that leads to it."""
    if not hasattr(tensor, "untyped_storage"):
        raise TypeError(f"gpuleak.why takes a tensor, not {type(tensor).__name__}")
    if not tensor.is_cuda:
        raise ValueError(f"gpuleak.why takes a tensor on a GPU, and this one is on {tensor.device}")
    if str(tensor.layout) != "torch.strided":
        raise ValueError("gpuleak.why takes a dense tensor; give it the values() of a sparse one")
    address, length = tensor.untyped_storage().data_ptr(), tensor.untyped_storage().nbytes()
    heading = (
        f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}, {size(length)} on {tensor.device}"
    )
    if not address:
        raise ValueError("the tensor has no memory")
    # Otherwise this call would be among its holders.
    del tensor
    scan = _collector.in_process().paths_to(address)
    if not scan:
        raise _command.Error("the holder scan failed; it needs CPython 3.10 to 3.15 with a GIL")
    found = json.loads(_command.run("paths", given=scan))
    paths = Holders(dict.fromkeys(map(_cells.renamed, found["paths"])))
    print(f"{heading}, is held by", *paths or ["nothing that Python refers to"], sep="\n  ")
    if not found["complete"]:
        print("The scan was cut short, so there may be more.")
    return paths
