"""FastAPI in front of a dynamic-batching queue with one worker. Results are read, but never removed."""

import itertools
import queue
import threading
import time

import torch
from fastapi import FastAPI
from pydantic import BaseModel
from serving import print_answer, serve_fastapi
from torch import nn


class Batcher:
    def __init__(self, max_batch=6, max_wait=0.004):
        self.model = nn.Sequential(nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 1024)).cuda().eval()
        self.max_batch, self.max_wait = max_batch, max_wait
        self.queue = queue.Queue()
        self.results = {}
        self.ids = itertools.count()
        self.worker = threading.Thread(target=self.run)

    def submit(self, x):
        rid, done = next(self.ids), threading.Event()
        self.queue.put((rid, x, done))
        done.wait(30)
        return self.results[rid]

    def run(self):
        while (first := self.queue.get()) is not None:
            batch, deadline = [first], time.monotonic() + self.max_wait
            while len(batch) < self.max_batch:
                try:
                    batch.append(self.queue.get(timeout=max(0, deadline - time.monotonic())))
                except queue.Empty:
                    break
            self.process(batch)

    @torch.no_grad()
    def process(self, batch):
        logits = self.model(torch.stack([x for _, x, _ in batch]))
        probabilities = logits.softmax(-1)  # kept
        for (rid, _, done), row in zip(batch, probabilities, strict=True):
            self.results[rid] = row
            done.set()


class Frames(BaseModel):
    level: float


app = FastAPI()
batcher = Batcher()


@app.post("/tag")
def tag(frames: Frames):
    x = torch.full((32, 128), frames.level).cuda()
    return {"tags": batcher.submit(x).argmax(-1).tolist()}


if __name__ == "__main__":
    batcher.worker.start()
    try:
        plan = [("/tag", {"level": i / 1000}) for i in range(1000)]
        statuses = serve_fastapi(app, plan, on_main_thread=False)
    finally:
        batcher.queue.put(None)
        batcher.worker.join()
    assert statuses == [200] * 1000
    # Its iteration is a batch, whose rows share one storage.
    batches = {row.untyped_storage().data_ptr() for row in batcher.results.values()}
    print_answer(batcher.results.values(), len(batches))
