"""Usage: run.py [NAME...]. Measures gpuleak beside PyTorch's own recorder, in turn, on the same work."""

import os
import sys
from collections.abc import Callable

from in_the_job import attached_cost, hook_cost, host_memory, scan_share, start_up, step_cost
from long_runs import collector, report_memory
from reading import file_and_reader, replay, scaling, views
from scan_harm import forked_children, longest_stall

BENCHES: dict[str, Callable[[], None]] = {
    "hook": lambda: hook_cost("recorder", 'stacks="python"'),
    "native": lambda: hook_cost("full recorder", "by default", "--native"),
    "attach": lambda: attached_cost() if os.geteuid() == 0 else print("Attaching is skipped: it needs root"),
    "step": step_cost,
    "scans": scan_share,
    "stall": longest_stall,
    "forks": forked_children,
    "memory": host_memory,
    "start": start_up,
    "file": file_and_reader,
    "scaling": scaling,
    "replay": replay,
    "views": views,
    "million": report_memory,
    "collector": collector,
}
if unknown := [name for name in sys.argv[1:] if name not in BENCHES]:
    sys.exit(f"No bench is named {unknown[0]}. Choose from: {', '.join(BENCHES)}")
for name in sys.argv[1:] or BENCHES:
    BENCHES[name]()
