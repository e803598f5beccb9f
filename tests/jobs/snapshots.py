"""Writes snapshots with PyTorch's own recorder, and prints the live and reserved bytes at each."""

import collections
import json
import pickle

import torch

model = torch.nn.Linear(512, 512).cuda()
optimizer, history, facts = torch.optim.AdamW(model.parameters()), [], {}


def train(name, keeps):
    for _ in range(20):
        model(torch.ones(64, 512, device="cuda")).sum().backward()
        if keeps:
            history.append(model.weight.grad.clone())
        optimizer.step()
    with open(name, "wb") as file:
        pickle.dump(torch.cuda.memory._snapshot(), file)
    facts[name] = [torch.cuda.memory_allocated(), torch.cuda.memory_reserved()]


train("unrecorded", False)
torch.cuda.memory._record_memory_history(stacks="python", max_entries=600)
train("good", False)
train("bad", True)
history = collections.deque(maxlen=100)
for _ in range(8):
    train("ring", True)
print(json.dumps(facts))
