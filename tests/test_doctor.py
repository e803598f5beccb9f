"""gpuleak doctor, and the shells' completions."""

import re
import socket
from pathlib import Path

import pytest
from attaching import UNPRIVILEGED, has_privilege
from harness import GPULEAK, ON_GPU, PYTHON, device, gpuleak, run


def doctor(*before, python=PYTHON, **options):
    result = run(*before, GPULEAK, "doctor", "--python", python, **options)
    rows = re.findall(r"^(\S+) +(ok|MISSING|untested) +(.*(?:\n +.*)*)", result.stdout, re.MULTILINE)
    assert len(rows) == 10 and not result.stderr
    assert not re.search(rf"(?<![\w/]){Path.home()}/|\b{re.escape(socket.gethostname())}\b", result.stdout)
    return result.returncode, {name: (state, " ".join(text.split())) for name, state, text in rows}


def test_all_is_well():
    status, rows = doctor(*device())
    excused = {"NVML"} if ON_GPU else set()
    assert {name for name, row in rows.items() if row[0] != "ok"} - excused == (
        set() if has_privilege() else {"eBPF"}
    )
    assert status == 0 and ("simulated" in rows["GPU"][1]) != ON_GPU


def test_what_is_missing_has_its_fix():
    status, rows = doctor(*UNPRIVILEGED, *device(), python="/no/python", env={"GPULEAK_CUPTI": "/missing"})
    assert status == 1 and rows["hook"][0] == rows["self-test"][0] == "untested"
    for name, fix in [("CUPTI", "GPULEAK_CUPTI"), ("eBPF", "sudo"), ("Python", "--python")]:
        assert rows[name][0] == "MISSING" and fix in rows[name][1]


@pytest.mark.skipif(ON_GPU, reason="this machine has a driver")
def test_without_a_driver():
    status, rows = doctor()
    assert (
        status == 1
        and "install NVIDIA's driver" in rows["driver"][1]
        and "cannot use a GPU" in rows["PyTorch"][1]
    )


def test_bash_completes_commands_and_values():
    completes = """
        eval "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _gpuleak gpuleak "${@: -1}" "${@: -2:1}"; echo ${COMPREPLY[@]}
    """
    start = ["bash", "-c", completes, "bash", gpuleak("completions", "bash", check=True).stdout, "gpuleak"]
    assert run(*start, "co").stdout == "completions\n"
    assert run(*start, "report", "--format", "h").stdout == "html\n"
