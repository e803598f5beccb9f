"""FastAPI, streamed tokens. Each request's growing KV cache stays in the engine after the stream ends."""

import asyncio
import random
import uuid

import torch
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from serving import print_answer, serve_fastapi
from torch import nn


class Engine:
    def __init__(self):
        self.embed = nn.Embedding(1000, 1024).cuda()
        self.lm_head = nn.Linear(1024, 1000).cuda()
        self.kv = {}

    @torch.no_grad()
    def prefill(self, rid, prompt):
        self.kv[rid] = self.embed(torch.tensor(prompt, device="cuda"))
        return torch.tensor(prompt[-1:], device="cuda")

    @torch.no_grad()
    def step(self, rid, token):
        x = self.embed(token)
        cache = torch.cat([self.kv[rid], x])  # kept
        self.kv[rid] = cache
        context = (x @ cache.T).softmax(-1) @ cache
        return self.lm_head(context).argmax(-1)


class Prompt(BaseModel):
    tokens: list[int]
    max_tokens: int


app = FastAPI()
engine = Engine()


@app.post("/generate")
async def generate(prompt: Prompt):
    rid = uuid.uuid4().hex

    async def events():
        token = engine.prefill(rid, prompt.tokens)
        for _ in range(prompt.max_tokens):
            token = engine.step(rid, token)
            yield f"data: {token.item()}\n\n"
            await asyncio.sleep(0)
        yield "data: [DONE]\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


if __name__ == "__main__":
    rng = random.Random(4)
    plan = [
        ("/generate", {"tokens": [1] * rng.randint(16, 64), "max_tokens": rng.randint(3, 10)})
        for _ in range(1000)
    ]
    statuses = serve_fastapi(app, plan)
    assert statuses == [200] * 1000
    print_answer(engine.kv.values(), 1000)
