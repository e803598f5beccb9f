"""Decodes a long video by a recursion that halves its input, and gathers the frames on the GPU."""

# kind: growth
# severity: leak
# outcome: out-of-memory
# holder: output
# advice: cpu
# fixed_reading: 13.0 MiB
# memory: 160
# status: 1
# source: https://github.com/Comfy-Org/ComfyUI/pull/12955

import torch
from torch import nn
from twin import FIXED, reading


class VideoDecoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList(nn.Linear(16, 16) for _ in range(3))
        self.to_pixels = nn.Linear(16, 192)

    def run_up(self, stage, frames, output):
        if len(frames) > 4:
            self.run_up(stage, frames[: len(frames) // 2], output)  # site
            self.run_up(stage, frames[len(frames) // 2 :], output)  # site
        elif stage < len(self.stages):
            doubled = self.stages[stage](frames)[:, None].expand(-1, 2, -1, -1).flatten(0, 1)
            self.run_up(stage + 1, doubled, output)  # site
        else:
            reading()
            pixels = self.to_pixels(frames)  # site
            output.append(pixels.cpu() if FIXED else pixels)

    def forward(self, latents):
        output = []
        self.run_up(0, latents, output)  # site
        return torch.cat(output)


decoder = VideoDecoder().cuda()
with torch.inference_mode():
    for latent_frames in (37, 21, 29):
        print(decoder(torch.randn(latent_frames, 1024, 16, device="cuda")).shape)  # site
