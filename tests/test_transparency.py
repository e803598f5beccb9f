"""The bootstrap changes nothing that a job can see."""

import pytest
from harness import GPULEAK, JOBS, PYTHON, ROOT, device, run, script, trace, trace_source


def test_tracebacks_signatures_pickles_warnings_and_graphs_are_unchanged(tmp_path):
    plain = run(*device(), PYTHON, JOBS / "observable.py", cwd=tmp_path)
    assert plain.returncode == 0, plain.stderr
    traced = trace(tmp_path, PYTHON, JOBS / "observable.py")
    traced.assert_sound()
    assert traced.result.stdout == plain.stdout
    assert len(traced.marks("step")) == 6


@pytest.mark.every_python
def test_wrappers_and_import_hooks_leave_no_frame(tmp_path, pythons):
    script(
        tmp_path, "def load():\n    import warnings; warnings.warn('x', stacklevel=2); 1 / 0", "library.py"
    )
    script(tmp_path, "import library; 1 / 0", "broken.py")
    source = """
        import sys, traceback, types
        if sys.argv[1:]:
            from _gpuleak import imports, wrapping
            sys.modules["torch"] = types.SimpleNamespace(_C=None)
            sys.meta_path.insert(0, watcher := imports.ImportWatcher())
            watcher.after("broken", print)
            watcher.after("library", lambda module: wrapping.wrap(module, "load", lambda _: print))
        for failing in (lambda: __import__("broken"), lambda: sys.modules["library"].load()):
            try:
                failing()
            except ZeroDivisionError:
                traceback.print_exc()
    """
    job, env = script(tmp_path, source), {"PYTHONPATH": str(ROOT / "python/bootstrap")}
    plain, hooked = (run(pythons[0], "-S", job, *flag, env=env) for flag in ([], ["hooked"]))
    assert (hooked.stdout, hooked.stderr) == ("False\n", plain.stderr)
    assert plain.stderr.count("ZeroDivisionError") == 2


@pytest.mark.every_python
def test_a_wrapper_has_and_passes_on_every_kind_of_parameter(tmp_path, pythons):
    source = """
        import inspect, sys, types
        from _gpuleak import wrapping
        sys.modules["torch"] = types.SimpleNamespace(_C=None)
        def everything(a, /, start=2, *rest, c, d=4, **more):
            local = lambda: a
            return local(), start, rest, c, d, more
        def keywords(a=0, b=0, c=0, /, *, d=4, **more):
            return a, b, c, d, more
        def look(function):
            code, result = function.__code__, function(1, 2, 3, c=5, a=6)
            return code.co_varnames, code.co_posonlyargcount, inspect.getfullargspec(function), result
        for original in (everything, keywords):
            owner = types.SimpleNamespace(function=original)
            wrapping.wrap(owner, "function", lambda first: print(first) or print)
            assert look(owner.function) == look(original)
    """
    result = run(
        pythons[0], "-S", script(tmp_path, source), env={"PYTHONPATH": str(ROOT / "python/bootstrap")}
    )
    assert (result.stdout, result.stderr) == ("1\nTrue\n" * 2, "")


def test_the_jobs_profiler_gets_cupti_and_its_memory_events(tmp_path):
    source = """
        import torch
        optimizer = torch.optim.SGD([torch.zeros(1, device="cuda", requires_grad=True)])
        optimizer.step()
        with torch.profiler.profile(profile_memory=True) as profiler:
            x = torch.empty(1024, device="cuda")
        print(max(event.device_memory_usage for event in profiler.events()))
        optimizer.step()
    """
    traced = trace_source(tmp_path, source)
    assert traced.result.stdout == "4096\n"
    assert "CUPTI_ERROR" not in traced.result.stderr, "the profiler says so when it finds CUPTI taken"
    before, after = traced.marks("step")
    assert before["driver_bytes"] and after["driver_bytes"] is None
    assert after["live_bytes"] == 512 + 4096


def test_a_signal_handlers_exception_reaches_the_job_and_gpuleaks_own_does_not(tmp_path):
    source = """
        import functools, signal, torch
        optimizer = torch.optim.SGD([torch.zeros(1, device="cuda", requires_grad=True)])
        def forgetful(number, frame):
            del number, frame
            raise TimeoutError
        def once(*_):
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            raise TimeoutError
        # Only gpuleak's hook calls this.
        torch._C._cuda_memoryStats = lambda _: signal.raise_signal(signal.SIGALRM)
        for handler in (forgetful, functools.partial(once, 1), signal.SIG_IGN):
            signal.signal(signal.SIGALRM, handler)
            try:
                optimizer.step()
                print("stepped")
            except TimeoutError:
                print("timed out")
    """
    traced = trace_source(tmp_path, source)
    assert traced.result.stdout.splitlines() == ["timed out", "timed out", "stepped"]
    assert "after_step failed with TypeError" in traced.process["notices"][0]


def test_a_tool_that_records_files_sees_none_of_gpuleaks(tmp_path):
    source = """
        import sys
        files = set()
        sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
        import torch
        torch.save(torch.ones(1, device="cuda"), "x.pt")
        torch.load("x.pt")
        sys.setprofile(None)
        print(*files, sep="\\n")
    """
    files = trace_source(tmp_path, source).result.stdout.splitlines()
    assert "<gpuleak _gpuleak.marks>" in files
    assert not [file for file in files if "/gpuleak." in file]


def test_the_spec_of_a_watched_module_can_be_pickled(tmp_path):
    source = """
        import importlib.machinery, importlib.util, pickle
        spec = importlib.util.find_spec("torch")
        copy = pickle.loads(pickle.dumps(spec))
        assert copy == spec and type(copy) is importlib.machinery.ModuleSpec
    """
    trace_source(tmp_path, source)


@pytest.mark.full
def test_what_gpuleak_hooks_pickles_by_value_and_loads_without_gpuleak(tmp_path):
    job = JOBS / "harm/pickles.py"
    outputs = []
    for tracer in ([], [GPULEAK, "trace", "--"]):
        for command in ([*tracer, PYTHON, job, "save"], [PYTHON, job, "load"]):
            result = run(*device(), *command, cwd=tmp_path)
            assert result.returncode == 0, result.stderr
        outputs.append(result.stdout)
    assert outputs[0] == outputs[1] and outputs[0].count("stepped") == 2


def test_the_bootstrap_calls_nothing_that_gevent_has_patched(tmp_path):
    traced = trace(tmp_path, PYTHON, JOBS / "harm/patched.py")
    traced.assert_sound()
    assert traced.result.stdout == "end\n"
    assert [mark["kind"] for mark in traced.process["marks"]] == ["step", "resume", "exit"]
