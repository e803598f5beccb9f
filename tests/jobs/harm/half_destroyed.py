"""Usage: half_destroyed.py STATE. Scans from two threads while a destructor is stopped halfway."""

import gc
import sys
import threading
import weakref

import gpuleak
import numpy as np
import torch


def fresh():
    return torch.ones(1 << 18, device="cuda")


def look():
    gpuleak.why(weight)
    other = threading.Thread(target=gpuleak.why, args=[weight])
    other.start()
    other.join()


class Looks:
    def __del__(self):
        look()


class Record:
    pass


def looks_as_it_dies():
    tensor = fresh()
    weakref.finalize(tensor, look)
    return tensor


def collection():
    # It is older than its holder, so the collector clears it first. It does not see into the array.
    node = (weight * 2).grad_fn
    record = Record()
    record.first, record.node, record.me = np.array([Looks()]), node, record
    del record, node
    gc.collect()


def detach_function():
    output = (weight * looks_as_it_dies()) * fresh()
    torch.detach_(output)


def dying_context():
    class Save(torch.autograd.Function):
        @staticmethod
        def forward(ctx, values, *saved):
            ctx.save_for_backward(*saved)
            ctx.looks = Looks()
            return values + 1

    Save.apply(weight, fresh(), looks_as_it_dies(), fresh())


def packed_value():
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: [Looks(), tensor.detach()], lambda pair: pair[1]
    ):
        output = weight.sin()
    torch.detach_(output)


def released_tensor():
    tensor = fresh().requires_grad_()
    tensor.grad = looks_as_it_dies()
    # With a weak pointer to it, the C++ half drops its gradient before its Python half.
    weak = torch._C._WeakTensorRef(tensor)
    output = weight * tensor
    del tensor
    del output
    assert weak.expired()


weight = fresh().requires_grad_()
gpuleak.why(weight)
gc.collect()
gc.disable()
globals()[sys.argv[1]]()
print("survived")
