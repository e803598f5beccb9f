"""One forecast with a deep model in mixed precision, on a card that holds its weights with room to spare."""

# kind: held-natively
# outcome: out-of-memory
# holder: autocast
# advice: cache_enabled=False
# fixed_reading: 527.9 MiB
# memory: 700
# status: 1
# source: https://github.com/ecmwf/anemoi-core/issues/134

import torch
from torch import nn
from twin import FIXED, reading


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.mix = nn.Linear(width, width)

    def forward(self, x):
        reading()
        return x + self.mix(self.norm(x))  # site


with torch.device("cuda"):
    processor = nn.Sequential(*[Block(2048) for _ in range(32)]).eval()
    weather = torch.randn(256, 2048)

with torch.no_grad(), torch.autocast("cuda", dtype=torch.float16, cache_enabled=not FIXED):
    for _ in range(3):
        forecast = processor(weather)  # site
print(forecast.shape)
