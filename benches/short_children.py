"""Thirty forked children, each of which makes a few tensors and ends."""

import os

import torch

for _ in range(30):
    if (child := os.fork()) == 0:
        kept = [torch.empty(1 << 10, device="cuda") for _ in range(20)]
        os._exit(0)
    os.waitpid(child, 0)
