"""A minute of training that is hard on the holder scan: a large heap, and garbage that piles up."""

import gc
import time

import torch

began = time.monotonic()
gc.disable()
dataset = [{"tokens": [index]} for index in range(500_000)]
model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(48))).cuda()
optimizer = torch.optim.AdamW(model.parameters())
while time.monotonic() - began < 57:
    batch: list[object] = [torch.ones(64, 64, device="cuda")]
    batch.append(batch)
    model(batch[0]).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
