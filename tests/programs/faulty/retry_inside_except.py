"""The retry runs inside the except block, where the first try's frames are still alive."""
# kind: stale
# severity: waste
# holder: __traceback__
# advice: Keep str(error)
# memory: 512
# status: 1

import torch
from twin import FIXED, reading


def run(rows):
    first = torch.empty(rows, 1024, 256, device="cuda")  # site
    second = first * 2  # site
    return (first + second).sum().item()


try:
    run(200)
except torch.OutOfMemoryError:
    if not FIXED:
        reading()
        run(100)
reading()
run(100)
