"""FastAPI, async endpoint that awaits between GPU operations. An audit log keeps two tensors a request."""

import asyncio
import random
from contextlib import asynccontextmanager

import torch
from fastapi import FastAPI, Request
from serving import print_answer, serve_fastapi
from torch import nn


@asynccontextmanager
async def lifespan(app):
    app.state.embed = nn.Embedding(5000, 512).cuda().requires_grad_(False)
    app.state.project = nn.Linear(512, 512).cuda().requires_grad_(False)
    app.state.audit = []
    yield


app = FastAPI(lifespan=lifespan)


async def fetch_candidates(user):
    await asyncio.sleep(random.uniform(0.001, 0.006))
    return [(user * 7 + k) % 5000 for k in range(256)]


@app.post("/rank")
async def rank(request: Request):
    state = request.app.state
    body = await request.json()
    history = state.embed(torch.tensor(body["history"], device="cuda"))
    query = torch.relu(state.project(history) + history).contiguous()
    query = query * 0.044  # kept
    ids = await fetch_candidates(body["user"])
    items = state.embed(torch.tensor(ids, device="cuda"))
    await asyncio.sleep(random.uniform(0, 0.003))  # the feature store
    scores = query @ items.T  # kept
    await asyncio.sleep(0)
    state.audit.append({"user": body["user"], "query": query, "scores": scores})
    return {"best": scores.sum(0).argmax().item()}


if __name__ == "__main__":
    plan = [("/rank", {"user": i, "history": list(range(i, i + 64))}) for i in range(1000)]
    statuses = serve_fastapi(app, plan)
    assert statuses == [200] * 1000
    print_answer([entry[key] for entry in app.state.audit for key in ("query", "scores")], 1000)
