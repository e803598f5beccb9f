"""Allocates in every way that has a size, a stream or a pool of its own, under PyTorch's recorder."""

import contextlib
import pickle

import torch
from torch import nn

torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)
model = nn.Sequential(nn.Conv2d(3, 7, 3), nn.BatchNorm2d(7), nn.Flatten(), nn.Linear(7 * 31 * 31, 301)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
side = torch.cuda.Stream()
for stream in (torch.cuda.default_stream(), side, torch.cuda.Stream(priority=-1)):
    with torch.cuda.stream(stream):
        model(torch.ones(5, 3, 33, 33).cuda()).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        grown = torch.empty(0, device="cuda").resize_(1001, 3)
        storage = torch.UntypedStorage(12345, device="cuda")
        torch.ones(70_001, device="cuda").sort()

# As CuPy allocates through PyTorch: on a stream that is not the current one.
torch.cuda.caching_allocator_delete(torch.cuda.caching_allocator_alloc(777, stream=side))
with contextlib.suppress(torch.OutOfMemoryError):
    torch.empty(1 << 50, dtype=torch.uint8, device="cuda")
with contextlib.suppress(RuntimeError):
    torch.empty(-1, device="cuda")

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    captured = torch.ones(1000, 999, device="cuda") * 2
after = torch.empty(333, device="cuda")
with open("recorder.pickle", "wb") as file:
    pickle.dump(torch.cuda.memory._snapshot(), file)
