"""Usage: stalling.py HEAP COUNT. Prints the longest request of a server, in seconds of its own thread."""

import gc
import random
import sys
import time

import numpy as np
import torch


def scattered_objects(count: int) -> object:
    items = [[number] for number in range(count)]
    random.shuffle(items)
    return dict(enumerate(items))


def tensors(count: int) -> object:
    weight = torch.ones(1, device="cuda", requires_grad=True)
    return [[weight * weight.exp() for _ in range(count // 200)] for _ in range(100)]


gc.disable()
kept = {"objects": scattered_objects, "tensors": tensors}[sys.argv[1]](int(sys.argv[2]))
model = torch.nn.Sequential(*[torch.nn.Linear(1024, 1024) for _ in range(8)]).cuda()
# The collector does not see into an array, so a quick scan cannot explain these, and full ones follow.
hidden = np.empty(20, object)
stalls = []
for request in range(1000):
    start = time.thread_time()
    with torch.no_grad():
        model(torch.ones(8, 1024, device="cuda"))
    if request < len(hidden):
        hidden[request] = torch.empty(1 << 22, device="cuda")
    stalls.append(time.thread_time() - start)
# The first sets up cuBLAS.
print(max(stalls[1:]))
