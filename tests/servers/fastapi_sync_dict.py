"""FastAPI, sync endpoint with a dependency. Features are saved for feedback that never comes."""

import uuid

import torch
from fastapi import Depends, FastAPI
from pydantic import BaseModel
from serving import print_answer, serve_fastapi
from torch import nn

app = FastAPI()
backbone = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 512)).cuda().eval()
head = nn.Linear(512, 10).cuda().eval()
awaiting_feedback = {}


class Query(BaseModel):
    values: list[float]


def request_id():
    return uuid.uuid4().hex


def preprocess(values):
    x = torch.tensor(values, device="cuda").repeat(64, 256 // len(values))
    return (x - 0.5) / 0.25


@app.post("/predict")
def predict(query: Query, rid: str = Depends(request_id)):
    with torch.no_grad():
        hidden = backbone(preprocess(query.values))
        features = torch.tanh(hidden)  # kept
        scores = head(features).mean(0).softmax(-1)
    awaiting_feedback[rid] = features
    return {"id": rid, "label": scores.argmax().item()}


@app.post("/feedback/{rid}")
def feedback(rid: str):
    return {"known": awaiting_feedback.pop(rid, None) is not None}


if __name__ == "__main__":
    plan = [("/predict", {"values": [i / 1000] * 16}) for i in range(1000)]
    statuses = serve_fastapi(app, plan)
    assert statuses == [200] * 1000
    print_answer(awaiting_feedback.values(), 1000)
