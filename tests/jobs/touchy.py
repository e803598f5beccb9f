"""Objects that tell when anything looks at them, beside readings that would show any change."""

import gc
import sys
import warnings

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

warnings.simplefilter("error")
warnings.filterwarnings("ignore", "Failed to initialize NumPy")
calls = []


def tell(*_):
    calls.append(None)


class Touchy:
    def __init__(self):
        object.__setattr__(self, "tensor", torch.empty(1 << 20, device="cuda"))

    __getattribute__ = __getattr__ = __repr__ = __len__ = __iter__ = __bool__ = tell
    __dict__ = __class__ = property(tell)


class TouchyDict(dict):
    __getitem__ = __iter__ = items = keys = values = tell


class Subclass(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        tell()
        return super().__torch_function__(function, types, args, kwargs)


class Functions(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        tell()
        return function(*args, **(kwargs or {}))


class Operators(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tell()
        return function(*args, **(kwargs or {}))


def main():
    weight = torch.ones(1 << 18, device="cuda", requires_grad=True)
    kept = [Touchy(), TouchyDict(a=weight * 2), weight.detach().as_subclass(Subclass), weight[:4].split(2)]
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: [tensor.detach()], tell):
        kept.append(weight.sin())
    shared = weight.detach()._lazy_clone()
    kept += [shared.untyped_storage(), lambda tensor=weight + 1: tensor]
    del shared
    sys.addaudithook(lambda event, _: event == "object.__getattr__" and calls.append(event))
    with Functions(), Operators():
        torch.empty(1, device="cuda")
        gc.collect()
        for _ in range(400):
            deleted = torch.empty(1 << 18, device="cuda")
            cycle = [torch.empty(1 << 16, device="cuda"), [[] for _ in range(9)]]
            cycle.append(cycle)
            del deleted
            print(torch._C._cuda_memoryStats(0)["allocated_bytes"]["all"]["current"], len(calls))


main()
