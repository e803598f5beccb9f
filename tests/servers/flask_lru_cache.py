"""Threaded Flask. An LRU cache of 96 per-tenant adapters fills early and then keeps evicting."""

import functools
import random

import torch
from flask import Flask, request
from serving import serve_flask
from torch import nn

app = Flask(__name__)
base = nn.Linear(512, 512).cuda().requires_grad_(False)


@functools.lru_cache(maxsize=96)
def adapter_for(tenant):
    return torch.randn(512, 512, device="cuda") * 0.01


@app.post("/predict")
def predict():
    x = torch.ones(request.json["rows"], 512, device="cuda")
    y = base(x) + x @ adapter_for(request.json["tenant"])
    return {"labels": y.argmax(-1).tolist()}


if __name__ == "__main__":
    rng = random.Random(11)
    plan = [("/predict", {"tenant": rng.randrange(400), "rows": rng.randint(1, 64)}) for _ in range(1000)]
    statuses = serve_flask(app, plan)
    assert statuses == [200] * 1000 and adapter_for.cache_info().currsize == 96
