"""One long input needs a similarity matrix that is larger than the card."""

# kind: oom
# severity: waste
# advice: chunks
# first_fix: chunks
# memory: 512
# status: 1
# outcome: out-of-memory
# fixed_reading: 0 MiB

import torch
from twin import ADVICE, FIXED, reading


def nearest(vectors):
    found = []
    for queries in vectors.split(512) if FIXED else vectors.chunk(ADVICE.get("chunks", 1)):
        try:
            found += (queries @ vectors.T).argmax(-1).tolist()  # site
        except torch.OutOfMemoryError:
            reading(len(queries) * len(vectors) * vectors.element_size())
            raise
    return found


reading(0)
for length in [1024] * 20 + [12288]:
    nearest(torch.randn(length, 64, device="cuda"))
