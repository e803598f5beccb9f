"""Trains, and leaks 1 MiB a step, until a file named `stop` is there."""

import os
import sys
import time

import torch


class Logger:
    def __init__(self):
        self.history = []


def train():
    model, logger = torch.nn.Linear(512, 512).cuda(), Logger()
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(6000):
        model(torch.ones(64, 512, device="cuda")).sum().backward()
        logger.history.append(model.weight.grad.clone())
        optimizer.step()
        print(f"\rstep {step} of a bar, {os.get_terminal_size(2).columns} wide", end="", file=sys.stderr)
        time.sleep(0.02)
        if os.path.exists("stop"):
            return print("\nthe job is done")


train()
