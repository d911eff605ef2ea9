"""The real app in a private tmux."""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time

from atomic.values.settings import agent_dir


class Tmux:
    def __init__(self, width=80, height=30, env=None):
        self._folder = tempfile.mkdtemp(prefix="tmux-")
        self._size, self._env = (width, height), env
        self._started = False

    def __call__(self, *words, data=None):
        command = ["tmux", "-u", "-f", os.devnull, "-S", f"{self._folder}/socket", *map(str, words)]
        return subprocess.run(command, input=data, capture_output=True, text=True, check=True, env=self._env).stdout

    def start(self, *arguments, cwd=".", **variables):
        """Runs `atomic`, then reports its exit status and the state of the terminal."""
        command = shlex.join(
            ["env", *(f"{k}={v}" for k, v in variables.items()), sys.executable, "-m", "atomic", *arguments]
        )
        script = f'was=$(stty -g); {command}; s=$?; [ "$was" = "$(stty -g)" ] && echo "exit $s, restored"; exec cat'
        if self._started:
            self("respawn-pane", "-k", "-c", os.path.abspath(cwd), "sh", "-c", script)
        else:
            width, height = self._size
            self("new-session", "-d", "-x", width, "-y", height, "-c", os.path.abspath(cwd), "sh", "-c", script)
            self("set", "-g", "status", "off", ";", "set", "-g", "set-clipboard", "on")
            self.resize(width, height)
        self._started = True
        self.until(lambda screen: screen.strip())  # What is typed before the first frame is dropped.

    @property
    def pid(self):
        """The app's."""
        shell = self("display", "-p", "#{pane_pid}").strip()
        return int(subprocess.run(["pgrep", "-P", shell], capture_output=True, text=True).stdout.split()[0])

    def resize(self, width, height):
        self("resize-window", "-x", width, "-y", height)

    def screen(self, colours=False):
        return self("capture-pane", "-p", *(["-e", "-N"] if colours else []))

    def until(self, condition, timeout=45):
        deadline = time.monotonic() + timeout
        while not condition(screen := self.screen()):
            assert time.monotonic() < deadline, f"The screen never got there:\n{screen}"
            time.sleep(0.03)
        return screen

    def sees(self, *texts, without=()):
        return self.until(lambda screen: all(t in screen for t in texts) and not any(t in screen for t in without))

    def press(self, *keys):
        self("send-keys", *keys)

    def type(self, text):
        self("send-keys", "-l", "--", text)

    def enter(self, text):
        self.type(text + "\r")

    def paste(self, text):
        self("load-buffer", "-", data=text)
        self("paste-buffer", "-p", "-d")

    def place(self, text):
        """The column and row at which text stands, counted from 1."""
        rows = self.sees(text).split("\n")
        return next((row.index(text) + 1, y) for y, row in enumerate(rows, 1) if text in row)

    def click(self, text):
        x, y = self.place(text)
        self.type(f"\x1b[<0;{x};{y}M\x1b[<0;{x};{y}m")

    def close(self):
        with contextlib.suppress(subprocess.CalledProcessError):
            self("kill-server")
        shutil.rmtree(self._folder)


def configure(name, text):
    """Writes one of the user's own files."""
    path = agent_dir() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def feed_and_cancel_the_task(app):
    """For a background command that echoes each line after `got-`."""
    for keys, shown in [("/tasks", "is running"), ("", "Send it a line"), ("s", "Its input"), ("hi", "got-hi")]:
        app.enter(keys)
        app.sees(shown)
    app.enter("c")
    app.sees("Cancel this command?")
    app.enter("y")
