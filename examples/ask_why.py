"""Asks what keeps a tensor alive, and what keeps a model's weights alive."""

import gpuleak
import torch

history = [torch.ones(1024, 1024, device="cuda") for _ in range(4)]
cache = {"rows": history[3][:2]}
gpuleak.why(history[3])

model = torch.nn.Linear(1024, 1024, bias=False).cuda()
optimizer = torch.optim.SGD(model.parameters())
loss = model(history[0]).sum()
gpuleak.why(model)
