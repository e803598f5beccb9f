"""What goes wrong around a job must not harm it, and the report says what is missing."""

import os
import re
import signal
import subprocess

import pytest
from attaching import job, needs_privilege, tell
from harness import (
    GPULEAK,
    PYTHON,
    TIMEOUT,
    WITH_JOBS,
    Traced,
    device,
    run,
    trace_probed,
    trace_source,
    wait_until,
)

CHURNS = """
import probe
probe.library.churn(500); print(flush=True); input()
probe.library.churn(400_000); print("done")
"""
OUTLIVES = """
import os, probe, time
probe.library.churn(500); print(flush=True)
while not os.path.exists("go"):
    time.sleep(0.05)
probe.library.churn(400_000); open("done", "w")
"""


def on_tmpfs(mount_point, options, then='exec "$@"'):
    return [
        "unshare",
        "--mount",
        "sh",
        "-c",
        f"mount -t tmpfs -o {options} none {mount_point} && {then}",
        "sh",
        *device(),
    ]


@pytest.mark.parametrize(
    ("death", "number"),
    [("os.kill(os.getpid(), 9)", signal.SIGKILL), ("ctypes.string_at(0)", signal.SIGSEGV)],
)
def test_every_event_of_a_killed_job_is_in_the_report(tmp_path, probe, death, number):
    source = f"import ctypes, os; probe.library.churn(50_000); probe.library.change(None, 512, 0); {death}"
    traced = trace_probed(tmp_path, probe, source, status=-number)
    traced.assert_sound()
    assert traced.process["events"] == 100_001 and f"killed by {number.name}" in traced.result.stderr


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_gpuleak_is_killed_or_told_to_end(tmp_path, probe, number):
    command = [GPULEAK, "trace", "-o", "run", "--", PYTHON, "-c", CHURNS, probe]
    with job(
        tmp_path, *command, env={**WITH_JOBS, "TMPDIR": str(tmp_path)}, stderr=subprocess.DEVNULL
    ) as process:
        wait_until(lambda: run(GPULEAK, "report", tmp_path / "run").stdout.count("1,000 events"))
        process.send_signal(number)
        assert process.wait(TIMEOUT) == -number
        traced = Traced(None, tmp_path / "run")
        if number == signal.SIGKILL:
            assert tell(process) == "done\n" and "gpuleak was killed" in traced.process["notices"][0]
        else:
            assert traced.process["ending"] == {"signal": number} and (traced.folder / "report.md").exists()
    assert traced.process["events"] == 1000 and traced.report["complete"] == (number == signal.SIGTERM)


@needs_privilege
def test_a_full_disk_stops_the_trace_and_not_the_job(tmp_path, probe):
    (tmp_path / "small").mkdir()
    source = """
        import random
        for _ in range(300_000):
            size = random.randrange(1, 999) * 512
            probe.library.change(probe.library.change(None, size, 0), -size, 0)
        print("done")
    """
    before = on_tmpfs("small", "size=512k", 'ln -s small run-0 && "$@" && cp -r small kept')
    result = trace_probed(tmp_path, probe, source, before=before).result
    assert result.stdout == "done\n" and "No space left" in result.stderr and "Verdict" in result.stderr
    kept = Traced(None, tmp_path / "kept")
    assert not kept.report["complete"] and 0 < kept.process["events"] < 600_000
    assert "cut short" in kept.process["notices"][0]


@needs_privilege
@pytest.mark.parametrize("place", ["shm", "noexec"])
def test_a_small_dev_shm_and_a_noexec_temporary_folder(tmp_path, probe, place):
    (tmp_path / "t").mkdir()
    fills = 'head -c 64M /dev/zero >/dev/shm/full; exec "$@"'
    before = on_tmpfs("/dev/shm", "size=64m", fills) if place == "shm" else on_tmpfs("t", "noexec")
    traced = trace_probed(
        tmp_path, probe, "probe.library.churn(400_000)", before=before, env={"TMPDIR": str(tmp_path / "t")}
    )
    traced.assert_sound()
    assert traced.process["events"] == 800_000


def test_spaces_and_bytes_that_are_no_utf8_in_paths(tmp_path, probe):
    folder = tmp_path / os.fsdecode(b"a b\xff\xfe")
    folder.mkdir()
    traced = trace_probed(folder, probe, "probe.library.change(None, 512, 0)", env={"TMPDIR": str(folder)})
    assert traced.stacks() == {(("<module>", "job.py", 2),): 512} and (traced.folder / "report.md").exists()


def test_a_child_that_outlives_the_job_goes_on(tmp_path, probe):
    source = f"""
        import subprocess, sys
        child = [sys.executable, "-c", {OUTLIVES!r}, sys.argv[1]]
        subprocess.Popen(child, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).stdout.readline()
    """
    traced = trace_probed(tmp_path, probe, source)
    (tmp_path / "go").touch()
    wait_until((tmp_path / "done").exists)
    assert (traced.process["events"], traced.process["ending"]) == (1000, "outlived")


def test_threads_that_allocate_while_the_job_ends(tmp_path):
    source = """
        import threading, time, torch
        def churn():
            while True:
                torch.empty(256, device="cuda")
        torch.empty(1, device="cuda")
        for _ in range(4):
            threading.Thread(target=churn, daemon=True).start()
        while torch.cuda.memory_stats()["allocation.all.allocated"] < 20_000:
            time.sleep(0.01)
    """
    # PyTorch itself may abort when CPython ends such a thread. If two do so at once, the message is
    # "terminate called recursively".
    traced = trace_source(tmp_path, source, status=None)
    status, stderr = traced.result.returncode, traced.result.stderr
    assert status == 0 or re.search("terminate called (without an active|recursively)", stderr), stderr
    assert (
        traced.process["events"] > 1000 and traced.marks("exit") and traced.process["ledger_mismatches"] == 0
    )


def test_forks_while_other_threads_are_in_the_hook(tmp_path, probe):
    source = """
        import os, threading
        probe.library.churn(1)
        forks, rounds = 0, []
        def churn():
            while forks < 20 or len(rounds) < 40:
                rounds.append(probe.library.churn(10_000))
        threads = [threading.Thread(target=churn) for _ in range(2)]
        [thread.start() for thread in threads]
        while any(thread.is_alive() for thread in threads):
            if (child := os.fork()) == 0:
                probe.library.report_unlocked(512)
                os._exit(7)
            assert os.waitpid(child, 0)[1] == 7 << 8
            forks += 1
        print(len(rounds))
    """
    traced = trace_probed(tmp_path, probe, source)
    traced.assert_sound()
    assert traced.process["events"] == 2 + 20_000 * int(traced.result.stdout) > 800_000
