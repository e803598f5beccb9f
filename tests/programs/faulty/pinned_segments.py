"""Small tables settle in the segments of freed scratch buffers, so a larger request finds no room."""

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

MIB = 1 << 20
if FIXED:
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"


def buffer(size):
    return torch.empty(size * MIB, dtype=torch.uint8, device="cuda")


def main():
    scratch = [torch.empty(120 * MIB, dtype=torch.uint8, device="cuda") for _ in range(4)]
    del scratch
    tables, staging = [], []
    for _ in range(4):
        tables.append(torch.empty(8 * MIB, dtype=torch.uint8, device="cuda"))  # site
        staging.append(buffer(112))
    del staging
    for size in [32] * 20 + [200]:
        reading(torch.cuda.memory_stats()["inactive_split_bytes.all.current"])
        batch = torch.empty(size * MIB, dtype=torch.uint8, device="cuda")  # site
        for table in tables:
            batch[: len(table)] += table
        del batch


main()
