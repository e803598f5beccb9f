"""Gathers what the agent's holder scan needs to know of this interpreter and this PyTorch."""

from __future__ import annotations

import collections
import gc
import opcode
import os
import re
import sys
import types

from . import VARIABLES_AT_START, exit_entries, identity
from .agent import Agent
from .sleeping import sleep_a_millisecond

ENABLED = "GPULEAK_NO_HOLDERS" not in VARIABLES_AT_START
# In a later one, a scan reads nothing at an offset and asks autograd's nodes nothing.
NEWEST_KNOWN_TORCH = (2, 16)
MOST_WAITS = 50
# For a scan that the user has asked for.
PATIENCE_MS = 30_000
# The packages that the user has called their own. Scans read this very list, so it is changed in place.
own = [name for name in VARIABLES_AT_START.get("GPULEAK_OWN", "").split(",") if name]
# The command's paths start here, and the job may go elsewhere before its first scan.
try:
    FOLDER = os.getcwd()
except OSError:
    FOLDER = ""


def obstacle() -> str | None:
    """Why a scan could harm this job."""
    if sys.version_info[:3] == (3, 11, 0):
        return "a bug in CPython 3.11.0 makes the scan unsafe; use 3.11.1 or later"
    if os.environ.get("TORCH_SHOW_CPP_STACKTRACES") == "1":
        return (
            "PyTorch would build a C++ stack trace for each error in a scan; unset TORCH_SHOW_CPP_STACKTRACES"
        )
    return None


def wait_for_other_threads(agent: Agent, scan_inputs: dict[str, object]) -> None:
    """Before a scan that cannot be put off, so that it need leave out nothing that they are changing."""
    for _ in range(MOST_WAITS):
        if not agent.should_scan_wait(scan_inputs):
            return
        sleep_a_millisecond()


def is_known_release(torch: types.ModuleType) -> bool:
    numbers = re.match(r"(\d+)\.(\d+)", str(torch.__version__))
    return numbers is not None and (int(numbers[1]), int(numbers[2])) <= NEWEST_KNOWN_TORCH


def module_call(torch: types.ModuleType) -> types.CodeType | None:
    """The code that every call of a module runs, if its first variable is the module itself."""
    methods = vars(torch.nn.Module)
    code = getattr(methods.get("_wrapped_call_impl") or methods.get("_call_impl"), "__code__", None)
    is_plain = isinstance(code, types.CodeType) and code.co_varnames[:1] == ("self",) and not code.co_cellvars
    return code if is_plain else None


def scan_inputs(torch: types.ModuleType) -> dict[str, object]:
    """agent/src/holders reads these by name, and does without those that this PyTorch lacks."""
    core = torch._C
    found = {
        "Parameter": torch.nn.Parameter,
        "TensorBase": getattr(core, "TensorBase", None) or core._TensorBase,
        "StorageBase": core.StorageBase,
        "FunctionBase": core._FunctionBase,
        "ModuleDict": torch.nn.ModuleDict,
        "ParameterDict": torch.nn.ParameterDict,
        "Network": torch.nn.Module,
        "Optimizer": torch.optim.Optimizer,
        "CUDAGraph": getattr(core, "_CUDAGraph", None),
        "Module": types.ModuleType,
        "Function": types.FunctionType,
        "BoundMethod": types.MethodType,
        "Traceback": types.TracebackType,
        "Frame": types.FrameType,
        "Deque": collections.deque,
        "module_call": module_call(torch),
        "no_torch_function": core.DisableTorchFunction(),
        "no_dispatch": core._disabled_torch_dispatch_impl,
        "address_of_tensor": getattr(core, "_data_address", None),
        "is_autocast_enabled": torch.is_autocast_enabled,
        "dtypes": {str(kind)[6:]: kind for kind in vars(torch).values() if type(kind) is torch.dtype},
        "own": own,
        "command": getattr(sys, "orig_argv", []),
        "folder": FOLDER,
        "packages": {package["name"]: package["folder"] for package in identity.packages()},
        "opcodes": opcode.opname,
        "relative_jumps": opcode.hasjrel,
        "absolute_jumps": opcode.hasjabs,
        "sys": vars(sys),
        "gc": vars(gc),
        "atexit": exit_entries.entries,
        "is_known_release": is_known_release(torch),
    }
    return {name: value for name, value in found.items() if value is not None}
