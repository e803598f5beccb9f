"""Writes a snapshot for each set of skip_actions, and prints PyTorch's own figures for each."""

import json
import sys

import torch

model = torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.Linear(1024, 1024)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
side_stream = torch.cuda.Stream()
kept = []


def train(steps, fault):
    if "backlog" in fault:
        with torch.cuda.stream(side_stream):
            torch.cuda._sleep(4_000_000_000)
    for step in range(steps):
        batch = torch.ones(512 + step * 64, 1024, device="cuda")
        model(batch).sum().backward()
        if fault == "leak":
            kept.append(torch.ones(1 << 18, device="cuda"))
        if "backlog" in fault:
            torch.ones(1 << 20, device="cuda").record_stream(side_stream)
        elif step % 5 == 4:
            torch.cuda.empty_cache()
        optimizer.step()
        optimizer.zero_grad()
    if fault == "ended_backlog":
        torch.cuda.empty_cache()


def record(skipped, **options):
    torch.cuda.memory._record_memory_history(stacks="python", skip_actions=skipped, **options)


train(1, "none")
figures = {}
for name in sys.argv[1:]:
    fault, *stages = name.split("-")
    kept.clear()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    for index, stage in enumerate(stages):
        record([action for action in stage.split("+") if action != "nothing"], clear_history=index == 0)
        train(20, fault)
    torch.cuda.memory._dump_snapshot(name)
    figures[name] = {"peak": torch.cuda.max_memory_allocated(), "live": torch.cuda.memory_allocated()}
print(json.dumps(figures))
