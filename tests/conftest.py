import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from harness import GPULEAK, ROOT, require_installed, run

VERSIONS = ["3.10", "3.11", "3.12", "3.13", "3.14", "3.15"]


def pytest_configure():
    # A shell's background job ignores SIGINT, and every traced job would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def answer(record_property):
    """Records what a test has measured, for gpu-check's summary."""

    def record(**figures):
        for name, value in figures.items():
            record_property(name, json.dumps(value))

    return record


def build_probe(folder, *flags):
    native, compiler = ROOT / "tests/native", ["gcc", "-O2", "-shared", "-fPIC", *flags]
    run(*compiler, native / "c10.c", "-o", folder / "libc10.so", check=True)
    link = [f"-L{folder}", "-lc10", f"-Wl,-rpath,{folder}"]
    run(*compiler, native / "c10_cuda.c", "-o", folder / "libc10_cuda.so", *link, check=True)
    return folder


@pytest.fixture(scope="session")
def probe(tmp_path_factory):
    """The folder of the libraries that tests/jobs/probe.py loads."""
    return build_probe(tmp_path_factory.mktemp("probe"))


@pytest.fixture
def hardened_probe(tmp_path):
    return build_probe(tmp_path, "-fno-plt", "-Wl,-z,relro,-z,now")


@pytest.fixture
def with_package(tmp_path):
    """Outside a site-packages folder, the package would count as the user's own code."""
    site = tmp_path / "site-packages"
    shutil.copytree(ROOT / "python/gpuleak", site / "gpuleak")
    return {"PYTHONPATH": str(site), "GPULEAK_BINARY": GPULEAK}


def find_pythons(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = [
        *ROOT.glob(f"target/pythons/{version}/bin/python"),
        *pyenv.glob(f"versions/{version}.*[0-9]/bin/python"),
    ]
    on_path = shutil.which(f"python{version}")
    return found or ([on_path] if on_path and run(on_path, "-V").returncode == 0 else [])


@pytest.fixture(params=VERSIONS)
def pythons(request):
    """Every build of one CPython version that is installed."""
    found = find_pythons(request.param)
    require_installed(found, f"CPython {request.param}")
    return found
