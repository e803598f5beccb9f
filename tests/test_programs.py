"""Verdicts on short programs. programs/twin.py says how each states what should be found."""

import re
from pathlib import Path

import pytest
from harness import ON_GPU, PYTHON, ROOT, device, trace, trace_capped

PROGRAMS = ROOT / "tests/programs"


def programs(folder):
    """make test runs every third, and make test-full the others."""
    paths = enumerate(sorted((PROGRAMS / folder).glob("*.py")))
    cases = [
        pytest.param(path, id=path.stem, marks=[pytest.mark.full] if index % 3 else [])
        for index, path in paths
    ]
    return pytest.mark.parametrize("program", cases)


def headers(program):
    return dict(re.findall(r"^# (\w+): (.*)$", program.read_text(), re.MULTILINE))


def trace_program(folder, program, *arguments, status=0, **options):
    wanted, options = headers(program), {"env": {"PYTHONPATH": str(PROGRAMS)}, "status": status, **options}
    if "memory" in wanted:
        return trace_capped(folder, wanted["memory"], program, *arguments, **options)
    devices = int(wanted.get("devices", 1))
    before = device(devices, simulated=not ON_GPU or devices > 1)
    return trace(folder, PYTHON, program, *arguments, before=before, **options)


def largest_reading(traced):
    return max(map(int, re.findall(r"reading (\d+)", traced.result.stdout)))


@programs("faulty")
def test_a_fault_is_found_and_its_twin_is_clean(tmp_path, program):
    wanted = headers(program)
    faulty = trace_program(tmp_path, program, status=int(wanted.get("status", 0)))
    twin = trace_program(tmp_path, program, "--fixed")
    faulty.assert_sound()
    assert twin.faults == []

    size = largest_reading(faulty) - largest_reading(twin)
    if "without_holder" in wanted and not any(found["holder"] for found in faulty.faults):
        assert {found["kind"] for found in faulty.faults} == {wanted["without_holder"]}
        assert sum(found["bytes"] for found in faulty.faults) == pytest.approx(size, rel=0.1)
        pytest.skip("the leak was found, but no routine scan had time to see that no Python object holds it")

    (found,) = faulty.faults
    assert (found["kind"], found["severity"]) == (wanted["kind"], wanted["severity"])
    sites = [
        number for number, line in enumerate(program.read_text().splitlines(), 1) if line.endswith("# site")
    ]
    assert Path(found["site"]["file"]).name == program.name and found["site"]["line"] in sites
    assert wanted.get("holder", "") in (found["holder"] or "")
    assert wanted.get("advice", "") in found["advice"]
    assert found["bytes"] == pytest.approx(size, rel=0.1)
    per_turn = pytest.approx(size / int(wanted["turns"]), rel=0.1) if "turns" in wanted else None
    assert found["bytes_per_iteration"] == per_turn


@programs("healthy")
def test_a_healthy_program_gets_no_leak_and_no_waste(tmp_path, program):
    traced = trace_program(tmp_path, program)
    traced.assert_sound()
    assert traced.faults == []
    assert traced.report["verdict"] == "no leak, no waste"
