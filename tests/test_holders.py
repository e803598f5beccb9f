"""The holder scan: what it finds on each CPython, and that looking changes nothing."""

import re
from pathlib import Path

import pytest
from harness import JOBS, PYTHON, run, script, trace, trace_source
from test_programs import PROGRAMS, trace_program


@pytest.fixture(params=["default", *(pytest.param(minor, marks=pytest.mark.full) for minor in range(10, 15))])
def python(request):
    return (
        PYTHON
        if request.param == "default"
        else Path(PROGRAMS, f"../../target/pythons/3.{request.param}/bin/python")
    )


@pytest.mark.parametrize("scene", ["containers", "autograd", "elsewhere"])
def test_each_kind_of_holder_is_named(tmp_path, python, scene):
    job = JOBS / "holders.py"
    lines = enumerate(job.read_text().splitlines(), 1)
    paths = {number: line.split("  # ")[1] for number, line in lines if "empty()" in line}
    (device,) = trace(tmp_path, python, job, scene).process["devices"]
    rows = [row for row in device["out_of_memory"]["live"] if row["site"]["line"] in paths]
    found = {row["site"]["line"]: row["holder"] for row in rows}
    assert found == {line: paths[line] for line in found}
    assert len(found) == {"containers": 13, "autograd": 6, "elsewhere": 6}[scene]
    assert {row["tensor"] for row in rows} <= {"float32 [256, 2048]", "float32 [2048]", "[2097152]", None}


LATER_USES = {
    "pass": "waste",
    "del saved": "waste",
    "saved = None": "waste",
    "print(saved.shape)": None,
    "[saved.shape for _ in range(2)]": None,
    "print(len(locals()))": None,
}


@pytest.mark.parametrize(("afterwards", "severity"), LATER_USES.items())
def test_a_local_is_stale_only_if_nothing_reads_it_again(tmp_path, python, afterwards, severity):
    source = f"""
        import torch
        def main():
            saved = torch.ones(1 << 24, device="cuda")
            rescue = torch.ones(1 << 24, device="cuda")
            model = torch.nn.Linear(8, 8).cuda().eval()
            try:
                for _ in range(40):
                    with torch.no_grad():
                        model(torch.ones(8, device="cuda")).sum()
            except KeyError:
                print(rescue)
            {afterwards}
        main()
    """
    found = [
        (fault["severity"], fault["holder"])
        for fault in trace(tmp_path, python, script(tmp_path, source)).faults
    ]
    assert found == ([(severity, "main() local saved")] if severity else [])


def test_looking_runs_no_code_of_the_jobs_and_frees_nothing(tmp_path, python):
    plain, scanned = (
        trace(tmp_path, python, JOBS / "touchy.py", flags=flags) for flags in (["--no-holders"], [])
    )
    assert scanned.result.stdout == plain.result.stdout
    assert (plain.process["holder_scans"], scanned.process["holder_scans"] > 3) == (0, True)
    readings = [int(line.split()[0]) for line in plain.result.stdout.splitlines()]
    assert readings != sorted(readings), "the collector never ran"


@pytest.mark.parametrize(
    "name", ["cycle_bound_method", "autocast_cache", "stored_exceptions", "thread_local"]
)
@pytest.mark.full
def test_readings_are_the_same_without_holders(tmp_path, name):
    program = PROGRAMS / f"faulty/{name}.py"
    plain, scanned = (trace_program(tmp_path, program, flags=flags) for flags in (["--no-holders"], []))
    assert (
        re.findall(r"reading \d+", plain.result.stdout)
        == re.findall(r"reading \d+", scanned.result.stdout)
        != []
    )


def test_without_holders_growth_is_still_found_and_the_report_says_what_is_unknown(tmp_path):
    traced = trace_program(tmp_path, PROGRAMS / "faulty/list_of_outputs.py", flags=["--no-holders"])
    (found,) = traced.faults
    assert (found["kind"], found["bytes_per_iteration"], found["holder"]) == ("growth", 512 * 1024 * 4, None)
    assert "did not scan for what holds each tensor" in traced.result.stderr


def test_threads_may_allocate_while_the_job_ends(tmp_path):
    """A storage is made with the GIL held. A thread that ends inside `torch.empty` aborts any job."""
    source = """
        import threading, time, torch
        def work():
            while True:
                torch.UntypedStorage(32, device="cuda")
                time.sleep(0.005)
        torch.empty(8, device="cuda")
        threading.Thread(target=work, daemon=True).start()
        while torch.cuda.memory_stats()["allocation.all.allocated"] < 40:
            time.sleep(0.01)
    """
    assert trace_source(tmp_path, source).process["holder_scans"] > 1


@pytest.mark.parametrize("thread", ["python", "autograd"])
def test_the_last_scan_leaves_no_daemon_thread_inside_pytorch(tmp_path, thread):
    """Untraced, the thread never gets the GIL again. Inside PyTorch, its end would abort the job."""
    source = """
        import atexit, sys, threading, time
        waiting, woken = threading.Event(), threading.Event()
        atexit.register(woken.set)
        import torch
        def work(*_):
            waiting.set()
            woken.wait()
            until = time.monotonic() + 0.1
            while time.monotonic() < until:
                torch.empty(8, device="cuda")
            threading.Event().wait()
        kept = [torch.empty(8, device="cuda"), [[[] for _ in range(1000)] for _ in range(500)]]
        x = torch.ones(1, device="cuda", requires_grad=True)
        x.register_hook(work)
        threading.Thread(target=work if sys.argv[1] == "python" else x.backward, daemon=True).start()
        waiting.wait()
    """
    trace_source(tmp_path, source, thread, env={"TORCH_AUTOGRAD_SHUTDOWN_WAIT_LIMIT": "0"}).assert_sound()


def test_atexit_works_as_before(tmp_path):
    source = """
        import atexit, weakref, torch
        class Thing:
            def close(self, *args, **kwargs):
                print("closed", args, kwargs)
        kept, dropped = Thing(), Thing()
        print(atexit.register(kept.close, 1, function=2) == kept.close, atexit.register.__name__)
        atexit.register(dropped.close)
        atexit.unregister(dropped.close)
        watch = weakref.ref(dropped)
        del dropped
        print(watch())
    """
    assert trace_source(tmp_path, source).result.stdout == run(PYTHON, tmp_path / "job.py").stdout
