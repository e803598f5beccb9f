"""Starts gpuleak's bootstrap, then steps aside for the `sitecustomize` that this one hides.

Every Python that the job starts imports this file, so it keeps to syntax that all of them parse.
"""

import os
import sys

folder = os.path.dirname(__file__)
try:
    if sys.hexversion >= 0x03080000:
        import _gpuleak

        _gpuleak.install()
finally:
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    # The name keeps this module alive until it ends.
    this_module = sys.modules.pop("sitecustomize")

# Where there is no other, `site` takes the ImportError for what it is.
import sitecustomize  # noqa: E402, F401
