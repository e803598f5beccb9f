"""One leak, 256 KiB for each of 300 /index requests. One do_POST chooses among the endpoints."""

import json
import random
from http.server import BaseHTTPRequestHandler

import torch
from serving import print_answer, serve_stdlib
from torch import nn

model = nn.Linear(512, 512).cuda().requires_grad_(False)
index = []


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            if self.path == "/embed":
                x = torch.ones(64, 512, device="cuda")
                result = model(x).argmax().item()
            elif self.path == "/index":
                x = torch.ones(128, 512, device="cuda")
                if body["normalize"]:
                    x = x / x.norm()
                y = model(x).tanh()  # kept
                index.append(y)
                result = len(index)
            elif self.path == "/score":
                result = model(torch.ones(8, 512, device="cuda")).softmax(-1).argmax().item()
            else:
                result = None
        except ValueError:
            return self.send_error(400)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(result).encode())

    def log_message(self, *args):
        pass


rng = random.Random(3)
paths = ["/embed"] * 400 + ["/index"] * 300 + ["/score"] * 200 + ["/health"] * 100
rng.shuffle(paths)
assert serve_stdlib(Handler, [(p, {"normalize": rng.random() < 0.4}) for p in paths]) == [200] * 1000
print_answer(index, 300)
