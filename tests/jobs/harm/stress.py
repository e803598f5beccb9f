"""Usage: stress.py SEED SECONDS. Threads make and destroy cycles and graphs, while scans are forced."""

import faulthandler
import gc
import random
import sys
import time
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import _gpuleak
import torch

SEED, SECONDS = map(int, sys.argv[1:])
marker = _gpuleak.bootstrap.marker
scans = []
limits_ms = random.Random(SEED)


def scan():
    """With none of the waiting and none of the budget that a routine scan has."""
    marker.agent.scan_all(limits_ms.choice([1, 3, 10]))
    scans.append(None)


class Record:
    def __init__(self, *things):
        self.things = things
        self.me = self


class Yields:
    """Its destructor lets other threads run, and now and then scans."""

    def __init__(self, chance):
        self.scans = chance.random() < 0.01

    def __del__(self, sleep=time.sleep):
        if self.scans:
            scan()
        sleep(0)


class Save(torch.autograd.Function):
    @staticmethod
    def forward(ctx, values, extra, *saved):
        ctx.save_for_backward(*saved)
        ctx.extra = extra
        return values + 1

    @staticmethod
    def backward(ctx, gradient):
        return gradient, None, *[None for _ in ctx.saved_tensors]


class Subclass(torch.Tensor):
    pass


class Worker:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.weight = torch.ones(256, device="cuda", requires_grad=True)
        self.kept = [None] * 8

    def fresh(self):
        tensor = torch.ones(256, device="cuda")
        tensor.extra = Yields(self.chance)
        return tensor

    def graph(self):
        output = self.weight * self.fresh()
        if self.chance.random() < 0.5:
            output = Save.apply(output, Yields(self.chance), self.fresh(), self.fresh())
        return output.sin()

    def keep(self, *things):
        self.kept[self.chance.randrange(len(self.kept))] = things

    def do_cycle(self):
        output = self.graph()
        Record(output.grad_fn, Yields(self.chance), output.detach().clone(), output.grad_fn.next_functions)

    def do_tensor_in_cycle(self):
        output = self.graph().as_subclass(Subclass)
        output.record = Record(output, output.untyped_storage(), output[:4])

    def do_hooks(self):
        output = self.graph()
        record = Record(output, Yields(self.chance))
        output.register_hook(lambda _: record and None)
        output.grad_fn.register_prehook(lambda _: record and None)

    def do_packed(self):
        def pack(tensor):
            return Yields(self.chance), tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda pair: pair[1]):
            output = self.graph()
        self.keep(output)
        self.chance.choice([torch.detach_, torch.Tensor.detach_, id])(output)

    def do_detach(self):
        output = self.graph()
        self.keep(output)
        self.chance.choice([torch.detach_, torch.Tensor.detach_])(output)

    def do_gradient(self):
        self.weight.grad = self.chance.choice([None, self.fresh()])

    def do_backward(self):
        if self.chance.random() < 0.1:
            output = self.graph()
            self.keep(output, output.grad_fn.next_functions)
            output.sum().backward()

    def do_in_place(self):
        output = self.graph() + 1
        self.keep(output)
        output[:8].mul_(self.fresh()[:8])

    def do_storage(self):
        tensor = self.fresh()
        self.keep(tensor, tensor.untyped_storage())
        tensor.set_(self.fresh())
        tensor.resize_(2, 2, 2, 2, 2, 2, 16)
        tensor.data = self.fresh()

    def do_frames(self):
        def generator(output):
            try:
                yield output.grad_fn
            finally:
                time.sleep(0)

        running = generator(self.graph())
        try:
            raise ValueError(next(running))
        except ValueError as error:
            weakref.finalize(Record(error, running), time.sleep, 0)

    def do_collect(self):
        if self.chance.random() < 0.1:
            gc.collect(self.chance.randrange(3))

    def run(self, deadline):
        actions = [getattr(self, name) for name in dir(self) if name.startswith("do_")]
        while time.monotonic() < deadline:
            self.chance.choice(actions)()


faulthandler.enable()
warnings.simplefilter("ignore")
sys.setswitchinterval(1e-4)
workers = [Worker(SEED * 100 + index) for index in range(3)]
# Scans and collections then spend no time on libraries, so there are many.
marker.scan_inputs["sys"] = {"modules": {"__main__": sys.modules["__main__"]}}
gc.freeze()
end = time.monotonic() + SECONDS
with ThreadPoolExecutor() as pool:
    futures = [pool.submit(worker.run, end) for worker in workers]
    pauses = random.Random(SEED)
    while time.monotonic() < end:
        time.sleep(pauses.random() / 100)
        scan()
for future in futures:
    future.result()
print(len(scans))
