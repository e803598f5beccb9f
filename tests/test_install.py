"""The installed command needs nothing from the checkout."""

import os
import re
import shutil
import zipfile

import pytest
from harness import EXAMPLES, PYTHON, ROOT, device, report_of, run, script

# Builds share no folder, as Cargo would not notice that a git checkout's files differ from the last one's.
BUILDING = {"timeout": 2400}


def succeeds(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def assert_traces_another_environment(folder, *gpuleak):
    job = script(folder, "import torch; x = torch.ones(256, device='cuda'); torch.optim.SGD([x]).step()")
    succeeds(*device(), *gpuleak, "trace", "-o", "out", "--", PYTHON, job, cwd=folder)
    marks = report_of(folder / "out")["processes"][0]["marks"]
    assert [(mark["kind"], mark["devices"][0]["live_bytes"]) for mark in marks] == [
        ("step", 1024),
        ("exit", 1024),
    ]


def environment_with(folder, requirement, python=PYTHON, **options):
    succeeds(python, "-m", "venv", folder / "venv")
    succeeds(folder / "venv/bin/pip", "install", requirement, **options)
    return folder / "venv/bin"


@pytest.fixture
def repository(tmp_path):
    """The work tree as a repository of its own, committed or not."""
    copy = tmp_path / "repository"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns("target", ".*", "gpuleak-2*", "__pycache__"))
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "Copy"],
    ):
        succeeds("git", *words, cwd=copy)
    return copy


@pytest.fixture(scope="session")
def wheel():
    """make test-full has built it."""
    return max(ROOT.glob("target/wheels/gpuleak-*-py3-none-manylinux_2_28_x86_64.whl"), key=os.path.getmtime)


@pytest.mark.full
def test_cargo_install_from_git(tmp_path, repository):
    succeeds(
        "cargo",
        "install",
        "--git",
        repository.as_uri(),
        "--root",
        tmp_path / "prefix",
        cwd=tmp_path,
        **BUILDING,
    )
    shutil.rmtree(repository)
    (binary,) = (tmp_path / "prefix/bin").iterdir()
    assert_traces_another_environment(tmp_path, binary)


@pytest.mark.full
def test_pip_install_from_git(tmp_path, repository):
    scripts = environment_with(tmp_path, f"git+{repository.as_uri()}", **BUILDING)
    shutil.rmtree(repository)
    assert_traces_another_environment(tmp_path, scripts / "gpuleak")


@pytest.mark.full
def test_the_wheel_installs_on_every_python(tmp_path, wheel, pythons):
    scripts = environment_with(tmp_path, wheel, pythons[0])
    assert_traces_another_environment(tmp_path, scripts / "python", "-m", "gpuleak")


@pytest.mark.full
def test_the_wheel_needs_only_glibc_2_28_and_brings_the_plugin(tmp_path, wheel):
    scripts = environment_with(tmp_path, wheel)
    assert "gpuleak/py.typed" in zipfile.ZipFile(wheel).namelist()
    # maturin checks the command, but not the agent inside it.
    lists = 'objdump -T "$1" "$CUDA_INJECTION64_PATH"; readelf -d "$1" "$CUDA_INJECTION64_PATH"'
    needs = succeeds(
        scripts / "gpuleak", "trace", "--", "sh", "-c", lists, "sh", scripts / "gpuleak", cwd=tmp_path
    )
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", needs))) <= 28 and not re.search(
        "libelf|PATH\\)", needs
    )

    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (site / "torch.pth").write_text(str(next(ROOT.glob(".venv/lib/*/site-packages"))))
    test = shutil.copy(EXAMPLES / "test_fabric_memory.py", tmp_path)
    assert (
        "1 failed, 1 passed"
        in run(*device(), scripts / "python", "-m", "pytest", "--strict-markers", test, cwd=tmp_path).stdout
    )


def test_the_hint_for_missing_packages_names_sudo_only_if_there_is_one(tmp_path):
    for name, real in {"dirname": "dirname", "sed": "sed", "cut": "cut", "apt-get": "false"}.items():
        (tmp_path / name).symlink_to(shutil.which(real))
    # Root would install them, and bash takes EUID from the environment.
    env = {"PATH": str(tmp_path), "EUID": str(os.geteuid() or 1)}
    command = [shutil.which("bash"), ROOT / "scripts/install-tools"]
    hint = run(*command, env=env).stderr
    assert "as root" in hint and "sudo" not in hint
    (tmp_path / "sudo").symlink_to(shutil.which("false"))
    assert "sudo sh -c" in run(*command, env=env).stderr
