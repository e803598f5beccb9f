"""The installed command needs nothing from the checkout."""

import os
import shutil

import pytest
from harness import PYTHON, ROOT, device, report_of, run, script


@pytest.mark.full
def test_cargo_install_gives_one_binary_that_traces(tmp_path):
    checkout = tmp_path / "checkout"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns("target", ".*", "gpuleak-*"))
    run(
        "cargo",
        "install",
        "--path",
        ".",
        "--root",
        tmp_path / "prefix",
        cwd=checkout,
        timeout=1200,
        check=True,
    )
    shutil.rmtree(checkout)
    (binary,) = (tmp_path / "prefix/bin").iterdir()

    job = script(tmp_path, "import torch; x = torch.ones(256, device='cuda'); torch.optim.SGD([x]).step()")
    run(*device(), binary, "trace", "-o", "out", "--", PYTHON, job, cwd=tmp_path, check=True)
    marks = report_of(tmp_path / "out")["processes"][0]["marks"]
    assert [(mark["kind"], mark["devices"][0]["live_bytes"]) for mark in marks] == [
        ("step", 1024),
        ("exit", 1024),
    ]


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
