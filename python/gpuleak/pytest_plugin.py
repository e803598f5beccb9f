"""Fails a test that leaves GPU memory behind: `@pytest.mark.no_gpu_leak`, or `pytest --gpuleak` for all.

`@pytest.mark.max_gpu_peak("2GiB")` fails one that needs too much.
"""

from __future__ import annotations

import gc
from collections.abc import Generator
from contextlib import ExitStack

import pytest
from _pytest.runner import runtestprotocol

from ._command import Error, check, settings
from ._results import Run
from ._tracking import track

TRACKING = pytest.StashKey[ExitStack]()
RUN = pytest.StashKey[Run]()
# The functions of fixtures that outlast a test, which a test may be the first to ask for.
LASTING = pytest.StashKey[set[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("gpuleak").addoption(
        "--gpuleak", action="store_true", help="fail every test that leaks GPU memory"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "no_gpu_leak: fail this test if it leaks or wastes GPU memory")
    config.addinivalue_line("markers", "max_gpu_peak(size): fail this test if its peak on a GPU exceeds size")
    config.stash[LASTING] = set()
    # A test may change its folder.
    settings.folder = settings.folder or config.invocation_params.dir


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest) -> None:
    if fixturedef.scope != "function":
        request.config.stash[LASTING].add(getattr(fixturedef.func, "__name__", ""))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    """The test's reports wait for its teardown: only then have its fixtures let go of what they hold."""
    checks_leaks = item.config.getoption("gpuleak") or item.get_closest_marker("no_gpu_leak")
    budget = item.get_closest_marker("max_gpu_peak")
    if not (checks_leaks or budget):
        return None
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    fault = None
    try:
        with ExitStack() as item.stash[TRACKING]:
            reports = runtestprotocol(item, nextitem=nextitem, log=False)
            if RUN in item.stash:
                # pytest keeps a test class's instance until the session ends, and makes a new one if asked.
                if vars(item).pop("_instance", None) is not None:
                    vars(item).pop("_obj", None)
                gc.collect()
                lasting = [f"--lasting-fixture={name}" for name in sorted(item.config.stash[LASTING])]
                item.stash[RUN]._report_flags = ["--test", *lasting]
        if RUN in item.stash:
            run = item.stash[RUN]
            faults = [checks_leaks and message_for(run), budget and breach_of(budget, run)]
            fault = "\n\n".join(filter(None, faults))
            del item.stash[RUN]
    except Error as error:
        fault = f"gpuleak could not check this test: {error}"
    for report in reports:
        if fault and report.when == "call" and report.passed:
            if item.get_closest_marker("xfail") and hasattr(report, "wasxfail"):
                report.outcome = "skipped"
            else:
                report.outcome = "failed"
                report.longrepr = fault
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    if TRACKING in item.stash:
        gc.collect()
        item.stash[RUN] = item.stash[TRACKING].enter_context(track())
    yield


def breach_of(budget: pytest.Mark, run: Run) -> str | None:
    sizes = [*budget.args, *budget.kwargs.values()]
    if len(sizes) != 1:
        raise Error('max_gpu_peak takes one size, as in max_gpu_peak("2GiB")')
    if not run._has_trace and not run.notices:
        # On the CPU, any budget would hold.
        raise Error("it has a max_gpu_peak, but allocated nothing on a GPU")
    return check("report", run.folder, f"--max-peak={sizes[0]}")


def message_for(run: Run) -> str | None:
    """Why the test fails, if it does."""
    if not run._results.is_seen:
        return "\n".join(["gpuleak could not check this test:", *run.notices])
    faults = [finding for finding in run.findings if finding.severity != "info"]
    if not faults:
        return None
    heading = f"gpuleak: the test leaks or wastes GPU memory{' (simulated device)' if run.simulated else ''}"
    return "\n\n".join([heading, *map(str, faults)])
