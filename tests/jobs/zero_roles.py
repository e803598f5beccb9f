"""Usage: zero_roles.py STAGE. Trains one rank under DeepSpeed's ZeRO in bfloat16, and writes own.json."""

import json
import os
import sys

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.runtime.zero.stage3 import DeepSpeedZeroOptimizer_Stage3
from deepspeed.runtime.zero.stage_1_and_2 import DeepSpeedZeroOptimizer
from torch import nn

# Kernels do nothing on gpusim, so a check for overflow would read garbage and skip the step.
for zero in (DeepSpeedZeroOptimizer, DeepSpeedZeroOptimizer_Stage3):
    zero.overflow = property(lambda _: False, lambda *_: None)

os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
dist.init_process_group("nccl", f"file://{os.getcwd()}/group", world_size=1, rank=0)
blocks = [nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 512)) for _ in range(4)]
model = nn.Sequential(*blocks)
count = sum(weight.numel() for weight in model.parameters())
config = {
    "train_batch_size": 1,
    "bf16": {"enabled": True},
    "zero_optimization": {"stage": int(sys.argv[1]), "reduce_bucket_size": 1 << 20},
}
engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)
# The first step is small, so that the peak has the optimizer's state.
for rows in (4, 16384, 16384):
    engine.backward(engine(torch.ones(rows, 512, dtype=torch.bfloat16, device="cuda")).sum())
    engine.step()
with open("own.json", "w") as file:
    json.dump({"parameters": count, "peak": torch.cuda.max_memory_allocated()}, file)
dist.destroy_process_group()
