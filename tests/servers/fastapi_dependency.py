"""One leak, 256 KiB for each of 1000 requests. A yield dependency allocates a session; an lru_cache
dependency loads the model lazily.
"""

import functools
import random

import torch
from fastapi import Depends, FastAPI
from serving import print_answer, serve_fastapi
from torch import nn

app = FastAPI()
sessions = {}


@functools.lru_cache
def get_model():
    return nn.Sequential(*[nn.Linear(512, 512) for _ in range(12)]).cuda().requires_grad_(False)


def session():
    state = torch.zeros(128, 512, device="cuda")  # kept
    sessions[id(state)] = state
    yield state
    sessions.pop(str(id(state)), None)


async def inputs(body: dict):
    return [torch.full((128, 512), float(v), device="cuda") for v in body["values"]]


@app.post("/predict")
def predict(xs=Depends(inputs), state=Depends(session), model=Depends(get_model)):  # noqa: B008
    for x in xs:
        state += model(x)
    return {"n": state.argmax().item()}


rng = random.Random(2)
assert (
    serve_fastapi(app, [("/predict", {"values": [1] * rng.randint(1, 4)}) for _ in range(1000)])
    == [200] * 1000
)
print_answer(sessions.values(), 1000)
