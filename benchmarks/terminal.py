"""A command on a pseudo-terminal. Linux only."""

import contextlib
import os
import pty
import re
import select
import subprocess
import termios
import time
from pathlib import Path

PATIENCE = 60
F2, UP, PAGE_UP, BACK = "\x1bOQ", "\x1b[A", "\x1b[5~", "\x18"
_NOT_ON_SCREEN = re.compile(rb"\x1b\[[0-9;]*m|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)")
"""Styles, and the window's title and notifications, which may give a text before the screen does."""


class Terminal:
    def __init__(self, command: list[str], folder: str | None = None) -> None:
        self._ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (40, 120))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        env = os.environ | {"TERM": "xterm-256color"}
        self.process = subprocess.Popen(command, cwd=folder, env=env, start_new_session=True, **streams)
        os.close(theirs)

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_error: object) -> None:
        self.process.terminate()
        self.finish()
        os.close(self._ours)

    def finish(self) -> None:
        with contextlib.suppress(OSError):  # The command has closed its end.
            self.read(PATIENCE)
        self.process.wait()

    def read(self, seconds: float, until: str | None = None) -> None:
        seen, deadline = b"", time.perf_counter() + seconds
        while not (until and until.encode() in seen):
            if not select.select([self._ours], [], [], max(0, deadline - time.perf_counter()))[0]:
                if until:
                    raise TimeoutError(f"The terminal never showed {until!r}. Its last bytes: {seen[-1000:]!r}")
                return
            seen = _NOT_ON_SCREEN.sub(b"", seen[-200:] + os.read(self._ours, 1 << 16))

    def send(self, keys: str, until: str) -> float:
        """Milliseconds until the text is drawn."""
        began = time.perf_counter()
        os.write(self._ours, keys.encode())
        self.read(PATIENCE, until)
        return 1000 * (time.perf_counter() - began)

    def echo_delays(self, keys: int, gap: float) -> list[float]:
        delays = []
        for number in range(keys):
            letter = chr(0x4E00 + number)  # Each is new, so that no redrawn row can pass for its echo.
            delays.append(self.send(letter, letter))
            self.read(gap)
        return delays

    def cpu_percent(self, seconds: float) -> float:
        def used() -> int:
            tasks = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
            return sum(int(task.read_text().split()[0]) for task in tasks)

        before = used()
        self.read(seconds)
        return round(max(0, used() - before) / seconds / 1e7, 2)
