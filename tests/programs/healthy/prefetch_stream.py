"""A side stream fetches one batch ahead, and each record_stream free waits for one step at most."""

import torch
from torch import nn


def prefetch(count):
    side = torch.cuda.Stream()
    host = torch.zeros(1024, 1024).pin_memory()
    ready = None
    for _ in range(count):
        with torch.cuda.stream(side):
            coming = host.cuda(non_blocking=True)
        if ready is not None:
            yield ready
        torch.cuda.current_stream().wait_stream(side)
        coming.record_stream(torch.cuda.current_stream())
        ready = coming
    yield ready


def main():
    model = nn.Linear(1024, 2048).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    for batch in prefetch(100):
        torch.cuda.current_stream().synchronize()
        model(batch).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda._sleep(35_000_000)  # Stands for the step's kernels.


main()
