"""A regression check for memory kept across Fabric iterations (after Lightning #18356).

`pytest examples/test_fabric_memory.py` fails the case that loads its checkpoint to the GPU.
"""

from pathlib import Path

import lightning as L
import pytest
import torch


def run_epoch(weights: Path, map_location: str | None) -> None:
    fabric = L.Fabric(accelerator="cuda", devices=1)
    with fabric.init_module():
        model = torch.nn.Linear(2048, 2048)
    if weights.exists():
        checkpoint = torch.load(weights, map_location=map_location)
        model.load_state_dict(checkpoint)
    model, optimizer = fabric.setup(model, torch.optim.AdamW(model.parameters()))
    for _ in range(8):
        fabric.backward(model(torch.ones(64, 2048, device=fabric.device)).sum())
        optimizer.step()
        optimizer.zero_grad()
    torch.save(model.state_dict(), weights)


@pytest.mark.no_gpu_leak
@pytest.mark.parametrize("map_location", [None, "cpu"])
def test_iterations_keep_nothing(tmp_path: Path, map_location: str | None) -> None:
    for _ in range(3):
        run_epoch(tmp_path / "weights.pt", map_location)
