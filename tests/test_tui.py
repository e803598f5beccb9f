"""The live view, driven in tmux."""

import os
import re
import signal
import termios
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import pytest
from attaching import job, needs_privilege
from harness import (
    BUILT,
    GPULEAK,
    JOBS,
    PYTHON,
    SAMPLES,
    Traced,
    device,
    gpuleak,
    line_of,
    run,
    script,
    svg_texts,
    wait_until,
)
from terminal import opened

WATCHED = JOBS / "watched.py"
LEAK = f"watched.py:{line_of(WATCHED, 'history.append')}"
KEEP = SAMPLES / "fabric-loop-keep.gpuleak"
# Prints its parent's id, then churns in rounds, each after a file of that number has appeared.
ROUNDS = """
    import os, time, probe
    open("pid", "w").write(str(os.getppid()))
    kept = probe.library.change(None, 512, 0)
    for number in "12":
        print("waiting for", number, flush=True)
        while not os.path.exists(number):
            time.sleep(0.02)
        for _ in range(2000):
            probe.library.churn(100)
            print("x" * 500)
        open("done" + number, "w")
"""


@pytest.fixture
def terminal(tmp_path):
    with opened(tmp_path) as terminal:
        yield terminal


def watch(terminal, *command):
    terminal.start(
        *device(), "env", f"PYTHONPATH={JOBS}", GPULEAK, "trace", "--tui", "-o", "run", "--", PYTHON, *command
    )


def has_ended(pid_file):
    return run("cat", f"/proc/{int(pid_file.read_text())}/cmdline").stdout == ""


def test_a_training_job_from_the_first_screen_to_the_report(terminal, tmp_path):
    watch(terminal, WATCHED)
    terminal.shows("● live", "growth (leak): 1.0 MiB per iteration", LEAK, "logger.history[*]")
    terminal.press("Enter")
    terminal.shows(
        "logger.history.append(model.weight.grad.clone())", "held by train() local logger.history[*]"
    )

    terminal.press("6")
    assert terminal.shows("of a bar, 80 wide").count("of a bar") == 1
    terminal.tmux("resize-window", "-x", 120, "-y", 40)
    terminal.shows("of a bar, 120 wide")
    wait_until(lambda: "? help" in terminal.screen().splitlines()[39])
    terminal.press("1", "m")
    terminal.shows("A user mark")
    wait_until(lambda: (tmp_path / "run/user-1.svg").exists())

    with opened(tmp_path) as second:
        second.start(GPULEAK, "tui", "run")
        second.shows("● live", LEAK)
        second.press("Space")
        second.shows("paused")
        second.press("q")
        second.shows("status=0")

    terminal.press("q")
    terminal.shows("s stop the job", "g let it run")
    terminal.press("g")
    terminal.shows("of a bar")
    (tmp_path / "stop").touch()
    terminal.shows("the job is done", "Verdict: 1 leak", "status=0", scrolled=True)
    terminal.assert_restored()
    traced = Traced(None, tmp_path / "run")
    traced.assert_sound()
    assert (
        len(traced.marks("user")) == 1 and b"\rstep 0 of a bar" in (traced.folder / "output.log").read_bytes()
    )


def test_the_view_stays_at_the_failure(terminal, tmp_path):
    source = "import torch\nkept = torch.empty(1 << 20, device='cuda')\ntorch.empty(1 << 40, device='cuda')"
    watch(terminal, script(tmp_path, source))
    terminal.shows("ended: oom:1", "live 4.0 MiB", "job.py:3")
    terminal.press("6")
    terminal.shows("OutOfMemoryError")
    terminal.press("q")
    terminal.shows("status=1")
    terminal.assert_restored()


def test_typing_to_the_job_and_stopping_it(terminal, tmp_path):
    watch(
        terminal,
        "-c",
        "import time; print('\\x1b]0;title\\a\\x1b[?1049lhello', input('name? ')); time.sleep(200)",
    )
    terminal.shows("name?")
    terminal.press("i", "a", "b", "Enter", "Escape")
    terminal.shows("hello ab", "1 Overview")
    assert terminal.tmux("display", "-p", "#{alternate_on} #{==:#{pane_title},title}") == "1 0\n"
    terminal.press("q", "s")
    terminal.shows("KeyboardInterrupt", "stopping the job")
    wait_until(lambda: terminal.screen().rstrip().endswith("$"))
    terminal.assert_restored()


def test_neither_a_suspended_terminal_nor_gpuleaks_death_holds_the_job_up(terminal, tmp_path, probe):
    watch(terminal, script(tmp_path, ROUNDS), probe)
    terminal.shows("live 512 B")
    terminal.press("6")
    screen = os.open(terminal.tmux("display", "-p", "#{pane_tty}").strip(), os.O_WRONLY | os.O_NOCTTY)
    termios.tcflow(screen, termios.TCOOFF)
    (tmp_path / "1").touch()
    wait_until((tmp_path / "done1").exists)
    wait_until(lambda: Traced(None, tmp_path / "run").process["events"] == 400_001)
    assert Traced(None, tmp_path / "run").process["lost_events"] == 0
    termios.tcflow(screen, termios.TCOON)
    os.close(screen)
    terminal.shows("waiting for 2")

    os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
    (tmp_path / "2").touch()
    wait_until((tmp_path / "done2").exists)
    wait_until(lambda: (tmp_path / "run/output.log").read_text().count("x" * 500) == 4000)


def test_sigterm_gives_the_terminal_back_and_ends_the_job(terminal, tmp_path, probe):
    watch(terminal, script(tmp_path, ROUNDS), probe)
    terminal.shows("live 512 B")
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGTERM)
    terminal.shows("killed by SIGTERM", "status=143", scrolled=True)
    terminal.assert_restored()


def test_sigterm_gives_the_terminal_back_from_a_finished_trace(terminal, tmp_path):
    terminal.start("sh", "-c", 'echo $$ > pid; exec "$@"', "sh", GPULEAK, "tui", KEEP)
    terminal.shows("Verdict")
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGTERM)
    terminal.shows("status=")
    terminal.assert_restored()


@pytest.mark.parametrize("wrapper", [[], ["setsid", "--wait"]], ids=["with SIGHUP", "without"])
def test_the_view_ends_with_its_terminal(tmp_path, wrapper):
    with opened(tmp_path) as terminal:
        terminal.start(*wrapper, "sh", "-c", 'echo $$ > pid; exec "$@"', "sh", GPULEAK, "tui", KEEP)
        terminal.shows("Verdict")
    wait_until(lambda: has_ended(tmp_path / "pid"))


def test_a_job_whose_terminal_hangs_up_gets_its_report(tmp_path, probe):
    with opened(tmp_path) as terminal:
        watch(terminal, script(tmp_path, ROUNDS), probe)
        terminal.shows("live 512 B")
    wait_until(lambda: has_ended(tmp_path / "pid"))
    assert "killed by SIGHUP" in (tmp_path / "run/report.txt").read_text()


def test_a_job_that_was_let_go_on_has_the_keyboard(terminal, tmp_path):
    source = """
        import getpass, os
        open("pid", "w").write(str(os.getpid()))
        name = input("name? ")
        print("hello", name.upper(), getpass.getpass("secret? ").upper())
    """
    watch(terminal, script(tmp_path, source))
    terminal.shows("name?")
    terminal.press("q", "g")
    wait_until(lambda: "Overview" not in (screen := terminal.screen()) and "name?" in screen)

    terminal.press("C-z")
    terminal.shows("Stopped")
    terminal.assert_restored()
    status = Path(f"/proc/{(tmp_path / 'pid').read_text()}/status")
    wait_until(lambda: "T (stopped)" in status.read_text())
    terminal.start("fg")
    pane = terminal.tmux("display", "-p", "#{pane_tty}").strip()
    wait_until(lambda: "-icanon" in run("stty", "-a", "-F", pane).stdout)

    terminal.press(*"ada", "Enter")
    terminal.shows("secret?")
    terminal.press(*"xyzzy", "Enter")
    screen = terminal.shows("hello ADA XYZZY", "status=0")
    assert screen.split().count("ada") == 1 and "xyzzy" not in screen
    terminal.assert_restored()


@needs_privilege
def test_attach_shows_the_leak_and_leaves_the_job_running(terminal, tmp_path):
    with job(tmp_path, "sh", "-c", f"echo; exec {BUILT / 'examples/cudarc-leak'} 4000 20") as process:
        terminal.start(GPULEAK, "attach", "--tui", "-o", "run", process.pid)
        terminal.shows("● live", "native-leak (leak): 4.0 MiB per iteration", "main.rs:12")
        terminal.press("q")
        terminal.shows("left running", "status=0", scrolled=True)
        assert process.poll() is None


def test_the_mouse_comparing_and_saving(terminal, tmp_path):
    (tmp_path / "a.gpuleak").write_bytes(KEEP.read_bytes())
    terminal.start(GPULEAK, "tui", "a.gpuleak")
    tabs = terminal.shows("ended: exit:1", "Sites").splitlines()[1]
    terminal.click(tabs.index("Sites"), 1)
    terminal.shows("Chosen site")
    terminal.press(":", *"fabric:1", "Enter", "c", ":", *"fabric:2", "Enter")
    terminal.shows("fabric:1 → fabric:2", "+36.0 MiB", "+4.0 MiB")
    terminal.press("w")
    terminal.shows("Saved")
    assert "+36.0 MiB" in "".join(ElementTree.parse(tmp_path / "screen.svg").getroot().itertext())
    terminal.press("3", "w")
    terminal.shows("fabric-2.svg")
    assert "+40.0 MiB compared with fabric:1" in svg_texts(tmp_path / "fabric-2.svg")[0]
    terminal.press(":", *"epoch", "Enter")
    terminal.shows("no mark epoch")


@pytest.mark.parametrize("setting", ["", "1"])
def test_no_color_takes_the_colours_out(terminal, setting):
    terminal.start("env", f"NO_COLOR={setting}", GPULEAK, "tui", KEEP)
    terminal.shows("Verdict")
    assert bool(re.search(r"\x1b\[(\d+;)*[34]8;", terminal.screen("-e"))) == (not setting)


def test_a_panic_gives_the_terminal_back_before_its_message(terminal):
    terminal.start(BUILT / "examples/panicking_view")
    terminal.shows("on purpose", "status=1", scrolled=True)
    terminal.assert_restored()


@pytest.mark.parametrize(
    "command", [["tui", KEEP], ["trace", "--tui", "--", "touch", "ran"], ["attach", "--tui", os.getpid()]]
)
def test_without_a_terminal_there_is_one_line_and_no_job(tmp_path, command):
    result = gpuleak(*command, cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert "needs a terminal" in result.stderr and not list(tmp_path.iterdir())


def test_piped_input_reaches_the_job(terminal):
    terminal.start("sh", "-c", f"echo piped | {GPULEAK} trace --tui -- tr a-z A-Z")
    terminal.shows("PIPED", "The job has ended")
    terminal.press("q")
    terminal.shows("status=0")
