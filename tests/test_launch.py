"""A job's input, output, signals, environment and ending are as without gpuleak."""

import os
import pty
import signal
import subprocess
import time

import pytest
from harness import (
    ENVIRONMENT,
    GPULEAK,
    JOBS,
    PYTHON,
    TIMEOUT,
    WITH_JOBS,
    gpuleak,
    run,
    script,
    trace,
    trace_source,
)

COUNT_SIGNALS = """
    import signal, sys
    wanted = {int(sys.argv[1])}
    signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    print("ready", flush=True)
    count = int(bool(signal.sigtimedwait(wanted, 60)))
    while signal.sigtimedwait(wanted, 0.5):
        count += 1
    sys.exit(40 + count)
"""


def test_input_output_and_status_pass_through(tmp_path):
    data = bytes(range(256)) * 1000
    traced = trace(tmp_path, "sh", "-c", "cat; echo problem >&2; exit 7", status=7, input=data, text=False)
    assert traced.result.stdout == data
    verdict = b"gpuleak: as far as gpuleak saw, the job never used the GPU, so there is no trace\n"
    assert traced.result.stderr == b"problem\n" + verdict
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGKILL, signal.SIGSEGV, signal.SIGPIPE, signal.SIGRTMIN]
)
def test_gpuleak_dies_by_the_signal_that_killed_the_job(tmp_path, number):
    trace(tmp_path, "sh", "-c", f"ulimit -c 0; kill -{int(number)} $$", status=-number)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_job_once(tmp_path, number, send):
    command = [GPULEAK, "trace", "--", PYTHON, script(tmp_path, COUNT_SIGNALS), str(int(number))]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdout.readline() == b"ready\n"
        send(process.pid, number)
        assert process.wait(TIMEOUT) == 41


def test_ctrl_c_at_a_terminal_reaches_the_job_once(tmp_path):
    job = script(tmp_path, COUNT_SIGNALS + "\n")
    job.write_text("import os; assert os.tcgetpgrp(0) == os.getpgrp(); input()\n" + job.read_text())
    terminal, seat = pty.openpty()
    command = ["setsid", "--ctty", GPULEAK, "trace", "--", PYTHON, job, "2"]
    with subprocess.Popen(command, cwd=tmp_path, stdin=seat, stdout=subprocess.PIPE) as process:
        os.write(terminal, b"typed\n")
        assert process.stdout.readline() == b"ready\n"
        os.write(terminal, b"\x03")
        assert process.wait(TIMEOUT) == 41


@pytest.mark.parametrize("state", [[], ["--ignore-signal=HUP,PIPE,CHLD", "--block-signal=USR2"]])
def test_the_job_inherits_signal_state_and_files_unchanged(tmp_path, state):
    for look in (["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]):
        assert (
            trace(tmp_path, *look, before=["env", *state]).result.stdout == run("env", *state, *look).stdout
        )


@pytest.mark.every_python
@pytest.mark.parametrize("own", ["print('mine')", "raise RuntimeError('broken')", None])
def test_the_users_sitecustomize_and_python_path_hold(tmp_path, pythons, own):
    (tmp_path / "extra").mkdir()
    if own:
        script(tmp_path / "extra", own, "sitecustomize.py")
    look = ["-c", "import sys; print(sys.path, sys.modules.get('sitecustomize'))"]
    env = {"PYTHONPATH": f"{tmp_path}/extra:/nowhere"}
    plain = run(pythons[0], *look, env=env, cwd=tmp_path)
    traced = trace(tmp_path, pythons[0], *look, env=env).result
    assert traced.stdout == plain.stdout
    assert traced.stderr.splitlines()[:-1] == plain.stderr.splitlines()


def test_a_preloaded_hook_on_the_same_function_still_runs(tmp_path, probe):
    source = '#include <unistd.h>\n#include "c10.h"\n'
    source += 'void report(void *a, int64_t s, size_t l, size_t r, uint16_t d) { write(1, "theirs ", 7); }'
    theirs = tmp_path / "theirs.so"
    run(
        "gcc",
        "-shared",
        "-fPIC",
        f"-I{JOBS.parent}/native",
        script(tmp_path, source, "x.c"),
        "-o",
        theirs,
        check=True,
    )
    job = "import os, probe; probe.library.change(None, 512, 0); print(os.environ['LD_PRELOAD'])"
    traced = trace_source(tmp_path, job, probe, env={"LD_PRELOAD": str(theirs), **WITH_JOBS})
    assert traced.result.stdout.startswith("theirs ") and str(theirs) in traced.result.stdout
    assert "libgpuleak" not in traced.result.stdout
    assert traced.process["events"] == 1


def assert_one_line(result, status, *words):
    (line,) = result.stderr.splitlines()
    assert result.returncode == status and result.stdout == ""
    assert all(word in line for word in words), line


def test_a_command_that_cannot_run_gets_one_line(tmp_path):
    assert_one_line(gpuleak("trace", cwd=tmp_path), 2, "no command")
    assert_one_line(gpuleak("trace", "--", "pythn", cwd=tmp_path), 127, "pythn", "not found")
    assert_one_line(gpuleak("trace", "--", JOBS / "probe.py", cwd=tmp_path), 126, "probe.py", "denied")
    assert not list(tmp_path.iterdir())


def test_an_unusable_folder_gets_one_line_and_no_job(tmp_path):
    (tmp_path / "file").write_text("mine")
    for folder in ("/proc/x", "/proc", tmp_path / "file", tmp_path / "file/x"):
        assert_one_line(gpuleak("trace", "-o", folder, "--", "echo", "ran"), 2, f"cannot write to {folder}")
    assert (tmp_path / "file").read_text() == "mine"


def test_nothing_in_the_folder_is_overwritten(tmp_path, probe):
    folder = tmp_path / "shared"
    folder.mkdir()
    (folder / "report.txt").write_text("mine")
    job = ["--", PYTHON, "-c", "import probe; probe.library.change(None, 512, 0)", probe]
    trace(tmp_path, GPULEAK, "trace", "-o", folder, *job, env=WITH_JOBS)
    contents = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert contents["report.txt"] == b"mine" and b"512 B" in contents["report.2.txt"]

    assert_one_line(gpuleak("trace", "-o", folder, "--", "echo", "ran"), 2, "earlier run")
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == contents


def test_a_job_that_only_looks_for_a_gpu_is_told_so(tmp_path):
    traced = trace_source(tmp_path, "import torch; assert torch.cuda.is_available(); torch.ones(9).sum()")
    assert "never used the GPU" in traced.result.stderr and not traced.folder.exists()


def test_the_job_goes_on_while_gpuleak_is_stopped(tmp_path):
    source = """
        import collected, os, signal, torch
        kept = [torch.empty(128, device="cuda") for _ in range(10)]
        os.kill(os.getppid(), signal.SIGSTOP)
        for _ in range(200_000):
            torch.empty(1, device="cuda")
        kept = [torch.empty(256, device="cuda") for _ in range(3)]
        os.kill(os.getppid(), signal.SIGCONT)
        torch.empty(1, device="cuda")
        # The snapshot at the exit needs room in the ring.
        collected.wait_until(lambda process: process["events"] + process["lost_events"] > 400_000)
    """
    traced = trace_source(tmp_path, source, env=WITH_JOBS)
    assert not traced.report["complete"] and traced.process["lost_events"] > 100_000
    assert traced.stacks() == {(("(no Python stack)", None, None),): 3 * 1024}


def test_no_temporary_files_or_processes_are_left(tmp_path, tmp_path_factory):
    temporary = tmp_path_factory.mktemp("t")
    command = [GPULEAK, "trace", "--", "sh", "-c", "echo $GPULEAK_SOCKET"]
    options = {"cwd": tmp_path, "env": {**ENVIRONMENT, "TMPDIR": str(temporary)}, "start_new_session": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as process:
        assert process.communicate(timeout=TIMEOUT)[0].startswith(bytes(temporary))
    assert not list(temporary.iterdir())
    deadline = time.monotonic() + 20
    with pytest.raises(ProcessLookupError):
        while time.monotonic() < deadline:
            os.killpg(process.pid, 0)
            time.sleep(0.05)


@pytest.mark.parametrize(("limit", "is_traced"), [(16 << 20, True), (100_000, True), (1000, False)])
def test_a_limit_on_file_size_shrinks_the_ring_and_kills_nothing(tmp_path, probe, limit, is_traced):
    source = f"""
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # As in a C program.
        resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
        import probe
        probe.library.churn(100)
    """
    traced = trace_source(tmp_path, source, probe, env=WITH_JOBS)
    if is_traced:
        assert traced.process["events"] == 200
    else:
        assert not traced.report["complete"] and "ulimit -f" in traced.report["notices"][0]
