"""Finds out what the machine has, and sets the tests' environment to suit it."""

import importlib.metadata
import importlib.util
import json
import os
import platform
import sys
import time
from pathlib import Path
from typing import Any

from processes import ROOT, CannotCheck, Runner

Facts = dict[str, Any]

PACKAGES = ("torch", "lightning", "pytest", "triton", "cupy", "jax", "nvidia-cuda", "nvidia-cudnn")
# They would change the allocator or the tracer under every test.
FOREIGN_SETTINGS = (
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "CUDA_INJECTION64_PATH",
    "GPULEAK_BINARY",
    "PYTEST_ADDOPTS",
)


def prepare(runner: Runner, facts: Facts) -> None:
    facts.update(describe_host())
    facts["settings_removed"] = [name for name in FOREIGN_SETTINGS if runner.environment.pop(name, None)]
    facts["gpuleak"] = runner.ask(str(ROOT / "target/release/gpuleak"), "--version")
    facts["gcc"] = runner.ask_if_possible("gcc", "-dumpfullversion")
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    nvcc = runner.ask_if_possible("nvcc", "-V") or runner.ask_if_possible(f"{toolkit}/bin/nvcc", "-V")
    facts["nvcc"] = nvcc and nvcc.splitlines()[-1]

    # The same question as tests/harness.py asks.
    on_gpu = runner.ask_if_possible("nvidia-smi") is not None
    if on_gpu:
        fields = "name,driver_version,memory.total,memory.used,compute_mode,mig.mode.current"
        facts["nvidia_smi"] = runner.ask_if_possible("nvidia-smi", f"--query-gpu={fields}", "--format=csv")
        runner.environment["GPULEAK_TEST_NO_GPUSIM"] = "1"
    cache_bytecode(runner)
    before = [] if on_gpu else [str(ROOT / "gpusim/run")]
    answer = runner.scratch / "device.json"
    runner.ask(*before, sys.executable, str(Path(__file__).with_name("ask_torch.py")), str(answer))
    facts["device"] = json.loads(answer.read_text())
    facts["simulated"] = facts["device"]["name"].startswith("gpusim")
    if facts["simulated"] == on_gpu:
        raise CannotCheck("nvidia-smi and PyTorch disagree on whether there is a GPU")
    if on_gpu:
        offer_cupti(runner, facts)


def describe_host() -> Facts:
    installed = {(found.name or "").lower(): found.version for found in importlib.metadata.distributions()}
    return {
        "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "commit": (ROOT / "COMMIT").read_text().strip(),
        "system": platform.platform(),
        "cores": len(os.sched_getaffinity(0)),
        "is_root": os.geteuid() == 0,
        "python": platform.python_version(),
        "packages": {name: installed[name] for name in sorted(installed) if name.startswith(PACKAGES)},
    }


def cache_bytecode(runner: Runner) -> None:
    """Where PyTorch was installed without bytecode, every job would compile it again."""
    runner.environment.pop("PYTHONDONTWRITEBYTECODE", None)
    torch = importlib.util.find_spec("torch")
    if torch and torch.cached and not Path(torch.cached).exists():
        runner.environment["PYTHONPYCACHEPREFIX"] = str(runner.scratch / "bytecode")


def offer_cupti(runner: Runner, facts: Facts) -> None:
    """A program without PyTorch has no CUPTI loaded, and the toolkit's may not be on the loader's path."""
    cupti = facts["device"]["cupti"]
    load = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"
    found = bool(cupti) and runner.ask_if_possible(sys.executable, "-c", load, Path(cupti).name) is not None
    facts["cupti_is_on_the_loaders_path"] = found
    if cupti and not found:
        runner.environment.setdefault("GPULEAK_CUPTI", cupti)
    facts["GPULEAK_CUPTI"] = runner.environment.get("GPULEAK_CUPTI")
