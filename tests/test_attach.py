"""gpuleak attach, with the kernel's real uprobes."""

import ctypes
import errno
import json
import os
import pickle
import shutil
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest
from attaching import UNPRIVILEGED, attached, job, needs_privilege, open_descriptors, started, tell
from harness import (
    BUILT,
    EXAMPLES,
    GPULEAK,
    JOBS,
    MIB,
    ON_GPU,
    PYTHON,
    ROOT,
    WITH_JOBS,
    device,
    gpuleak,
    line_of,
    run,
    script,
    trace,
    wait_until,
)

ON_REQUEST = JOBS / "on_request.py"
SYS_BPF = 321
PLAIN = {"GPULEAK_PLAIN_UPROBES": "1"}
CHURNS = """
    import sys, probe
    print(flush=True)
    for line in sys.stdin:
        probe.library.churn(int(line))
        print(probe.reports_received(), flush=True)
"""
both_kinds_of_probe = pytest.mark.parametrize("env", [{}, PLAIN], ids=["newest", "plain"])


def assert_growth(traced):
    (found,) = traced.faults
    assert (found["kind"], found["bytes_per_iteration"], found["holder"]) == ("growth", MIB, None)
    assert (found["site"]["line"], found["site"]["source"]) == (
        line_of(ON_REQUEST, "history.append"),
        "history.append(output.detach().clone())",
    )
    traced.assert_sound()


@needs_privilege
def test_a_leak_is_found_in_mid_run_and_the_job_goes_on(tmp_path):
    with (
        job(tmp_path, PYTHON, ON_REQUEST) as training,
        attached(tmp_path, training.pid, before=device()) as tracer,
    ):
        live = int(tell(training, 30))
        traced = tracer.interrupt()
        assert int(tell(training, 1)) == live + MIB
    assert_growth(traced)
    stacks = traced.stacks()
    assert sum(traced.stacks("--memory", "live").values()) == live
    assert stacks[(("(from before the attach)", None, None),)] == int(training.first_line)
    assert (len(traced.marks("loop")), traced.process["ending"]) in [(29, "detached"), (30, "detached")]
    assert traced.process["simulated"] is not ON_GPU
    assert traced.process["versions"]["torch"].startswith("2.")
    assert traced.marks("loop")[0]["driver_bytes"] is None
    assert "need gpuleak trace" in traced.result.stderr
    assert {"report.md", "peak.svg"} <= {path.name for path in traced.folder.iterdir()}


@needs_privilege
def test_a_queue_that_was_full_before_the_attach_is_no_leak(tmp_path):
    with (
        job(tmp_path, PYTHON, ON_REQUEST, "--bounded") as training,
        attached(tmp_path, training.pid) as tracer,
    ):
        tell(training, 40)
        training.stdin.close()
        traced = tracer.wait()
    assert (traced.faults, traced.process["ending"]) == ([], "gone")
    assert traced.marks("exit")[0]["live_bytes"] == int(training.first_line)
    traced.assert_sound()


@needs_privilege
@both_kinds_of_probe
def test_a_job_in_namespaces_of_its_own_under_a_seccomp_filter(tmp_path, env):
    run("gcc", ROOT / "tests/native/confine.c", "-o", tmp_path / "confine", check=True)
    (tmp_path / "private").mkdir()
    inside = f"mount -t tmpfs none private && cp {ON_REQUEST} private && "
    inside += f"exec ./confine {PYTHON} private/on_request.py"
    container = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", inside]
    with job(tmp_path, *container) as training, attached(tmp_path, training.pid, env=env) as tracer:
        live = int(tell(training, 30))
        traced = tracer.interrupt()
        assert int(tell(training, 1)) == live + MIB
    assert not list((tmp_path / "private").iterdir())
    assert_growth(traced)
    assert traced.process["devices"][0]["other"] is not None


@needs_privilege
def test_gpuleak_itself_may_be_in_a_pid_namespace(tmp_path):
    inside = f"""
        {BUILT}/examples/cudarc-leak 6000 10 & job=$!
        (until {GPULEAK} report run 2>&1 | grep -q "native-leak (leak)"; do sleep 0.1; done; kill -INT $$) &
        exec {GPULEAK} attach $job -o run
    """
    result = run(*device(), "unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", inside, cwd=tmp_path)
    assert result.returncode == 0 and "native-leak" in result.stderr and "left running" in result.stderr


@needs_privilege
def test_a_duration_ends_the_attach_and_not_the_job(tmp_path, probe):
    with job(tmp_path, PYTHON, script(tmp_path, CHURNS), probe, env=WITH_JOBS) as worker:
        began = time.monotonic()
        with attached(tmp_path, worker.pid, "--duration", "1s") as tracer:
            tracer.wait()
        assert time.monotonic() - began >= 1 and tell(worker, 1) == "2\n"


@needs_privilege
@both_kinds_of_probe
@pytest.mark.parametrize("is_fixed", [False, True])
def test_a_rust_program_that_has_been_deleted_since(tmp_path, env, is_fixed):
    program = shutil.copy(BUILT / "examples/cudarc-leak", tmp_path)
    with started(*device(), program, *["--fixed"] * is_fixed, 100_000, 10) as rust:
        while "libcuda" not in Path(f"/proc/{rust.pid}/maps").read_text() or not os.path.samefile(
            f"/proc/{rust.pid}/exe", program
        ):
            time.sleep(0.01)
        os.remove(program)
        with attached(tmp_path, rust.pid, env=env) as tracer:
            tracer.wait_for_events(200)
            traced = tracer.interrupt()
        assert rust.poll() is None
    line = line_of(EXAMPLES / "cudarc_leak/main.rs", "alloc_zeros")
    found = [(leak["kind"], leak["site"]["line"], leak["bytes_per_iteration"]) for leak in traced.faults]
    assert found == ([] if is_fixed else [("native-leak", line, 4 * MIB)])
    assert traced.process["events"] > 10


def history_of(traced):
    output = traced.folder / "snapshot.pickle"
    assert gpuleak("export", traced.folder, "--format", "torch-snapshot", "-o", output).returncode == 0
    events = pickle.loads(output.read_bytes())["device_traces"][0]
    # Only the agent knows the requested size.
    return [
        (event["action"], -(-event["size"] // 512), event["frames"])
        for event in events
        if event["action"] in ("alloc", "free_completed")
    ]


@needs_privilege
def test_uprobes_and_the_agent_agree_event_for_event(tmp_path):
    source = """
        import threading, torch
        from torch.utils.checkpoint import checkpoint
        class Twice(torch.autograd.Function):
            forward = staticmethod(lambda context, value: value * 2)
            backward = staticmethod(lambda context, gradient: gradient * 2)
        model = torch.nn.TransformerEncoderLayer(32, 2, 64).cuda()
        optimizer = torch.optim.AdamW(model.parameters())
        def step(size):
            batch = torch.ones(size, 4, 32, device="cuda", requires_grad=True)
            checkpoint(model, Twice.apply(batch), use_reentrant=True).sum().backward()
            optimizer.step()
        for size in range(4, 8):
            step(size)
        thread = threading.Thread(target=step, args=[9])
        thread.start(), thread.join()
        step(10)
    """
    command = [PYTHON, JOBS / "gated.py", "import gc, torch; gc.disable()", script(tmp_path, source)]
    with job(tmp_path, *command) as training, attached(tmp_path, training.pid) as tracer:
        tell(training)
        by_probes = history_of(tracer.wait())
    by_agent = history_of(trace(tmp_path, *command, input="\n"))
    assert len(by_agent) > 1000
    assert by_probes == by_agent


@needs_privilege
@pytest.mark.every_python
def test_stacks_agree_with_extract_stack(tmp_path, probe, pythons):
    for python in pythons:
        load = "sys.argv.append(sys.argv[1]); import probe"
        with (
            job(tmp_path, python, JOBS / "gated.py", load, JOBS / "stacks.py", probe) as stacks,
            attached(tmp_path, stacks.pid) as tracer,
        ):
            seen = json.loads(stacks.communicate("\n")[0])
            traced = tracer.wait()
        expected = Counter()
        for size, frames in seen:
            expected[tuple(map(tuple, frames))] += size
        traced.assert_sound()
        assert traced.stacks() == expected, python


def held_by_kernel(process):
    """The ids of a process's programs, maps and links, each with the command that opens it by its id."""
    commands = {"prog_id": 13, "map_id": 14, "link_id": 30}
    return {
        (command, int(fields[name]))
        for fields in open_descriptors(process)
        for name, command in commands.items()
        if name in fields
    }


def is_in_kernel(command, number):
    descriptor = ctypes.CDLL(None).syscall(SYS_BPF, command, (ctypes.c_uint32 * 3)(number, 0, 0), 12)
    return descriptor >= 0 and os.close(descriptor) is None


def code_of(process, name):
    """The code of a library, as it is in memory."""
    lines = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
    start, end = (
        int(part, 16)
        for part in next(line for line in lines if name in line and " r-xp " in line).split()[0].split("-")
    )
    with open(f"/proc/{process.pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), end - start, start)


@needs_privilege
@pytest.mark.full
def test_fifty_attaches_leave_nothing_behind_even_if_gpuleak_is_killed(tmp_path, probe):
    source = """
        import threading, time, driver, probe
        def work():
            while True:
                probe.library.churn(10)
                driver.cuda.cuMemFree_v2(driver.allocate(4096))
                time.sleep(0.001)
        threading.Thread(target=work, daemon=True).start()
        print(flush=True)
        while input() == "":
            print(probe.reports_received(), flush=True)
    """
    with job(tmp_path, PYTHON, script(tmp_path, source), probe, env=WITH_JOBS) as worker:
        libraries, held, reports = ["libc10.so", "libcuda.so", "ld-linux"], set(), 0
        before = [code_of(worker, name) for name in libraries]
        for turn in range(50):
            with attached(tmp_path, worker.pid) as tracer:
                assert code_of(worker, "libc10.so") != before[0]
                held |= held_by_kernel(tracer.process)
                assert turn or all(is_in_kernel(*thing) for thing in held)
                tracer.process.kill() if turn % 2 else tracer.interrupt()
            reports, earlier = int(tell(worker)), reports
            assert reports > earlier
        assert len(held) > 500
        wait_until(
            lambda: not any(is_in_kernel(*thing) for thing in held),
            lambda: f"the kernel still has {[thing for thing in held if is_in_kernel(*thing)]}",
        )
        assert [code_of(worker, name) for name in libraries] == before


@needs_privilege
@both_kinds_of_probe
def test_another_process_with_the_same_libraries_is_left_alone(tmp_path, probe, env):
    command = [PYTHON, script(tmp_path, CHURNS), probe]
    with job(tmp_path, *command, env=WITH_JOBS) as one, job(tmp_path, *command, env=WITH_JOBS) as other:
        before = code_of(other, "libc10.so")
        with attached(tmp_path, one.pid, env=env) as tracer:
            tell(one, 100), tell(other, 7)
            assert code_of(other, "libc10.so") == before != code_of(one, "libc10.so")
            traced = tracer.interrupt()
    assert (traced.process["pid"], traced.process["events"]) == (one.pid, 200)


@needs_privilege
def test_children_and_libraries_that_come_later_are_followed(tmp_path, probe):
    child = """
        import time, probe
        # The probes come a moment after the library.
        while not probe.is_probed():
            time.sleep(0.01)
        probe.library.change(None, 4096, 0)
    """
    parent = f"""
        import os, subprocess, sys
        print(flush=True)
        input()
        command = [sys.executable, "child.py", "{probe}"]
        subprocess.run(command, check=True)
        os.waitpid(os.fork() or os.execv(sys.executable, command), 0)
        os.execv(sys.executable, command)
    """
    script(tmp_path, child, "child.py")
    with (
        job(tmp_path, PYTHON, script(tmp_path, parent), env=WITH_JOBS) as launcher,
        attached(tmp_path, launcher.pid) as tracer,
    ):
        tell(launcher)
        processes = tracer.wait().report["processes"]
    sites = [process["devices"][0]["last"]["sites"][0] for process in processes]
    assert [(site["site"]["file"], site["bytes"]) for site in sites] == [("child.py", 4096)] * 3


@needs_privilege
@pytest.mark.full
def test_losses_are_counted_by_cause_while_gpuleak_is_stopped(tmp_path, probe):
    with (
        job(tmp_path, PYTHON, script(tmp_path, CHURNS), probe, env=WITH_JOBS) as worker,
        attached(tmp_path, worker.pid) as tracer,
    ):
        tracer.process.send_signal(signal.SIGSTOP)
        reports = int(tell(worker, 600_000))
        tracer.process.send_signal(signal.SIGCONT)
        tracer.wait_for_events(reports)
        traced = tracer.interrupt()
    process = traced.process
    assert process["lost_events"] == process["losses"]["full_ring"] == reports - process["events"] > 0
    assert not traced.report["complete"] and "full buffer" in traced.result.stderr


def refusal_of(folder, *command):
    """The one message of an attach that fails, and leaves no file."""
    files = set(folder.iterdir())
    with started("sleep", 600) as sleeper:
        result = run(*command, "attach", sleeper.pid, cwd=folder)
    (message,) = result.stderr.splitlines()
    assert result.returncode == 2 and set(folder.iterdir()) == files
    return message


@pytest.mark.skipif(not Path("/sys/kernel/btf/vmlinux").exists(), reason="no privilege helps on this kernel")
def test_without_privilege_one_message_names_what_is_missing_and_the_fix(tmp_path):
    message = refusal_of(tmp_path, *UNPRIVILEGED, GPULEAK)
    assert all(word in message for word in ["sudo", "Docker", "Kubernetes", "SYS_ADMIN"])


@needs_privilege
def test_root_is_told_that_the_verifier_refused_a_probe(tmp_path):
    # In this copy, probes end with "w1 = 0; exit" in the place of "w0 = 0; exit", and so return nothing.
    sound, faulty = (bytes.fromhex(f"b4{register}000000000000 9500000000000000") for register in ("00", "01"))
    copy = Path(shutil.copy(GPULEAK, tmp_path))
    assert sound in copy.read_bytes()
    copy.write_bytes(copy.read_bytes().replace(sound, faulty))
    message = refusal_of(tmp_path, copy)
    assert f"the verifier of this kernel, {os.uname().release}, refused" in message
    assert "R0" in message and "sudo" not in message


@needs_privilege
def test_root_under_a_filter_that_refuses_ebpf_is_not_told_to_use_sudo(tmp_path):
    flags = [f"-DCALL={SYS_BPF}", f"-DACTION=SECCOMP_RET_ERRNO|{errno.EPERM}"]
    run("gcc", *flags, ROOT / "tests/native/confine.c", "-o", tmp_path / "confine", check=True)
    message = refusal_of(tmp_path, tmp_path / "confine", GPULEAK)
    assert "seccomp" in message and "verifier" not in message and "sudo" not in message


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["4194304"], "no process 4194304"), (["0"], "not in 1"), (["1", "--duration", "soon"], "such as 30s")],
)
def test_bad_arguments_are_named(tmp_path, arguments, cause):
    result = gpuleak("attach", *arguments, cwd=tmp_path)
    assert (result.returncode, cause in result.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_the_binary_needs_only_the_c_library():
    needed = subprocess.check_output(["readelf", "-d", GPULEAK], text=True)
    names = {line.split("[")[1].split(".so")[0] for line in needed.splitlines() if "NEEDED" in line}
    assert names <= {"libc", "libm", "libgcc_s", "libdl", "libpthread", "ld-linux-x86-64"}
