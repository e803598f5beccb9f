"""A FastAPI server with two endpoints. One keeps every request's embedding on the GPU.

Usage: serve.py [--port PORT | --demo SECONDS]

With --demo, eight clients call both endpoints for so long, and then the server ends.
"""

import argparse
import socket
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import torch
import uvicorn
from fastapi import FastAPI
from torch import nn

CLIENTS = 8

app = FastAPI()
encoder = nn.Sequential(nn.Linear(512, 512), nn.GELU(), nn.Linear(512, 512)).cuda().eval()
recent_queries: list[torch.Tensor] = []


def embed(tokens: int) -> torch.Tensor:
    with torch.no_grad():
        embedding: torch.Tensor = encoder(torch.randn(tokens, 512, device="cuda"))
    return embedding


@app.get("/classify")
def classify() -> int:
    return int(embed(32).mean(0).argmax())


@app.get("/search")
def search() -> int:
    query = embed(128)
    recent_queries.append(query)
    return int(query.sum(1).argmax())


def call_until(end: float, port: int) -> None:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while time.monotonic() < end:
        for endpoint in ("classify", "search"):
            opener.open(f"http://127.0.0.1:{port}/{endpoint}").close()
        time.sleep(0.1)


def demo(server: uvicorn.Server, port: int, seconds: float) -> None:
    end = time.monotonic() + seconds
    with ThreadPoolExecutor(CLIENTS) as clients:
        for _ in range(CLIENTS):
            clients.submit(call_until, end, port)
    server.should_exit = True


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--demo", type=float, metavar="SECONDS")
    arguments = parser.parse_args()
    listener = socket.create_server(("127.0.0.1", arguments.port))
    port = listener.getsockname()[1]
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    if arguments.demo:
        threading.Thread(target=demo, args=(server, port, arguments.demo)).start()
    else:
        print(f"http://127.0.0.1:{port}", flush=True)
    server.run(sockets=[listener])


if __name__ == "__main__":
    main()
