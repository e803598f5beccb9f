"""Refuses a build of PyTorch that gpusim cannot serve, and says what to install."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import NoReturn

SERVED_CUDA = ("11", "12", "13")
FIX = "install a CUDA build, which needs no GPU or driver: pip install --force-reinstall torch"
# gpuleak prints what it finds there, once for all processes.
REFUSAL = os.path.join(os.path.dirname(os.environ["GPULEAK_BOOTSTRAP"]), "refusal")


def refuse(reason: str) -> NoReturn:
    try:
        with open(REFUSAL, "w", encoding="utf-8") as file:
            file.write(reason)
    except OSError:
        print("gpuleak:", reason, file=sys.stderr, flush=True)
    os._exit(2)


def check_kind(spec: ModuleSpec) -> None:
    """Before the import, as a build for other GPUs would use a real one."""
    import runpy

    path = os.path.join(os.path.dirname(spec.origin or ""), "version.py")
    if not os.path.isfile(path):
        return
    version = runpy.run_path(path)
    name = version.get("__version__")
    cuda = version.get("cuda")
    if not cuda:
        kind = "a build for ROCm" if version.get("hip") else "a CPU-only build"
        refuse(f"PyTorch {name} in {sys.prefix} is {kind}; {FIX}")
    if cuda.split(".")[0] not in SERVED_CUDA:
        refuse(f"PyTorch {name} is built for CUDA {cuda}; install a build for CUDA 11, 12 or 13")


def explain_failed_import(error: BaseException) -> None:
    _, found, symbol = str(error).partition("undefined symbol: ")
    if found and symbol.lstrip("_").startswith(("cu", "nccl", "nv")):
        function = symbol.split(",")[0]
        refuse(
            f"this PyTorch needs {function}, which gpuleak cannot simulate; "
            "update gpuleak, or use an earlier PyTorch"
        )


def check_card(torch: ModuleType, gpu: str) -> None:
    """Machine code serves later cards of its own generation, and PTX serves all later ones."""
    card = int(os.environ["GPUSIM_CAPABILITY"])
    flags = (torch._C._cuda_getArchFlags() or "").split()
    for flag in flags:
        kind, _, number = flag.partition("_")
        built = int(number.rstrip("af"))
        if built <= card and (kind == "compute" or built // 10 == card // 10):
            return
    if flags:
        refuse(
            f"PyTorch {torch.__version__} has no kernels for a {gpu}; choose another --gpu, or another build"
        )


def give_cudnn_its_version(torch: ModuleType) -> None:
    """A wheel brings the cuDNN that it was built with, and PyTorch chooses kernels by its version."""
    if cudnn := getattr(torch._C, "_cudnn", None):
        major, minor, patch = cudnn.getCompileVersion()
        os.environ["GPUSIM_CUDNN_VERSION"] = str(
            major * (1000 if major < 9 else 10_000) + minor * 100 + patch
        )
