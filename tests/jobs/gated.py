"""Loads what its first argument says, waits for a line, and then runs the script that follows."""

import runpy
import sys

sys.argv.pop(0)
exec(sys.argv.pop(0))
print(flush=True)
input()
runpy.run_path(sys.argv[0], run_name="__main__")
