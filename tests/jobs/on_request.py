"""Trains for as many steps as each line of its input says, and answers with what is live."""

import collections
import sys

import torch

model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 256)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
history = collections.deque(maxlen=100) if "--bounded" in sys.argv else []


def step():
    output = model(torch.ones(1024, 256, device="cuda"))
    output.sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    history.append(output.detach().clone())


def train(steps):
    for _ in range(steps):
        step()
    print(torch.cuda.memory_allocated(), flush=True)


train(120)
for line in sys.stdin:
    train(int(line))
