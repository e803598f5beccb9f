"""FastAPI, sync endpoint. Each pool thread has a CUDA stream, with its own blocks and cuBLAS workspace."""

import random
import threading

import torch
from fastapi import Depends, FastAPI
from pydantic import BaseModel
from serving import serve_fastapi
from torch import nn

app = FastAPI()
model = nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 64)).cuda().eval()
local = threading.local()


class Query(BaseModel):
    rows: int


def get_model():
    return model


def thread_stream():
    if not hasattr(local, "stream"):
        local.stream = torch.cuda.Stream()
    return local.stream


@app.post("/predict")
def predict(query: Query, net=Depends(get_model)):  # noqa: B008
    stream = thread_stream()
    x = torch.ones(query.rows, 512, device="cuda")
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream), torch.inference_mode():
        x.record_stream(stream)
        best = net(x).mean(0).argmax()
    stream.synchronize()
    return {"label": best.item()}


if __name__ == "__main__":
    rng = random.Random(13)
    plan = [("/predict", {"rows": rng.randint(16, 768)}) for _ in range(1000)]
    statuses = serve_fastapi(app, plan, on_main_thread=False)
    assert statuses == [200] * 1000
