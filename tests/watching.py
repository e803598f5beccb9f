"""Starts gpuleak beside a job that goes on, and reads its metrics."""

import re
import subprocess
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from attaching import started
from harness import GPULEAK, TIMEOUT, device, wait_until
from prometheus_client.parser import text_string_to_metric_families

# The tests' own servers are on loopback.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url):
    with OPENER.open(url, timeout=TIMEOUT) as response:
        return response.read().decode()


def samples(text, name, **labels):
    """As Prometheus's own Python client reads them."""
    found = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return [one for one in found if one.name == f"gpuleak_{name}" and labels.items() <= one.labels.items()]


def total(text, name, **labels):
    """None if there is no such series."""
    values = [sample.value for sample in samples(text, name, **labels)]
    return sum(values) if values else None


@dataclass
class Running:
    process: subprocess.Popen
    folder: Path
    log: Path

    def said(self):
        return self.log.read_text()

    def wait_to_say(self, pattern):
        return wait_until(lambda: re.search(pattern, self.said()), self.said)

    def metrics_url(self):
        return self.wait_to_say(r"metrics are at (\S+)")[1]

    def end(self):
        """For a job that ends with its input."""
        self.process.communicate(timeout=TIMEOUT)
        assert self.process.returncode == 0, self.said()


@contextmanager
def tracing(folder, *command, flags=(), before=None, **options):
    output, log = folder / "run", folder / "gpuleak.log"
    words = [*(device() if before is None else before), GPULEAK, "trace", "-o", output, *flags, "--"]
    with log.open("w") as stderr, started(*words, *command, cwd=folder, stderr=stderr, **options) as process:
        try:
            yield Running(process, output, log)
        finally:
            # gpuleak passes it on to the job.
            process.terminate()
            process.wait(TIMEOUT)
