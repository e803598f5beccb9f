"""aiohttp with run_in_executor, images of varying size. A drift monitor's attribute keeps every input."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor

import torch
from aiohttp import web
from serving import print_answer, serve_aiohttp
from torch import nn


class DriftMonitor:
    def __init__(self):
        self.samples = []

    def observe(self, image):
        self.samples.append(image.detach())


class Segmenter:
    def __init__(self):
        self.net = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 4)).cuda().eval()
        self.monitor = DriftMonitor()

    def preprocess(self, height, width, flip):
        pixels = torch.zeros(height, width, 3, dtype=torch.uint8).cuda()
        if flip:
            pixels = pixels.flip(1)
        return pixels.float() / 255  # kept

    @torch.no_grad()
    def __call__(self, body):
        image = self.preprocess(body["height"], body["width"], body["flip"])
        self.monitor.observe(image)
        logits = self.net(image)
        if body["soft"]:
            logits = logits.softmax(-1)
        return logits.argmax(-1).sum().item()


segmenter = Segmenter()
pool = ThreadPoolExecutor(4)


async def segment(request):
    body = await request.json()
    area = await asyncio.get_running_loop().run_in_executor(pool, segmenter, body)
    return web.json_response({"area": area})


async def health(request):
    return web.json_response({"ok": True})


app = web.Application()
app.add_routes([web.post("/segment", segment), web.post("/health", health)])


if __name__ == "__main__":
    rng = random.Random(6)
    plan = [
        (
            "/health" if i % 10 == 0 else "/segment",
            {
                "height": 16 * rng.randint(4, 14),
                "width": 16 * rng.randint(4, 14),
                "flip": rng.random() < 0.3,
                "soft": rng.random() < 0.5,
            },
        )
        for i in range(1000)
    ]
    statuses = serve_aiohttp(app, plan)
    pool.shutdown()
    assert statuses == [200] * 1000
    print_answer(segmenter.monitor.samples, 900)
