"""`python -m gpuleak`, for an environment whose scripts are not in PATH."""

import os
import signal
import sys

from ._command import executable

# Python ignores these, and the job would inherit that.
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
os.execv(executable(), ["gpuleak", *sys.argv[1:]])
