"""A training loop that collects its predictions for a metric, and forgets that they are on the GPU.

--fixed moves them to the CPU.
"""

import sys

import torch
from torch import nn

model = nn.Sequential(nn.Linear(512, 2048), nn.ReLU(), nn.Linear(2048, 4096)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
predictions = []

for _ in range(50):
    inputs, labels = torch.randn(256, 512).cuda(), torch.randint(4096, (256,)).cuda()
    logits = model(inputs)
    nn.functional.cross_entropy(logits, labels).backward()
    optimizer.step()
    optimizer.zero_grad()
    if "--fixed" in sys.argv:
        predictions.append(logits.detach().cpu())
    else:
        predictions.append(logits.detach())

print(f"collected {len(predictions)} batches of predictions")
