"""Inference builds graphs that no backward uses, and a large batch runs out of memory."""

# kind: retained-graph or oom
# advice: no_grad
# outcome: out-of-memory
# turns: any
# fixed_reading: 129.2 MiB
# memory: 1024
# status: 1

import contextlib

import torch
from torch import nn
from twin import FIXED, reading_before

model = nn.Sequential(*[nn.Sequential(nn.Linear(512, 512), nn.GELU()) for _ in range(24)]).cuda().eval()
reading_before(model, nn.GELU)
for rows in [2048] * 6 + [16384]:
    with torch.no_grad() if FIXED else contextlib.nullcontext():
        model(torch.randn(rows, 512).cuda()).mean(0).detach().cpu()  # site
