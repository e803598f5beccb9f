"""gpuleak under gVisor, a container runtime with a kernel of its own and no eBPF."""

import json
import re

import pytest
from harness import GPULEAK, MIB, PYTHON, ROOT, device, line_of, run, script
from systems import run_in_gvisor

pytestmark = pytest.mark.full

LEAKS = """
    import os, sys, threading, time, torch
    def start():
        torch.zeros(1024, device="cuda")
        time.sleep(0.5)
    if "thread" in sys.argv:
        thread = threading.Thread(target=start)
        thread.start()
        thread.join()
        # gpuleak has to notice that the thread has ended.
        time.sleep(1)
    kept = []
    for _ in range(40):
        batch = torch.ones(1 << 20, device="cuda")
        kept.append(batch * 2)
    print(os.getpid(), torch.cuda.memory_allocated())
"""
HONEST_SKIPS = "shows no uprobes|is not installed|needs a GPU|needs NVIDIA's driver|even without gpuleak"


@pytest.mark.parametrize("starter", ["main", "thread"])
def test_a_leak_is_found_whichever_thread_starts_cuda(tmp_path, starter):
    """gVisor names the sender of a message by its thread's id, where Linux gives the process's."""
    job = script(tmp_path, LEAKS)
    trace_and_report = '"$@" && cat run/report.json'
    command = [*device(simulated=True), GPULEAK, "trace", "-o", "run", "--", PYTHON, job, starter]
    result = run_in_gvisor(tmp_path, "sh", "-c", trace_and_report, "sh", *command)
    assert result.returncode == 0, result.stderr
    said, report = result.stdout.split("\n", 1)
    report = json.loads(report)
    (process,) = report["processes"]
    at_exit = [mark["devices"][0]["live_bytes"] for mark in process["marks"] if mark["kind"] == "exit"]
    assert [process["pid"], *at_exit] == [int(number) for number in said.split()]
    assert report["complete"] and (process["lost_events"], process["ledger_mismatches"]) == (0, 0)
    (found,) = [finding for finding in report["findings"] if finding["severity"] != "info"]
    assert (found["kind"], found["bytes_per_iteration"]) == ("growth", 4 * MIB)
    assert found["site"]["line"] == line_of(job, "kept.append") and "kept" in found["holder"]


def test_attach_says_that_the_kernel_has_no_uprobes(tmp_path):
    attach = 'uname -r; sleep 600 & "$1" attach $!; status=$?; kill $!; exit $status'
    result = run_in_gvisor(tmp_path, "sh", "-c", attach, "sh", GPULEAK)
    (message,) = result.stderr.splitlines()
    assert result.returncode == 2
    assert f"this kernel, {result.stdout.strip()}, shows no uprobes" in message
    assert "gVisor" in message and "sudo" not in message


# gVisor counts waiting for a core as CPU time, so a busy machine uses up the time for scans.
@pytest.mark.alone
def test_gpu_check_passes_and_says_why_it_skips(tmp_path):
    run(ROOT / "scripts/pack-gpu-check", tmp_path / "check", check=True)
    command = ["env", f"PYTHON={PYTHON}", tmp_path / "check/run", "--required", "--seconds", 1500]
    result = run_in_gvisor(tmp_path, *command)
    print(result.stdout)
    assert result.returncode == 0, result.stderr
    skips = dict(re.findall(r"^skipped +[\d.]+ s  (.*?): (.*)$", result.stdout, re.MULTILINE))
    assert "shows no uprobes" in skips["test_attach.py::test_a_leak_is_found_in_mid_run_and_the_job_goes_on"]
    assert {test: reason for test, reason in skips.items() if not re.search(HONEST_SKIPS, reason)} == {}
