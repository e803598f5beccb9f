"""Weights, gradients and two moments need 1,296 MiB, and the card has 1,100."""

# kind: oom
# advice: [Oo]ptimizer
# first_fix: 8-bit-optimizer
# outcome: out-of-memory
# request: 9 MiB
# memory: 1100
# status: 1

import torch
from torch import nn
from twin import ADVICE, FIXED

model = nn.Sequential(*[nn.Sequential(nn.Linear(768, 3072), nn.Linear(3072, 768)) for _ in range(18)]).cuda()
if ADVICE:
    import eight_bit

    optimizer = eight_bit.AdamW8bit(model.parameters())
else:
    optimizer = (torch.optim.SGD if FIXED else torch.optim.AdamW)(model.parameters(), fused=True)
for _ in range(5):
    model(torch.randn(16, 768).cuda()).sum().backward()
    optimizer.step()  # site
    optimizer.zero_grad()
