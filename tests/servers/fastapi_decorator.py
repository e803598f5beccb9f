"""One leak, 256 KiB for each of 250 calls of similar(). Two decorators and a middleware wrap three
endpoints.
"""

import functools
import random
import time

import torch
from fastapi import FastAPI
from serving import print_answer, serve_fastapi
from torch import nn

app = FastAPI()
model = nn.Linear(512, 512).cuda()
seen, timings = [], []


@app.middleware("http")
async def add_header(request, call_next):
    response = await call_next(request)
    response.headers["X-Model"] = "v1"
    return response


def timed(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        start = time.monotonic()
        result = function(*args, **kwargs)
        timings.append(time.monotonic() - start)
        return result

    return wrapper


def without_grad(function):
    @functools.wraps(function)
    def call(*positional, **named):
        with torch.no_grad():
            return function(*positional, **named)

    return call


@app.post("/embed")
@timed
@without_grad
def embed(body: dict):
    x = torch.ones(128, 512, device="cuda")
    return {"n": model(x).argmax().item()}


@app.post("/classify")
@timed
@without_grad
def classify(body: dict):
    x = torch.ones(16, 512, device="cuda")
    return {"n": model(x).softmax(-1).argmax().item()}


@app.post("/similar")
@timed
@without_grad
def similar(body: dict):
    x = torch.ones(128, 512, device="cuda")
    y = model(x).tanh()  # kept
    seen.append(y)
    return {"n": y.argmax().item()}


paths = ["/embed"] * 450 + ["/classify"] * 300 + ["/similar"] * 250
random.Random(1).shuffle(paths)
assert serve_fastapi(app, [(p, {}) for p in paths]) == [200] * 1000
print_answer(seen, 250)
