"""Tensors with every kind of holder. Each is made on a line that ends with the path to expect.

The argument chooses a scene. A failed allocation then makes gpuleak scan at a known moment.
"""

import atexit
import collections
import contextlib
import dataclasses
import functools
import gc
import sys
import threading
import types

import torch

gc.disable()
empty = functools.partial(torch.empty, 256, 2048, device="cuda")


def scan():
    with contextlib.suppress(torch.OutOfMemoryError):
        torch.empty(1 << 44, device="cuda")


class Slotted:
    __slots__ = ("value",)


@dataclasses.dataclass
class Node:
    value: object = None
    next: object = None


@functools.cache
def cached():
    return empty()  # cached → lru_cache[*]


def suspended():
    state = empty()  # containers() local stream → suspended() local state
    yield state.shape


def closing(value):
    return lambda: value


def failing():
    scratch = empty()  # sys.last_value.__traceback__ → failing() local scratch
    raise ValueError(scratch.shape)


def containers():
    global table
    table = {"a": {index: empty() for index in range(5)}}  # table['a'][*]
    pair = (1, empty())  # containers() local pair[1]
    queue = collections.deque([empty()])  # containers() local queue[*]
    node = Node(next=Node(empty()))  # containers() local node.next.value
    slotted, space = Slotted(), types.SimpleNamespace()
    slotted.value = empty()  # containers() local slotted.value
    space.value = empty()  # containers() local space.value
    Node.shared = empty()  # Node.shared
    callback = closing(empty())  # containers() local callback → closure variable value
    bound = functools.partial(print, empty())  # containers() local bound.args[0]
    storage = empty().untyped_storage()  # containers() local storage
    cached()
    stream = suspended()
    next(stream)
    space.inner = types.SimpleNamespace(rows=[None, empty()])  # containers() local space.inner.rows[*]
    # The comprehension's own variable is a shorter way to that.
    [row is None and scan() for row in space.inner.rows]
    return pair, queue, node, callback, bound, storage


def autograd():
    weight = torch.nn.Parameter(empty())  # autograd() local weight
    weight.grad = empty()  # autograd() local weight.grad
    row = empty()[0]  # autograd() local row
    product = weight * empty()  # autograd() local loss.grad_fn → saved tensors
    loss = product.sum()
    del product
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: [tensor], sys.exit):
        product = weight * empty()  # autograd() local hooked.grad_fn → saved tensors
    hooked = product.sum()
    del product
    network = torch.nn.ModuleDict({"head": torch.nn.Identity()})
    network.head.register_buffer("mean", empty())  # autograd() local network.head.mean
    scan()
    return row, loss, hooked


def elsewhere():
    def work():
        mine = empty()  # work() local mine
        context.value = empty()  # elsewhere() local context.value
        ready.wait()
        ready.wait()
        return mine

    context, ready = threading.local(), threading.Barrier(2)
    threading.Thread(target=work).start()
    ready.wait()
    atexit.register(id, empty())  # atexit[*]
    try:
        failing()
    except ValueError as error:
        sys.last_value = error
    loop = Node(empty())  # dead cycle Node.next → Node, with Node.value
    loop.next = loop
    del loop
    capsules = [torch.utils.dlpack.to_dlpack(empty()) for _ in range(4)]  # no Python path
    scan()
    ready.wait()
    return capsules


globals()[sys.argv[1]]()
