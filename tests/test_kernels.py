"""The uprobes on Debian's kernels, whose verifiers refuse much that newer ones take."""

import sys

import pytest
from systems import passed_in, pytest_command, run_on_kernel

THIS_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
IN_THE_GUEST = {
    "tests/test_attach.py::test_a_leak_is_found_in_mid_run_and_the_job_goes_on",
    "tests/test_attach.py::test_a_rust_program_that_has_been_deleted_since[False-newest]",
    f"tests/test_attach.py::test_stacks_agree_with_extract_stack[{THIS_PYTHON}]",
    "tests/test_backends.py::test_a_rust_program_is_seen_from_its_first_call[ebpf]",
}


@pytest.mark.full
@pytest.mark.parametrize("series", ["6.1", "6.12"])
def test_attach_and_the_ebpf_backend_find_leaks(tmp_path, series):
    command = ["sh", "-c", 'uname -sr && exec "$@"', "sh", *pytest_command(*sorted(IN_THE_GUEST))]
    output = run_on_kernel(tmp_path, series, *command)
    print(output)
    assert f"Linux {series}." in output
    assert passed_in(output) == IN_THE_GUEST
