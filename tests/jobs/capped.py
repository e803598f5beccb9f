"""Usage: capped.py MIB SCRIPT ARGUMENT... Runs a script with only part of a real GPU's memory."""

import runpy
import sys

import torch

torch.cuda.set_per_process_memory_fraction((int(sys.argv[1]) << 20) / torch.cuda.mem_get_info()[1])
sys.argv = sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
