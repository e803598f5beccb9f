"""What the programs in faulty/, healthy/ and inconclusive/ share.

With --fixed, a faulty program applies one fix, the one that its advice names, and is its own healthy twin.
The fault's true size is the largest reading of the faulty run, less the largest reading of the twin. Twins
and healthy programs must be `clean`, and the programs in inconclusive/ `inconclusive`.

A faulty program has one finding above `info`. Comments say what it is, and how to run the program. Where
several answers are right, `kind` and `outcome` join them with " or ".

    kind            of the finding
    severity        of the finding, where only one is right
    outcome         of the run, if it is not the same word as the severity
    holder          a fragment of a reference that holds the memory; one line for each fragment
    not_holder      a fragment of a reference that must not be blamed
    advice          a regular expression that finds the twin's fix in the advice
    first_fix       after a failure, the kind of the first fix that is enough, if it is not the finding's own
    turns           of the loop in which it grows, so that bytes per iteration = size / turns; "any" where
                    more than one rate is right. Without it, the finding must have no rate
    request         for an `oom` with no readings: the size of the tensor that finds no room, by its shape
    fixed_reading   the twin's largest reading on gpusim, for test_program_variants.py, which runs no twin
    site            ends each line that allocates a large share of the fault's bytes
    site_in         the name of the file that has the site, if it is not the program
    memory          of the device, in MiB
    devices         how many it needs
    library         a file in tests/native, which is built and passed as the first argument
    example         a file in examples/, which is passed as the first argument
    status          the exit status without --fixed, if not 0
    source          the public report whose mechanism it follows
"""

import json
import os
import sys

import torch

FIXED = "--fixed" in sys.argv
# The report's first fix, for a run that follows it to the letter.
ADVICE = json.loads(os.environ.get("FIRST_FIX", "{}"))


def reading(value=None):
    """Prints the live bytes of the current device, or the given number."""
    sys.stdout.write(f"reading {torch.cuda.memory_allocated() if value is None else value}\n")
    sys.stdout.flush()


def reading_before(model, layer_type):
    """Takes a reading inside the forward, for a run that fails before it can take one afterwards."""
    for layer in model.modules():
        if isinstance(layer, layer_type):
            layer.register_forward_pre_hook(lambda *_: reading())
