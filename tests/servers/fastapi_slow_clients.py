"""No leak. Requests wait 2 s each for a slow peer, at a steady arrival rate, so about 200 x 512 KiB are in
flight when the server is stopped at once.
"""

import asyncio
import os
import random
import socket

import torch
import uvicorn
from fastapi import FastAPI
from serving import HOST
from torch import nn

app = FastAPI()
model = nn.Linear(512, 512).cuda().requires_grad_(False)
counts = {"started": 0, "done": 0}


@app.post("/predict")
async def predict():
    counts["started"] += 1
    y = model(torch.ones(256, 512, device="cuda"))
    await asyncio.sleep(random.uniform(1.5, 2.5))
    counts["done"] += 1
    return {"n": y.argmax().item()}


async def main():
    listener = socket.create_server((HOST, 0))
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
    tasks = [asyncio.create_task(server.serve([listener]))]

    async def client():
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        writer.write(b"POST /predict HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
        await reader.read()
        writer.close()

    for _ in range(600):
        tasks.append(asyncio.create_task(client()))
        await asyncio.sleep(0.01)
    print(counts, flush=True)
    # As when the grace period runs out.
    os._exit(0)


asyncio.run(main())
