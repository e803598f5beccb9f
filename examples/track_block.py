"""Traces one `with` statement from inside the script."""

import gpuleak
import torch

history = []
with gpuleak.track() as run:
    for _ in range(10):
        history.append(torch.ones(1 << 20, device="cuda"))

for finding in run.findings:
    print(finding.kind, finding.site, finding.holder)
