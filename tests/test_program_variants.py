"""A verdict does not depend on a program's layout, its place, its pauses or the load on the machine."""

import os
import re
import shutil
import subprocess

import pytest
from harness import PYTHON, run
from test_programs import (
    PROGRAM_ENVIRONMENT,
    PROGRAMS,
    assert_clean,
    assert_inconclusive,
    assert_rate,
    assert_verdict,
    exit_status,
    programs,
    trace_program,
    true_size,
)

pytestmark = pytest.mark.full
every_program = programs("faulty", "healthy", "inconclusive")


def assert_same_verdict(folder, program, **options):
    traced = trace_program(folder, program, status=exit_status(program), **options)
    if program.parent.name == "healthy":
        assert_clean(traced)
    elif program.parent.name == "inconclusive":
        assert_inconclusive(traced)
    else:
        size = true_size(traced, program)
        assert_rate(assert_verdict(traced, program, size), program, size)


@every_program
def test_reformatted_and_without_sleeps(tmp_path, program):
    source = re.sub(r"^( *)time\.sleep\(.*$", r"\1pass", program.read_text(), flags=re.MULTILINE)
    assert "time.sleep" not in source
    formatted = run(PYTHON, "-m", "ruff", "format", "--isolated", "--line-length", 40, "-", input=source)
    assert formatted.returncode == 0, formatted.stderr
    assert formatted.stdout != source
    variant = tmp_path / program.name
    variant.write_text(formatted.stdout)
    assert_same_verdict(tmp_path, program, start=[variant])


@every_program
def test_installed_in_site_packages(tmp_path, program):
    packages = tmp_path / "site-packages"
    packages.mkdir()
    shutil.copy(program, packages)
    shutil.copy(PROGRAMS / "twin.py", packages)
    env = {**PROGRAM_ENVIRONMENT, "PYTHONPATH": str(packages)}
    assert_same_verdict(tmp_path, program, start=["-m", program.stem], env=env)


@pytest.fixture
def two_busy_processes():
    """Each also ends by itself if pytest is killed."""
    spin = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): pass"
    busy = [subprocess.Popen([PYTHON, "-c", spin, str(os.getpid())]) for _ in range(2)]
    yield
    statuses = [process.poll() for process in busy]
    for process in busy:
        process.kill()
        process.wait()
    assert statuses == [None, None], "a busy process ended before the test did"


@pytest.mark.alone
@pytest.mark.usefixtures("two_busy_processes")
@every_program
def test_beside_two_busy_processes(tmp_path, program):
    assert_same_verdict(tmp_path, program)
