"""FastAPI job queue. Jobs are accepted faster than they run, so hundreds pile up on the GPU, then drain."""

import asyncio
from contextlib import asynccontextmanager

import torch
from fastapi import FastAPI
from pydantic import BaseModel
from serving import serve_fastapi
from torch import nn

model = nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 8)).cuda().requires_grad_(False)
labels = {}


async def consume(jobs):
    while True:
        job, x = await jobs.get()
        scores = model(x)
        await asyncio.sleep(0.006)  # the upload of the result
        labels[job] = scores.mean(0).argmax().item()
        del x, scores
        jobs.task_done()


@asynccontextmanager
async def lifespan(app):
    app.state.jobs = asyncio.Queue()
    consumer = asyncio.create_task(consume(app.state.jobs))
    yield
    await app.state.jobs.join()
    consumer.cancel()


app = FastAPI(lifespan=lifespan)


class Job(BaseModel):
    id: int


@app.post("/jobs", status_code=202)
async def submit(job: Job):
    x = torch.randn(128, 512, device="cuda")
    await app.state.jobs.put((job.id, x))
    return {"queued": app.state.jobs.qsize()}


if __name__ == "__main__":
    plan = [("/jobs", {"id": i}) for i in range(1000)]
    statuses = serve_fastapi(app, plan)
    assert statuses == [202] * 1000 and len(labels) == 1000
