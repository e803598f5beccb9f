"""Usage: pickles.py save|load. Pickles all that gpuleak hooks by value, or loads and uses that."""

import atexit
import sys
from atexit import register as early_register
from pathlib import Path

import cloudpickle
import dill
import lightning
import torch


class OwnOptimizer(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})

    def step(self):
        return "stepped"


def save():
    parameters = list(torch.nn.Linear(4, 4).cuda().parameters())
    things = {
        "optimizers": [torch.optim.Adam(parameters), OwnOptimizer(parameters)],
        "load": torch.load,
        "others": [lightning.Fabric.load, atexit.register, early_register, atexit.unregister],
    }
    for module in (dill, cloudpickle):
        Path(f"{module.__name__}.pickle").write_bytes(module.dumps(things))
    torch.save({"optimizer": things["optimizers"][0]}, "checkpoint.pt", pickle_module=dill)


def load():
    for module in (dill, cloudpickle):
        things = module.loads(Path(f"{module.__name__}.pickle").read_bytes())
        checkpoint = things["load"]("checkpoint.pt", pickle_module=dill, weights_only=False)
        for optimizer in [*things["optimizers"], checkpoint["optimizer"]]:
            optimizer.load_state_dict(optimizer.state_dict())
            print(optimizer.step())
            try:
                optimizer.load_state_dict({})
            except KeyError as error:
                print(error)


globals()[sys.argv[1]]()
