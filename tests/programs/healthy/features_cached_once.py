"""A cache of features fills in the first epoch, and only serves in the second."""

import torch
from torch import nn

encoder, head = nn.Linear(512, 512).cuda().requires_grad_(False), nn.Linear(512, 10).cuda()
optimizer, cache = torch.optim.Adam(head.parameters()), {}
for _ in range(2):
    for index in range(40):
        if index not in cache:
            cache[index] = encoder(torch.randn(256, 512).cuda())
        head(cache[index]).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
