"""Only two epochs improve, so the copies' own loop is the only one that their stack has."""

import copy

import torch
from torch import nn

model = nn.Sequential(nn.Linear(2048, 2048), nn.ReLU(), nn.Linear(2048, 2048)).cuda()
optimizer = torch.optim.Adam(model.parameters())
for epoch in range(5):
    for _ in range(10):
        model(torch.randn(32, 2048, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    if epoch < 2:
        best = copy.deepcopy(model.state_dict())
model.load_state_dict(best)
