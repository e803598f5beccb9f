"""ThreadingHTTPServer, a thread per request. A loop over 1 to 5 chunks adds each to a class attribute."""

import json
import random
from http.server import BaseHTTPRequestHandler

import torch
from serving import print_answer, serve_stdlib
from torch import nn

embedding = nn.Embedding(256, 256).cuda().eval()
mixer = nn.Linear(256, 256).cuda().eval()


class Document:
    chunks = []  # meant to belong to one document  # noqa: RUF012

    def __init__(self, text):
        self.data = text.encode()

    @torch.inference_mode()
    def summarize(self):
        total = torch.zeros(256, device="cuda")
        for start in range(0, len(self.data), 64):
            x = embedding(torch.tensor(list(self.data[start : start + 64]), device="cuda"))
            state = x + mixer(x)  # kept
            self.chunks.append(state)
            total += state.mean(0)
        return total.argmax().item()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = json.dumps({"topic": Document(body["text"]).summarize()}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *args):
        pass


if __name__ == "__main__":
    rng = random.Random(7)
    plan = [("/summarize", {"text": "a" * 64 * rng.randint(1, 5)}) for _ in range(1000)]
    statuses = serve_stdlib(Handler, plan)
    assert statuses == [200] * 1000
    print_answer(Document.chunks, 1000)
