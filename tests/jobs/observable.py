"""Prints what a job can see of the functions that gpuleak hooks."""

import inspect
import pickle
import traceback
import warnings

import lightning
import torch
from torch._dynamo.utils import counters

for function in (torch.load, torch.optim.Optimizer.load_state_dict, lightning.Fabric, lightning.Fabric.load):
    same = pickle.loads(pickle.dumps(function)) is function
    print(function.__qualname__, inspect.signature(function), same, len(inspect.getsource(function)))
for function in (torch.load, lightning.Fabric.__init__, lightning.Fabric.load, lightning.Fabric.load_raw):
    print(function.__code__.co_varnames, function.__defaults__, function.__kwdefaults__)
    print(inspect.getfullargspec(function), inspect.isfunction(function))
print(type(torch.__spec__), type(torch.__loader__))

model = torch.nn.Linear(8, 8).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for failing in (
    lambda: torch.load("missing.pt"),
    lambda: torch.load(),
    lambda: optimizer.load_state_dict({}),
    lambda: lightning.Fabric(devices="many"),
    lambda: torch.ones(1, device="cuda").backward(),
):
    try:
        failing()
    except Exception:
        print(traceback.format_exc())


class Warns:
    def __reduce__(self):
        return warnings.warn, ("blames a caller of torch.load", UserWarning, 3)


torch.save(Warns(), "warns.pt")
with warnings.catch_warnings(record=True) as caught:
    torch.load("warns.pt", weights_only=False)
print([(warning.filename, warning.lineno) for warning in caught])
print(len(pickle.dumps(optimizer)), len(pickle.dumps(lightning.Fabric(accelerator="cuda", devices=1))))


@torch.compile(backend="aot_eager")
def train(x):
    model(x).sum().backward()
    optimizer.step()
    optimizer.zero_grad()


compiled_step = torch.compile(optimizer.step, backend="aot_eager")
for _ in range(3):
    train(torch.ones(4, 8, device="cuda"))
    model(torch.ones(4, 8, device="cuda")).sum().backward()
    compiled_step()
print(dict(counters["frames"]), dict(counters["stats"]), sum(counters["graph_break"].values()))
print(torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated(), torch.cuda.memory_reserved())
