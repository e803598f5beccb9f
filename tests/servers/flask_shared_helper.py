"""Threaded Flask. Three endpoints share encode(); only /similar, 1 request in 4, keeps its result."""

import random

import torch
from flask import Flask, request
from serving import print_answer, serve_flask
from torch import nn

app = Flask(__name__)
torch_device = torch.device("cuda")
encoder = nn.Sequential(nn.Embedding(3000, 256), nn.Linear(256, 768)).to(torch_device).requires_grad_(False)
classifier = nn.Linear(768, 5).to(torch_device).requires_grad_(False)
corpus = torch.randn(2000, 768, device=torch_device)
seen_queries = []


def tokenize(text):
    return ([ord(c) % 3000 for c in text] + [0] * 128)[:128]


def encode(text):
    ids = torch.tensor(tokenize(text), device=torch_device)
    hidden = encoder(ids)
    return torch.tanh(hidden)  # kept


@app.post("/embed")
def embed():
    return {"dimensions": len(encode(request.json["text"]).mean(0).tolist())}


@app.post("/classify")
def classify():
    states = encode(request.json["text"])
    return {"label": classifier(states[0]).argmax().item()}


@app.post("/similar")
def similar():
    states = encode(request.json["text"])
    seen_queries.append((request.json["text"], states))
    return {"document": (corpus @ states.mean(0)).argmax().item()}


if __name__ == "__main__":
    paths = ["/embed"] * 450 + ["/classify"] * 300 + ["/similar"] * 250
    random.Random(5).shuffle(paths)
    plan = [(path, {"text": f"question number {i}"}) for i, path in enumerate(paths)]
    statuses = serve_flask(app, plan)
    assert statuses == [200] * 1000
    print_answer([states for _, states in seen_queries], 250)
