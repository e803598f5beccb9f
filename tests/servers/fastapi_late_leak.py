"""One leak, 125 MiB: 256 KiB for each request since an admin call turned capture on half-way (128 KiB is
the mean over the run).
"""

import torch
from fastapi import FastAPI
from serving import print_answer, serve_fastapi
from torch import nn

app = FastAPI()
model = nn.Linear(512, 512).cuda().requires_grad_(False)
settings, captured = {"capture": False}, []


@app.post("/admin")
async def admin(body: dict):
    settings.update(body)


@app.post("/predict")
def predict(body: dict):
    x = torch.ones(128, 512, device="cuda")
    y = model(x).tanh()  # kept
    if settings["capture"]:
        captured.append(y)
    return {"n": y.argmax().item()}


half = [("/predict", {})] * 500
assert serve_fastapi(app, [*half, ("/admin", {"capture": True}), *half]) == [200] * 1001
print_answer(captured, 500)
