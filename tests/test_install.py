"""The installed command needs nothing from the checkout."""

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
