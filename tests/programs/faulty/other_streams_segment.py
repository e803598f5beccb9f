"""A side stream's segment is nearly empty, but one tensor pins it and the main stream cannot use it."""

# kind: fragmentation
# severity: waste
# advice: expandable_segments:True
# first_fix: setting
# memory: 512
# status: 1
# outcome: out-of-memory
# fixed_reading: 0 MiB

import os

import torch
from twin import FIXED, reading

if FIXED:
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"


def prepare():
    torch.randn(80, 1024, 1024, device="cuda").sum().item()
    return torch.ones(1024, 1024, device="cuda")  # site


with torch.cuda.stream(torch.cuda.Stream()):
    gain = prepare()
torch.cuda.synchronize()
for frames in [4] * 20 + [64]:
    reading(torch.cuda.memory_stats()["inactive_split_bytes.all.current"])
    torch.randn(frames, 1024, 1024, device="cuda").mul_(gain).sum().item()  # site
