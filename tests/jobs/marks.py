"""Passes each kind of mark, and prints PyTorch's own counters there."""

import atexit
import gc
import importlib
import json
import sys

import torch

# A collection could free something between a reading and its mark, or use up the time for snapshots.
gc.disable()
fabric_package, trainer_package = map(importlib.import_module, sys.argv[1:3])
peaks = {}


def expect(kind):
    live, peak = torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    for other in ("fabric", "resume", "load", "step", "epoch", "oom", "exit"):
        peaks[other] = max(peaks.get(other, 0), peak)
    print(json.dumps([kind, live, peaks[kind], torch.cuda.memory_reserved()]), flush=True)
    peaks[kind] = live


def read_and_expect(*args, read=torch.serialization._load, **kwargs):
    """The last thing that `torch.load` does."""
    result = read(*args, **kwargs)
    expect("load")
    return result


torch.serialization._load = read_and_expect


def train_a_step(model, optimizer):
    model(torch.randn(512, 512, device="cuda")).sum().backward()
    optimizer.step()
    expect("step")


def by_hand():
    model = torch.nn.Linear(512, 512).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    train_a_step(model, optimizer)
    torch.save(optimizer.state_dict(), "optimizer.pt")
    state = torch.load("optimizer.pt")
    optimizer.load_state_dict(state)
    expect("resume")
    torch.empty(64 << 20, device="cuda")
    torch.cuda.empty_cache()  # It changes the reserve with no event.
    optimizer.step()
    expect("step")
    try:
        torch.empty(1 << 40, device="cuda")
    except torch.OutOfMemoryError:
        expect("oom")


def with_fabric():
    fabric = fabric_package.Fabric(accelerator="cuda", devices=1)
    model = torch.nn.Linear(512, 512)
    model, optimizer = fabric.setup(model, torch.optim.AdamW(model.parameters()))
    fabric.backward(model(torch.randn(8, 512, device="cuda")).sum())
    optimizer.step()
    expect("step")
    fabric.save("fabric.pt", {"model": model, "optimizer": optimizer})
    torch.save(model.state_dict(), "raw.pt")
    fabric.load("fabric.pt", {"model": model, "optimizer": optimizer})
    expect("resume")
    fabric.load_raw("raw.pt", model)
    expect("resume")


class Module(trainer_package.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(512, 512)

    def training_step(self, batch):
        return self.layer(batch).sum()

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        optimizer.register_step_post_hook(lambda *_: expect("step"))
        return optimizer

    def on_train_epoch_end(self):
        expect("epoch")

    def train_dataloader(self):
        if self.trainer.ckpt_path:
            expect("resume")
        return torch.utils.data.DataLoader(torch.randn(16, 512), batch_size=8)


def with_trainer(epochs, checkpoint):
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    trainer = trainer_package.Trainer(accelerator="cuda", devices=1, max_epochs=epochs, **quiet)
    trainer.fit(Module(), ckpt_path=checkpoint)
    trainer.save_checkpoint("trainer.ckpt")
    return trainer


by_hand()
with_fabric()
expect("fabric")
with_fabric()
kept = [with_trainer(2, None), with_trainer(3, "trainer.ckpt")]
atexit.register(lambda: (expect("fabric"), expect("exit")))
