"""FastAPI with asyncio.to_thread. A rejected request never leaves the table of active jobs."""

import asyncio
import itertools
import random

import torch
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel
from serving import print_answer, serve_fastapi
from torch import nn

app = FastAPI()
model = nn.Sequential(nn.Linear(512, 256), nn.GELU(), nn.Linear(256, 32)).cuda().eval()
active_jobs = {}
job_ids = itertools.count()


class Clip(BaseModel):
    gain: float
    language: str


def load_audio(gain):
    raw = torch.ones(256, 512, device="cuda")
    return raw * gain  # kept


@torch.inference_mode()
def transcribe(audio, language):
    if language not in ("en", "de", "fr"):
        raise ValueError(f"unsupported language {language}")
    return model(audio).argmax(-1)[:8].tolist()


@app.post("/transcribe")
async def endpoint(clip: Clip):
    job = next(job_ids)
    active_jobs[job] = await asyncio.to_thread(load_audio, clip.gain)
    try:
        tokens = await asyncio.to_thread(transcribe, active_jobs[job], clip.language)
    except ValueError as error:
        raise HTTPException(422, str(error)) from error
    del active_jobs[job]
    return {"tokens": tokens}


if __name__ == "__main__":
    languages = ["en"] * 600 + ["de"] * 200 + ["xx"] * 200
    random.Random(3).shuffle(languages)
    plan = [("/transcribe", {"gain": 0.9, "language": name}) for name in languages]
    statuses = serve_fastapi(app, plan, on_main_thread=False)
    assert (statuses.count(200), statuses.count(422)) == (800, 200)
    print_answer(active_jobs.values(), 1000)
