"""aiohttp, async handlers. The last 200 feature maps, of varying size, are kept in a deque for /drift."""

import asyncio
import random
from collections import deque

import torch
from aiohttp import web
from serving import serve_aiohttp
from torch import nn

model = nn.Sequential(nn.Linear(128, 1024), nn.ReLU()).cuda().requires_grad_(False)
recent = deque(maxlen=200)


async def predict(request):
    body = await request.json()
    x = torch.ones(body["rows"], 128, device="cuda")
    await asyncio.sleep(random.uniform(0, 0.004))  # the quota check
    features = model(x)
    recent.append(features)
    await asyncio.sleep(0.001)
    return web.json_response({"label": features.mean(0).argmax().item()})


async def drift(request):
    if not recent:
        return web.json_response({"drift": None})
    means = torch.stack([f.mean(0) for f in list(recent)[-16:]])
    return web.json_response({"drift": str((means - means.mean(0)).abs().max().item())})


app = web.Application()
app.add_routes([web.post("/predict", predict), web.post("/drift", drift)])


if __name__ == "__main__":
    rng = random.Random(14)
    plan = [("/drift" if i % 20 == 19 else "/predict", {"rows": rng.randint(32, 192)}) for i in range(1000)]
    statuses = serve_aiohttp(app, plan)
    assert statuses == [200] * 1000 and len(recent) == 200
