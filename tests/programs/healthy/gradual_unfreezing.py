"""Each epoch thaws another layer, whose optimizer state then comes, once."""

import torch
from torch import nn

model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(5))).cuda().requires_grad_(False)
optimizer = torch.optim.Adam(model.parameters())
for layer in reversed(model):
    layer.requires_grad_()
    for _ in range(10):
        model(torch.randn(32, 1024, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
