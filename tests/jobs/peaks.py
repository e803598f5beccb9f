"""Runs a script, and then prints PyTorch's own peak reserve. Usage: peaks.py SCRIPT [ARGUMENT...]"""

import runpy
import sys

import torch

del sys.argv[0]
# The peak is to be that of the whole run.
torch.cuda.reset_peak_memory_stats = lambda: None
runpy.run_path(sys.argv[0], run_name="__main__")
print(torch.cuda.max_memory_reserved())
