"""Run by `gpuleak doctor`, under gpuleak. It says what this Python has, and keeps one tensor."""

import json
import sys

facts = {"python": sys.version.split()[0], "prefix": sys.prefix}
try:
    import torch

    facts["torch"] = torch.__version__
    kept = torch.empty(1 << 20, device="cuda")
    facts["live_bytes"] = str(torch.cuda.memory_allocated())
except Exception as error:
    facts["error"] = f"{type(error).__name__}: {error}".splitlines()[0]
print("\n" + json.dumps(facts))
