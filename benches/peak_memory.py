"""Usage: peak_memory.py COMMAND... Prints the most bytes that the command had resident.

Linux starts a child's figure at its parent's, so the parent has to be as small as this one.
"""

import resource
import subprocess
import sys

subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss << 10)
