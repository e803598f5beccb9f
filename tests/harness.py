"""Runs jobs under gpuleak: on the GPU if there is one, else on gpusim."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import time
import xml.etree.ElementTree as ElementTree
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
JOBS = ROOT / "tests/jobs"
EXAMPLES = ROOT / "examples"
SAMPLES = ROOT / "sample-traces"
GPULEAK = os.environ.get("GPULEAK_BINARY", str(ROOT / "target/release/gpuleak"))
BUILT = ROOT / "target/release"
GPUSIM = str(ROOT / "gpusim/run")
PYTHON = sys.executable
MIB = 1 << 20
TIMEOUT = 120
LOGGED = 20_000

ON_GPU = (
    bool(shutil.which("nvidia-smi")) and not subprocess.run(["nvidia-smi"], capture_output=True).returncode
)
# gpu-check turns gpusim off on a GPU, so that none of its results there is a simulated one.
HAS_GPUSIM = not ON_GPU or ((ROOT / "target/gpusim").exists() and "GPULEAK_TEST_NO_GPUSIM" not in os.environ)
needs_gpusim = pytest.mark.skipif(not HAS_GPUSIM, reason="it needs gpusim")
# cuBLAS's workspace differs between cards unless it is pinned.
ENVIRONMENT = {**os.environ, "CUBLAS_WORKSPACE_CONFIG": ":4096:2:16:8", "PYTHONDONTWRITEBYTECODE": "1"}
# bitsandbytes stays out of .venv, where Transformers and PEFT would import it.
BITSANDBYTES = ROOT / "target/bitsandbytes"
# Before a command: it runs with no privilege. Empty if the tests do so themselves.
ORDINARY_USER = ["setpriv", "--reuid=4321", "--regid=4321", "--clear-groups"] if os.geteuid() == 0 else []
# For a job that imports one of the modules in jobs/.
WITH_JOBS = {"PYTHONPATH": str(JOBS)}


def run(*command, env=None, **options):
    options = {"capture_output": True, "text": True, "timeout": TIMEOUT, **options}
    return subprocess.run(list(map(str, command)), env={**ENVIRONMENT, **(env or {})}, **options)


def gpuleak(*arguments, **options):
    return run(GPULEAK, *arguments, **options)


def wait_until(condition, describe=lambda: ""):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, describe()
        time.sleep(0.05)
    return result


def device(devices=1, memory_mib=None, simulated=not ON_GPU):
    """The words to put before a command, to give it a device."""
    if simulated and not HAS_GPUSIM:
        pytest.skip("it needs gpusim")
    memory = ["--memory", f"{memory_mib}MiB"] if memory_mib else []
    return [GPUSIM, "--devices", devices, *memory] if simulated else []


def require_installed(is_installed, name):
    """For what only make test-full installs. There, its absence is a failure."""
    if not is_installed:
        outcome = pytest.fail if "GPULEAK_TEST_FULL" in os.environ else pytest.skip
        outcome(f"{name} is not installed; make test-full installs it")


def release_device(name, memory_mib=None):
    """Like `device`, and `python` is then that of another release of PyTorch."""
    require_installed((ROOT / "target/versions" / name / "installed").exists(), f"PyTorch {name}")
    return [*device(memory_mib=memory_mib, simulated=True), "--torch", name]


def printed(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def untraced(folder, *command):
    return printed(run(*device(), *command, cwd=folder))


def leaks_of(traced):
    return [
        (found["kind"], Path(found["site"]["file"]).name, found["site"]["line"], found["bytes_per_iteration"])
        for found in traced.faults
    ]


def report_of(*traces):
    result = gpuleak("report", *traces, "--format", "json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def what_if(trace, *flags):
    result = gpuleak("what-if", trace, *flags, "--format", "json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def svg_texts(path):
    """The title, the subtitle, and the bytes of each labelled frame."""
    root = ElementTree.parse(path).getroot()
    by_id = {element.get("id"): element.text for element in root.iter()}
    tips = (re.fullmatch(r"(.*) \(([\d,]+) bytes, .*%\)", tip.text) for tip in root.iterfind(".//{*}title"))
    frames = [(re.sub(r"^[\d.]+ \w*B ", "", tip[1]), int(tip[2].replace(",", ""))) for tip in tips]
    return by_id["title"], by_id["subtitle"], frames


@dataclass
class Traced:
    result: subprocess.CompletedProcess
    folder: Path

    @cached_property
    def report(self):
        return report_of(self.folder)

    @property
    def process(self):
        (only,) = self.report["processes"]
        return only

    @property
    def dry_run(self):
        return self.report["dry_run"]

    @property
    def faults(self):
        return [finding for finding in self.report["findings"] if finding["severity"] != "info"]

    @property
    def sufficient_fixes(self):
        """Those for its fatal failure."""
        (found,) = filter(None, (finding["sufficient_fixes"] for finding in self.report["findings"]))
        return found

    def marks(self, kind, device=0):
        """One device's figures at each mark of a kind."""
        marks = (mark for mark in self.process["marks"] if mark["kind"] == kind)
        return [figures for mark in marks for figures in mark["devices"] if figures["device"] == device]

    def stacks(self, *options):
        """Live bytes by stack; a frame is (function, file name, line)."""
        output = self.folder / "stacks.folded"
        result = gpuleak("export", self.folder, "--format", "folded", "-o", output, *options)
        assert result.returncode == 0, result.stderr
        lines = (line.rsplit(" ", 1) for line in output.read_text().splitlines()[1:])
        return {tuple(map(parse_frame, stack.split(";"))): int(size) for stack, size in lines}

    def assert_sound(self):
        assert self.report["complete"]
        for process in self.report["processes"]:
            assert (process["lost_events"], process["ledger_mismatches"]) == (0, 0)
            assert not [notice for notice in process["notices"] if "failed" in notice]


def parse_frame(label):
    parts = re.fullmatch(r"(.*) \((.*):(\d+)\)", label)
    return (parts[1], os.path.basename(parts[2]), int(parts[3])) if parts else (label, None, None)


def trace(folder, *command, status=0, before=None, flags=(), verb="trace", **options):
    """Traces `command` from `folder` into a new folder in it. A `status` of None accepts any."""
    output = folder / f"run-{len(list(folder.glob('run-*')))}"
    before = device() if before is None else before
    result = run(*before, GPULEAK, verb, "-o", output, *flags, "--", *command, cwd=folder, **options)
    # pytest shows this beside a failure, and gpu-check keeps it.
    print(
        f"--- {output.name}", *(text[-LOGGED:] for text in (result.stdout, result.stderr) if text), sep="\n"
    )
    assert status in (None, result.returncode), f"status {result.returncode}\n{result.stderr}"
    return Traced(result, output)


def dry_run(folder, *command, flags=(), status=0, before=(), **options):
    """Like `trace`. It brings its own gpusim, on a machine with a GPU too."""
    return trace(folder, *command, verb="dry-run", flags=flags, status=status, before=before, **options)


def dry_run_source(folder, source, *arguments, **options):
    return dry_run(folder, PYTHON, script(folder, source), *arguments, **options)


def script(folder, source, name="job.py"):
    (folder / name).write_text(textwrap.dedent(source).lstrip("\n"))
    return folder / name


def trace_source(folder, source, *arguments, **options):
    return trace(folder, PYTHON, script(folder, source), *arguments, **options)


def trace_capped(folder, memory_mib, *arguments, **options):
    """Traces a Python script on a device of this size."""
    cap = [JOBS / "capped.py", memory_mib] if ON_GPU else []
    return trace(folder, PYTHON, *cap, *arguments, before=device(memory_mib=memory_mib), **options)


def generated(folder, ranks=1, steps=50, kept_per_step=1):
    """A made-up run: see analysis/examples/generate_run.rs."""
    run(BUILT / "examples/generate_run", folder, ranks, steps, kept_per_step, check=True)
    return folder


def trace_probed(folder, probe, source, **options):
    """For a job that drives the hook without PyTorch, and so starts at once."""
    job = script(folder, "import probe\n" + textwrap.dedent(source))
    return trace(folder, PYTHON, job, probe, **{**options, "env": {**WITH_JOBS, **options.get("env", {})}})


def line_of(path, text):
    (number,) = [number for number, line in enumerate(path.read_text().splitlines(), 1) if text in line]
    return number
