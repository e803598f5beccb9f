"""Lets a job wait for the `gpuleak trace -o FOLDER` that is its parent."""

import json
import os
import subprocess
import time
from pathlib import Path


def wait_until(condition, patience_s=60):
    """Until `condition` holds for this process's report. If it never does, the test's assertions say why."""
    parent = Path(f"/proc/{os.getppid()}")
    words = (parent / "cmdline").read_bytes().split(b"\0")
    command = [parent / "exe", "report", words[words.index(b"-o") + 1], "--format", "json"]
    deadline = time.monotonic() + patience_s
    while time.monotonic() < deadline:
        result = subprocess.run(command, capture_output=True, env={})
        if result.returncode == 0 and condition(json.loads(result.stdout)["processes"][0]):
            return
        time.sleep(0.1)


def wait_for_nvml(condition, patience_s=60):
    """Until the first device's sum has a reading of NVML's, and `condition` holds for that sum."""

    def is_measured(process):
        sums = [device["memory"] for device in process["devices"]]
        return sums and sums[0]["used_bytes"] is not None and condition(sums[0])

    wait_until(is_measured, patience_s)
