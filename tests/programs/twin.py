"""What the programs in faulty/ and healthy/ share.

With --fixed, a faulty program applies its cure and is its own healthy twin. The fault's true size is the
largest reading of the faulty run, less the largest reading of the twin.

Comments in a program say what should be found, and how to run it:

    kind, severity  of the finding
    holder          a fragment of the path that holds the memory, where there is one
    advice          a fragment of the advice
    without_holder  its kind where scans are too slow to name its holder; the test then ends as skipped
    turns           of the loop in which it grows, so that bytes per iteration = size / turns
    memory          of the device, in MiB
    devices         how many it needs
    status          the faulty run's exit status, if not 0
    site            ends each line that allocates a large share of the fault's bytes
"""

import sys

import torch

FIXED = "--fixed" in sys.argv


def reading(value=None):
    """Prints the live bytes of the current device, or the given number."""
    sys.stdout.write(f"reading {torch.cuda.memory_allocated() if value is None else value}\n")
    sys.stdout.flush()
