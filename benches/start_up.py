"""A traced job that prints how long `import torch` takes, and how much of that is gpuleak's."""

import importlib
import sys
import time

callbacks = sys.modules["_gpuleak"].bootstrap.watcher.callbacks
(hook,) = callbacks["torch"]
ours = list[float]()


def timed(torch: object) -> None:
    began = time.perf_counter()
    hook(torch)
    ours.append(time.perf_counter() - began)


callbacks["torch"] = [timed]
began = time.perf_counter()
importlib.import_module("torch")
print([time.perf_counter() - began, *ours])
