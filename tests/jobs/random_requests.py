"""Drives PyTorch's allocator with seeded random requests, and prints what it did as JSON.

Usage: random_requests.py SEEDS ACTIONS
"""

import contextlib
import ctypes
import json
import os
import random
import sys

import torch

MIB = 1 << 20
# The sizes at which the allocator changes its mind.
EDGES = [512, MIB, 2 * MIB, 10 * MIB, 19 * MIB, 20 * MIB, 32 * MIB, 40 * MIB, 64 * MIB]
SETTINGS = os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")
STREAMS = [torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream()]
RUNTIME = ctypes.CDLL(None)


def random_size(rng, repeated):
    return rng.choice(
        [
            int(2 ** rng.uniform(0, 20)),
            int(2 ** rng.uniform(20, 27.5)),
            rng.choice(EDGES) + rng.choice([-512, -1, 0, 1]) or 1,
            # Equal sizes make the ties that addresses decide.
            rng.choice(repeated),
            rng.choice(repeated),
        ]
    )


@contextlib.contextmanager
def taken_outside(size):
    pointer = ctypes.c_void_p()
    assert RUNTIME.cudaMalloc(ctypes.byref(pointer), ctypes.c_size_t(size)) == 0
    yield
    assert RUNTIME.cudaFree(pointer) == 0


class Script:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.repeated = [int(2 ** self.rng.uniform(17, 26.5)) for _ in range(6)]
        self.streams = self.rng.randint(1, len(STREAMS))
        self.actions, self.results, self.live = [], [], {}
        self.pool = torch.cuda.graph_pool_handle()

    def note(self, action, has_succeeded=True):
        self.actions.append(action)
        self.results.append([torch.cuda.memory_reserved(), has_succeeded])

    def allocate(self, size, cache):
        name = len(self.actions)
        with contextlib.suppress(torch.cuda.OutOfMemoryError):
            self.live[name] = torch.empty(size, dtype=torch.uint8, device="cuda")
        self.note({"allocate": {"name": name, "bytes": size, "cache": cache}}, name in self.live)

    def free(self, name):
        del self.live[name]
        self.note({"free": name})

    def act(self):
        chance = self.rng.random()
        if chance < 0.005:
            torch.cuda.empty_cache()
            self.note("empty_cache")
        elif chance < len(self.live) / (len(self.live) + 30):
            self.free(self.rng.choice(list(self.live)))
        else:
            index = self.rng.randrange(self.streams)
            with torch.cuda.stream(STREAMS[index]):
                self.allocate(random_size(self.rng, self.repeated), index)

    def fill_private_pool(self):
        """A graph's capture does this too, but also allocates its random state."""
        torch._C._cuda_beginAllocateToPool(0, self.pool)
        for _ in range(8):
            self.allocate(int(2 ** self.rng.uniform(10, 23)), len(STREAMS))
            if self.rng.random() < 0.5:
                self.free(max(self.live))
        torch._C._cuda_endAllocateToPool(0, self.pool)

    def run(self, seed, count):
        total = torch.cuda.mem_get_info()[1]
        # The last seeds have a fraction, as none can be taken back.
        if seed >= 2:
            fraction = 1.0 if seed == 2 else self.rng.uniform(0.3, 0.9)
            torch.cuda.set_per_process_memory_fraction(fraction)
            self.note({"set_fraction": fraction})
        has_pool = seed % 2 and hasattr(torch._C, "_cuda_beginAllocateToPool")
        # With a fraction of 1, only a nearly empty card lets the reserve pass the collector's threshold.
        outside = MIB if seed == 2 else self.rng.randrange(1, total // MIB * 2 // 3) * MIB
        with taken_outside(outside):
            unavailable = total - torch.cuda.mem_get_info()[0] - torch.cuda.memory_reserved()
            if has_pool:
                self.fill_private_pool()
            while len(self.actions) < count:
                self.act()
            self.live.clear()
            if has_pool:
                torch._C._cuda_releasePool(0, self.pool)
            torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() == 0
        return {
            "version": torch.__version__,
            "settings": SETTINGS,
            "total_bytes": total,
            "unavailable_bytes": unavailable,
            "caches": [False] * len(STREAMS) + [True],
            "actions": self.actions,
            "results": self.results,
        }


seeds, count = map(int, sys.argv[1:])
json.dump([Script(seed).run(seed, count) for seed in range(seeds)], sys.stdout)
