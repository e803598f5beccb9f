"""Allocates from many kinds of frame, and prints the stacks that Python itself saw."""

import asyncio
import contextlib
import itertools
import json
import os
import sys
import threading
import traceback

import probe

seen = []
sizes = itertools.count(1)


def allocate(*_):
    size = next(sizes)
    _, stack = probe.library.change(None, size, 0), traceback.extract_stack()
    seen.append((size, [(frame.name, os.path.basename(frame.filename), frame.lineno) for frame in stack]))


def generator():
    yield allocate()
    yield from (allocate() for _ in range(2))
    try:
        yield
    except KeyError:
        yield allocate()
    finally:
        allocate()


async def asynchronous_generator():
    yield allocate()


async def coroutine():
    await asyncio.sleep(0)
    allocate()
    async for _ in asynchronous_generator():
        allocate()


async def coroutines():
    await asyncio.gather(coroutine(), coroutine())


def recurse(depth):
    return recurse(depth - 1) if depth else allocate()


class Größe:
    allocate()

    def __init__(self):
        allocate()

    def __del__(self):
        allocate()

    def __getitem__(self, _):
        return allocate()

    @property
    def 大小(self):
        return allocate()


@contextlib.contextmanager
def context():
    allocate()
    yield
    allocate()


def spread_over_lines():
    return max(
        [allocate() or 0 for _ in range(2)],
        # A call whose line comes after its arguments'.
        key=lambda value: allocate() or value,
    )


def compiled_and_freed():
    """Each code object is likely to get the address of the one before."""
    addresses = set()
    for turn in range(300):
        source = "\n" * (turn * 7 % 500) + f"def made_{turn}():\n    allocate()\nmade_{turn}()"
        code, namespace = compile(source, f"made_{turn}.py", "exec"), {"allocate": allocate}
        addresses.add(id(code))
        exec(code, namespace)
        namespace.clear()
        del code
    assert len(addresses) < 150, "no address was used again, so this proves nothing"


def many_kinds(turns):
    # Many turns, so that the interpreter specialises and inlines the calls.
    for _ in range(turns):
        running = generator()
        list(itertools.islice(running, 4))
        running.throw(KeyError())
        running.close()
        thing = Größe()
        _ = thing[0], thing.大小
        del thing
        with context():
            spread_over_lines()
        sorted([1, 2], key=lambda value: allocate() or value)


def tracer(*_):
    return tracer


many_kinds(80)
asyncio.run(coroutines())
sys.setrecursionlimit(10_000)
recurse(3000)
compiled_and_freed()

threads = [threading.Thread(target=many_kinds, args=(5,)) for _ in range(4)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]

sys.settrace(tracer)
many_kinds(2)
sys.settrace(None)

assert probe.reports_received() == len(seen), "the real function must still be called"
json.dump(seen, sys.stdout)
