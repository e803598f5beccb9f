"""A real terminal: a shell in a tmux server of its own."""

import shlex
import time
from contextlib import contextmanager
from tempfile import TemporaryDirectory

from harness import run, wait_until


class Terminal:
    def __init__(self, socket):
        self.socket = socket

    def tmux(self, *words):
        return run("tmux", "-u", "-f", "/dev/null", "-S", self.socket, *words, check=True).stdout

    def start(self, *command):
        self.tmux("send-keys", "-l", f"clear; {shlex.join(map(str, command))}; echo status=$?\n")

    def press(self, *keys):
        for key in keys:
            self.tmux("send-keys", key)
            # Escape and a key straight after it are Alt and that key.
            time.sleep(0.2 if key == "Escape" else 0)

    def click(self, column, row):
        self.tmux("send-keys", "-l", f"\x1b[<0;{column + 1};{row + 1}M")

    def screen(self, *flags):
        return self.tmux("capture-pane", "-p", *flags)

    def shows(self, *texts, scrolled=False):
        """Returns the very screen that had them all, as a later one may be half drawn."""

        def screen_with_texts():
            screen = self.screen(*(["-J", "-S", "-"] if scrolled else []))
            return all(text in screen for text in texts) and screen

        return wait_until(screen_with_texts, lambda: f"no {texts} in\n{self.screen()}")

    def assert_restored(self):
        assert self.tmux("display", "-p", "#{alternate_on} #{mouse_any_flag} #{cursor_flag}") == "0 0 1\n"
        modes = run("stty", "-a", "-F", self.tmux("display", "-p", "#{pane_tty}").strip()).stdout.split()
        assert {"icanon", "echo", "isig"} <= set(modes)


@contextmanager
def opened(folder):
    with TemporaryDirectory() as sockets:
        terminal = Terminal(f"{sockets}/tmux")
        terminal.tmux(
            "new-session", "-d", "-x", 80, "-y", 24, "-c", folder, "env PS1='$ ' bash --norc --noediting"
        )
        try:
            terminal.shows("$")
            yield terminal
        finally:
            terminal.tmux("kill-server")
