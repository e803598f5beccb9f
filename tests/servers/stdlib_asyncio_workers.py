"""One leak, 128 KiB for each of 1000 jobs. 40 asyncio workers loop over a queue, each with a scratch
buffer.
"""

import asyncio
import random

import torch
from serving import print_answer
from torch import nn

model = nn.Linear(512, 512).cuda().requires_grad_(False)
results = {}


async def worker(queue):
    scratch = torch.empty(64, 512, device="cuda")
    while True:
        job = await queue.get()
        x = torch.ones(64, 512, device="cuda")
        await asyncio.sleep(random.uniform(0, 0.004))
        scratch.copy_(x)
        results[job] = model(scratch).tanh()  # kept
        await asyncio.sleep(random.uniform(0, 0.004))
        queue.task_done()


async def main():
    queue = asyncio.Queue(16)
    workers = [asyncio.create_task(worker(queue)) for _ in range(40)]
    for job in range(1000):
        await queue.put(job)
    await queue.join()
    for task in workers:
        task.cancel()


asyncio.run(main())
print_answer(results.values(), 1000)
