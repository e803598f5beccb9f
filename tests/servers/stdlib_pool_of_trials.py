"""One leak, 256 KiB for each of 800 training steps (four trials of 4 epochs x 50 steps, side by side)."""

from concurrent.futures import ThreadPoolExecutor

import torch
from serving import print_answer
from torch import nn

predictions = []


def trial(lr):
    model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 512)).cuda()
    optimizer = torch.optim.Adam(model.parameters(), lr=lr)
    for _ in range(4):
        for _ in range(50):
            x = torch.randn(128, 256, device="cuda")
            out = model(x)  # kept
            loss = out.square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            predictions.append(out.detach())
        with torch.no_grad():
            score = model(torch.randn(256, 256, device="cuda")).mean().item()
    return score


with ThreadPoolExecutor(4) as pool:
    list(pool.map(trial, [1e-2, 1e-3, 1e-4, 1e-5]))
print_answer(predictions, 800)
