"""A job that empties its environment or changes its user keeps its trace, or is told why not."""

import os
import shutil
import tempfile

import pytest
from harness import MIB, script, trace, trace_source

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
# It stays until gpuleak has had the time to look at it.
STAYS_ON_GPU = """
    import ctypes, os, time
    assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    print(os.getpid())
    time.sleep(5)
"""


@pytest.mark.parametrize("cleared", ["before the import", "before CUDA starts"])
def test_an_emptied_environment_loses_no_block_and_no_flag(tmp_path, cleared):
    source = """
        import os, sys
        if sys.argv[1] == "before CUDA starts":
            import torch
        os.environ.clear()
        import torch
        kept = []
        for _ in range(20):
            kept.append(torch.ones(1 << 18, device="cuda"))
    """
    traced = trace_source(tmp_path, source, cleared, flags=["--no-holders"])
    traced.assert_sound()
    assert [(found["bytes_per_iteration"], found["site"]["line"]) for found in traced.faults] == [(MIB, 8)]
    assert traced.process["holder_scans"] == 0
    assert [note for note in traced.process["notices"] if "removed CUDA_INJECTION64_PATH" in note]


def test_a_child_without_the_environment_is_named_with_the_cause(tmp_path):
    child = script(tmp_path, STAYS_ON_GPU, "child.py")
    source = f"""
        import os, subprocess, sys, torch
        kept = torch.ones(1, device="cuda")
        loader = {{name: value for name, value in os.environ.items() if name.startswith("LD_")}}
        subprocess.run([sys.executable, "{child}"], env=loader, check=True)
    """
    traced = trace_source(tmp_path, source)
    (note,) = traced.report["notices"]
    assert f"process {int(traced.result.stdout)} " in note and "environment variables" in note
    assert note in " ".join(traced.result.stderr.split()) and not traced.report["complete"]


def test_a_job_behind_env_i_is_told_the_cause(tmp_path):
    result = trace(tmp_path, "env", "-i", shutil.which("sleep"), 2).result
    assert "started without gpuleak's environment variables" in result.stderr


def test_a_forked_worker_that_renames_itself_is_no_untraced_process(tmp_path):
    """`setproctitle` writes over the environment that /proc shows."""
    source = """
        import ctypes, os, time, torch
        kept = torch.ones(1, device="cuda")
        if os.fork() == 0:
            start, end = map(int, open("/proc/self/stat").read().split()[49:51])
            ctypes.memset(start, 0, end - start)
            time.sleep(2)
            os._exit(0)
        os.wait()
    """
    trace_source(tmp_path, source).assert_sound()


@needs_root
@pytest.mark.parametrize("umask", ["022", "077"])
def test_a_job_that_changes_its_user_is_traced(tmp_path, umask):
    source = f"""
        import os, torch
        torch.optim.SGD([torch.zeros(1)]).step()
        os.setgid({NOBODY})
        os.setuid({NOBODY})
        kept = []
        for _ in range(20):
            kept.append(torch.ones(1 << 18, device="cuda"))
    """
    traced = trace_source(tmp_path, source, umask=int(umask, 8), env={"TMPDIR": "/tmp"})
    traced.assert_sound()
    assert [(found["bytes_per_iteration"], found["holder"]) for found in traced.faults] == [(MIB, "kept[*]")]


@needs_root
def test_a_user_who_cannot_enter_the_temporary_folder_is_told_so(tmp_path):
    source = f"""
        import ctypes, os, time
        driver = ctypes.CDLL("libcuda.so.1")
        os.setuid({NOBODY})
        assert driver.cuInit(0) == 0
        time.sleep(5)
    """
    with tempfile.TemporaryDirectory(dir="/tmp") as private:
        result = trace_source(tmp_path, source, env={"TMPDIR": private}).result
    assert "runs as another user" in result.stderr and "TMPDIR" in result.stderr


@needs_root
def test_other_users_cannot_find_the_socket(tmp_path):
    source = f"""
        import os
        socket = os.environ["GPULEAK_SOCKET"]
        os.setuid({NOBODY})
        folder, name = os.path.split(socket)
        print(name in open("/proc/net/unix").read(), os.access(folder, os.R_OK))
    """
    assert trace_source(tmp_path, source).result.stdout == "False False\n"
