"""Uses gpuleak.track and gpuleak.why in mid-run, and prints what they gave."""

import gc
import json
import os
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

import gpuleak
import torch

tempfile.tempdir = os.environ["TMPDIR"] = tempfile.mkdtemp(dir=".")
model = torch.nn.Linear(512, 512).cuda()
optimizer, history, said = torch.optim.AdamW(model.parameters()), [], {}


def train(keeps):
    for _ in range(12):
        model(torch.ones(64, 512, device="cuda")).sum().backward()
        if keeps:
            history.append(model.weight.grad.clone())
        optimizer.step()


def holders(run):
    return sorted(survivor.holder for survivor in run.survivors)


train(False)
files, start = len(os.listdir("/proc/self/fd")), torch.cuda.memory_allocated()
with gpuleak.track("kept") as run:
    train(True)
    try:
        print(run.findings)
    except gpuleak.Error as error:
        said["early"] = str(error)
said["leaky"] = [[f.kind, f.severity, f.bytes_per_iteration, f.site.source, f.holder] for f in run.findings]
said["survivors"], said["allocated"] = (
    sum(found.bytes for found in run.survivors),
    torch.cuda.memory_allocated() - start,
)
with gpuleak.track() as run:
    train(False)
said["clean"] = [run.verdict, holders(run)]

with gpuleak.track() as run:
    before = torch.ones(1, device="cuda")
    with gpuleak.track() as nested:
        inner = torch.ones(1, device="cuda")
    after = torch.ones(1, device="cuda")
said["nested"] = [holders(nested), holders(run)]
with gpuleak.track() as run:
    pass
said["idle"] = run.verdict
with suppress(KeyError), gpuleak.track() as run:
    held = torch.ones(1, device="cuda")
    raise KeyError
said["raised"] = holders(run)
try:
    gpuleak.track("kept").__enter__()
except gpuleak.Error as error:
    said["reused"] = str(error)

try:
    with gpuleak.track():
        os.kill(int(Path(f"/proc/self/task/{os.getpid()}/children").read_text()), 9)
except gpuleak.Error as error:
    said["lost"] = str(error)

cache = {"rows": history[3][:2]}
said["why"] = gpuleak.why(history[3])
batch = torch.ones(64, 512, device="cuda")
loss, weak = model(batch).sum(), weakref.ref(batch)
del batch, run, nested
said["why saved"] = gpuleak.why(weak())

gc.collect()
children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
folders = [name for name in os.listdir(tempfile.tempdir) if name.startswith("gpuleak-")]
said["left"] = {
    "children": len(children),
    "files": len(os.listdir("/proc/self/fd")) - files,
    "folders": folders,
}
mappings = Path("/proc/self/smaps").read_text().split("/memfd:gpuleak")[1:]
said["full_rings"] = sum(int(mapping.split("Rss:")[1].split()[0]) > 1024 for mapping in mappings)
print(json.dumps(said))
