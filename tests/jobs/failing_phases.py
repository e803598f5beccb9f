"""Runs out of memory in each phase, in a process of its own. Each prints its phase and its pid."""

import io
import os

import torch
from torch import nn

HUGE = 1 << 40


class Greedy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient.new_empty(HUGE)


class Block(nn.Module):
    fails_in = None

    def forward(self, x):
        if self.fails_in == "forward":
            x.new_empty(HUGE)
        if self.fails_in == "building":
            nn.Linear(1 << 20, 1 << 20, device="cuda")
        return Greedy.apply(x) if self.fails_in == "backward" else x


class Optimizer(torch.optim.Optimizer):
    def step(self):
        torch.empty(HUGE, device="cuda")


def model_that_fails_in(phase):
    model = nn.Sequential(nn.Linear(256, 256), nn.Sequential(Block(), Block())).cuda()
    model[1][1].fails_in = phase
    return model


def run(phase):
    x = torch.ones(4, 256).cuda()
    model = model_that_fails_in("forward" if phase == "evaluation" else phase)
    optimizer = (
        Optimizer(model.parameters(), {}) if phase == "optimizer" else torch.optim.Adam(model.parameters())
    )
    # One that never steps adds nothing to what is to come.
    _spare = torch.optim.Adam(model.parameters(), amsgrad=True) if phase == "forward" else None
    if phase == "loading":
        file = io.BytesIO()
        torch.save(x.cpu(), file)
        file.seek(0)
        torch.load(file, map_location=lambda *_: torch.UntypedStorage(HUGE, device="cuda"))
    with torch.set_grad_enabled(phase != "evaluation"):
        model(x).sum().backward()
    optimizer.step()


context = torch.multiprocessing.get_context("fork")
for phase in ("forward", "backward", "optimizer", "evaluation", "loading", "building"):
    process = context.Process(target=run, args=(phase,))
    process.start()
    process.join()
    os.write(1, f"{phase} {process.pid}\n".encode())
