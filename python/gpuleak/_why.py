"""Says what holds one tensor, or any other object."""

from __future__ import annotations

import json
import sys
from collections import Counter
from contextlib import suppress
from types import ModuleType
from typing import Any

from . import _cells, _collector, _command
from ._results import inert, size

CUT_SHORT = "The scan was cut short, so there may be more holders."


class Holders(list[str]):
    """They have been printed, so a notebook need not show them again."""

    def _ipython_display_(self) -> None:
        pass


def why(tensor: object) -> list[str]:
    """Prints and returns one path from each variable that holds a CUDA tensor's memory, or any other object.

    For an `nn.Module`, the other paths to its weights follow.
    """
    torch = sys.modules.get("torch")
    is_tensor = torch is not None and issubclass(type(tensor), torch.Tensor)
    # No frame of this call may be among the holders, so it travels in a list that gets emptied.
    subject = [tensor]
    del tensor
    return of_block(*block_of(subject.pop())) if is_tensor else of_object(subject)


def block_of(tensor: Any) -> tuple[int, str]:
    """Its address, and a heading."""
    if not tensor.is_cuda:
        raise ValueError(f"gpuleak.why takes a tensor on a GPU, and this one is on {tensor.device}")
    if str(tensor.layout) != "torch.strided":
        raise ValueError("gpuleak.why takes a dense tensor; give it the values() of a sparse one")
    address = tensor.untyped_storage().data_ptr()
    length = tensor.untyped_storage().nbytes()
    heading = (
        f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}, {size(length)} on {tensor.device}"
    )
    if not address:
        raise ValueError("the tensor has no memory")
    return address, heading


def scan(address: int, subject: list[object] | None = None) -> dict[str, Any]:
    """The agent's `holders`, and the command's wording of them."""
    answer = _collector.in_process().paths_to(address, subject)
    if not answer:
        raise _command.Error("the holder scan failed; it needs CPython 3.10 to 3.15 with a GIL")
    return {**json.loads(_command.run("paths", given=answer)), "holders": json.loads(answer)["holders"]}


def distinct(paths: list[str]) -> Holders:
    return Holders(dict.fromkeys(map(_cells.renamed, paths)))


def of_block(address: int, heading: str) -> Holders:
    found = scan(address)
    paths = distinct(found["paths"])
    print(f"{heading}, is held by", *paths or ["nothing that Python refers to"], sep="\n  ")
    if not found["complete"]:
        print(CUT_SHORT)
    return paths


def of_object(subject: list[Any]) -> Holders:
    name = inert(type(subject[0]).__name__)
    if "torch" not in sys.modules:
        print(f"{name} reaches no GPU memory of PyTorch's, as torch has not been imported.")
        return Holders()
    is_namespace = replace_namespace(subject)
    found = scan(0, subject)
    first = found["holders"][0] if found["holders"] else None
    if first and first["addresses"]:
        heading = f"{name} reaches {amount(first['addresses'], first['tensor_bytes'])}"
    else:
        heading = f"{name} reaches no GPU memory" + ("" if found["complete"] else " that the scan saw")

    paths = Holders()
    if not first:
        print(f"{heading}.")
    elif is_namespace:
        print(f"{heading}, and lasts as long as its Python module is imported.")
    elif "hidden" in first["root"] and not first["steps"]:
        print(f"{heading}, and no variable holds it.")
    else:
        paths = distinct(found["paths"])
        print(f"{heading}, and is held by", *paths, sep="\n  ")
        if "cycle" in first["root"]:
            print("Only garbage refers to it, so gc.collect() would free it.")
    if to_weights := distinct(found["other_paths"]):
        print("Deleting it would not free the weights that are also held by", *to_weights, sep="\n  ")
    if not found["complete"]:
        print(CUT_SHORT)
    return Holders(paths + to_weights)


def replace_namespace(subject: list[Any]) -> bool:
    """Paths start at a Python module's globals, so a scan looks only into a copy of them."""
    namespace = vars(subject[0]) if issubclass(type(subject[0]), ModuleType) else subject[0]
    name = namespace.get("__name__") if type(namespace) is dict else None
    module = sys.modules.get(name) if type(name) is str else None
    if namespace is subject[0] and getattr(module, "__dict__", {}) is not namespace:
        return False
    subject[0] = list(namespace.values())
    return True


def amount(addresses: list[int], tensor_bytes: int) -> str:
    """A view keeps its whole block, whose size only the allocator knows."""
    wanted = set(addresses)
    by_device: Counter[int] = Counter()
    # Only the native allocator has snapshots.
    with suppress(RuntimeError):
        for segment in sys.modules["torch"].cuda.memory_snapshot():
            address = segment["address"]
            for block in segment["blocks"]:
                if address in wanted:
                    wanted.remove(address)
                    by_device[segment["device"]] += block["requested_size"]
                address += block["size"]
    if wanted:
        return f"about {size(max(tensor_bytes, by_device.total()))} of GPU memory"
    return " and ".join(f"{size(count)} on cuda:{device}" for device, count in sorted(by_device.items()))
