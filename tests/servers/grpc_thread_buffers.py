"""grpcio. Each of 16 pool threads has a staging buffer, replaced for a larger request, up to 8 MiB."""

import random
import threading

import torch
from serving import serve_grpc
from torch import nn

model = nn.Sequential(nn.Linear(1024, 128), nn.ReLU(), nn.Linear(128, 4)).cuda().eval()
local = threading.local()


def staging(rows):
    if not hasattr(local, "buffer") or len(local.buffer) < rows:
        local.buffer = torch.empty(1 << (rows - 1).bit_length(), 1024, device="cuda")
    return local.buffer[:rows]


def predict(request, context):
    x = staging(request["rows"]).fill_(request["value"])
    with torch.no_grad():
        return {"label": model(x).mean(0).argmax().item()}


if __name__ == "__main__":
    rng = random.Random(12)
    plan = [
        ("Predict", {"rows": min(2048, 1 + int(rng.expovariate(1 / 400))), "value": 0.5}) for _ in range(1000)
    ]
    replies = serve_grpc({"Predict": predict}, plan, workers=16)
    assert len(replies) == 1000
