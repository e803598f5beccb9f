"""grpcio with generic handlers. Predict keeps one row of the logits, a view that holds all of them."""

import random

import torch
from serving import print_answer, serve_grpc
from torch import nn


class Servicer:
    def __init__(self):
        self.embed = nn.Embedding(2048, 256).cuda().requires_grad_(False)
        self.body = nn.Sequential(nn.Linear(256, 256), nn.SiLU()).cuda().requires_grad_(False)
        self.last_logits = {}

    def forward(self, tokens):
        hidden = self.body(self.embed(torch.tensor(tokens, device="cuda")))
        return hidden @ self.embed.weight.T  # kept

    def predict(self, request, context):
        last = self.forward(request["tokens"])[-1]
        self.last_logits[request["id"]] = last
        return {"token": last.argmax().item()}

    def score(self, request, context):
        return {"score": str(self.forward(request["tokens"]).log_softmax(-1).mean().item())}


if __name__ == "__main__":
    servicer = Servicer()
    names = ["Predict"] * 500 + ["Score"] * 500
    random.Random(8).shuffle(names)
    plan = [(name, {"id": i, "tokens": list(range(32))}) for i, name in enumerate(names)]
    replies = serve_grpc({"Predict": servicer.predict, "Score": servicer.score}, plan, workers=8)
    assert len(replies) == 1000
    print_answer(servicer.last_logits.values(), 500)
