"""A process that gets no trace makes every report of its run incomplete, with a note."""

import json
import re

import pytest
from attaching import needs_privilege
from harness import GPULEAK, PYTHON, ROOT, WITH_JOBS, gpuleak, report_of, run, script, trace_probed
from test_faults import on_tmpfs

FILLS = """
    import itertools, os, subprocess, sys, time
    resource, first = sys.argv[2:]
    if first == "traced":
        import probe
        probe.library.change(None, 512, 0)
        while not any(name.endswith(".gpuleak") for name in os.listdir("small")):
            time.sleep(0.02)
    try:
        for number in itertools.count():
            with open(f"small/.filler/{number}", "wb", buffering=0) as file:
                file.write(b"x" * 4096 * (resource == "blocks"))
    except OSError:
        pass
    child = "import os, probe; probe.library.churn(10); print(os.getpid())"
    subprocess.run([sys.executable, "-c", child, sys.argv[1]])
"""
SIZES = {"blocks": "size=256k", "inodes": "nr_inodes=32"}


@needs_privilege
@pytest.mark.parametrize("first", ["traced", "idle"])
@pytest.mark.parametrize("resource", SIZES)
def test_a_disk_that_fills_before_a_process_starts(tmp_path, probe, resource, first):
    (tmp_path / "small").mkdir()
    before = on_tmpfs("small", SIZES[resource], 'mkdir small/.filler && "$@" && cp -r small kept')
    command = [GPULEAK, "trace", "-o", "small", "--", PYTHON, script(tmp_path, FILLS), probe, resource, first]
    result = run(*before, *command, cwd=tmp_path, env=WITH_JOBS, check=True)
    note = f"process {int(result.stdout)} is not traced: its trace could not be made: No space left"
    assert re.search(f"^Verdict: .*incomplete\nnote: {note}", result.stderr, re.MULTILINE), result.stderr

    report = report_of(tmp_path / "kept")
    assert not report["complete"] and "incomplete" in report["verdict"]
    assert [notice.startswith(note) for notice in report["notices"]] == [True]
    assert [process["events"] for process in report["processes"]] == ([1] if first == "traced" else [])
    for form in ("text", "markdown", "html"):
        assert note in gpuleak("report", tmp_path / "kept", "--format", form, check=True).stdout
    assert note in gpuleak("flamegraph", tmp_path / "kept", "-o", tmp_path / "x.svg").stderr


def test_a_ring_that_cannot_be_opened(tmp_path, probe):
    source = """
        import os, socket
        probe.library.change(None, 512, 0)
        if os.fork() == 0:
            print(os.getpid(), flush=True)
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.connect(os.environ["GPULEAK_SOCKET"])
                socket.send_fds(sender, [b"x"], [os.memfd_create("no ring")])
            os._exit(0)
        os.wait()
    """
    traced = trace_probed(tmp_path, probe, source)
    for report in (traced.report, json.loads((traced.folder / "report.json").read_text())):
        (notice,) = report["notices"]
        assert notice.startswith(f"process {int(traced.result.stdout)} is not traced")
        assert not report["complete"] and notice in report["processes"][0]["notices"]


def test_a_whole_run_leaves_no_list_and_no_note(tmp_path, probe):
    traced = trace_probed(tmp_path, probe, "probe.library.churn(1)")
    assert traced.report["notices"] == [] and not list(traced.folder.glob("untraced*"))


@needs_privilege
def test_a_tracked_block_without_a_trace_is_not_said_to_have_left_the_gpu_alone(tmp_path):
    (tmp_path / "small").mkdir()
    source = """
        import contextlib, gpuleak, os, torch
        with gpuleak.track("small/run") as run:
            with contextlib.suppress(OSError), open("small/filler", "wb") as file:
                file.write(bytes(1 << 20))
            torch.ones(1, device="cuda")
        assert "incomplete" in run.verdict and f"process {os.getpid()} is not" in run.notices[0], run.notices
    """
    env = {"PYTHONPATH": str(ROOT / "python"), "GPULEAK_BINARY": GPULEAK}
    result = run(*on_tmpfs("small", "size=256k"), PYTHON, script(tmp_path, source), cwd=tmp_path, env=env)
    assert result.returncode == 0, result.stderr
