"""Times the terminal app on a pseudo-terminal: first frame, key to screen under load, and idle CPU. Linux only.

Prints one JSON object. Run it with `python benchmarks/app.py`.
"""

import contextlib
import json
import os
import pty
import select
import statistics
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path

from atomic.testing import Reply, serve_model

STARTS, STAGES, KEYS, IDLE_SECONDS = 5, 20, 300, 5
TARGETS = {"firstFrameMs": 500, "keyToScreenP99Ms": 30, "idleCpuPercent": 1}
WORKFLOW = f"""
from atomic import workflow

@workflow
async def busy(ctx):
    await ctx.map(lambda number: ctx.task(f"stage-{{number}}", "Talk."), range({STAGES}), concurrency={STAGES})
"""
ANSWER = "Some **words** and `code`, as a model streams them, fifty pieces a second.\n\n" * 400


class App:
    def __init__(self, folder):
        self.terminal, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (40, 120))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        self.process = subprocess.Popen([sys.executable, "-m", "atomic"], cwd=folder, start_new_session=True, **streams)
        os.close(theirs)

    def read(self, seconds, until=None):
        seen, deadline = b"", time.perf_counter() + seconds
        while not (until and until.encode() in seen):
            if not select.select([self.terminal], [], [], max(0, deadline - time.perf_counter()))[0]:
                if until:
                    raise TimeoutError(f"The app never showed {until!r}.")
                return
            seen = seen[-100:] + os.read(self.terminal, 1 << 16)

    def send(self, keys, until):
        """Milliseconds until the text is on the screen."""
        began = time.perf_counter()
        os.write(self.terminal, keys.encode())
        self.read(60, until)
        return 1000 * (time.perf_counter() - began)

    def cpu_percent(self, seconds):
        def used():
            return sum(
                int(task.read_text().split()[0]) for task in Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
            )

        before = used()
        self.read(seconds)
        return round(max(0, used() - before) / seconds / 1e7, 2)

    def close(self):
        self.process.terminate()
        with contextlib.suppress(OSError):
            self.read(10)
        self.process.wait()
        os.close(self.terminal)


def starts(folder):
    frames, ready = [], []
    for _ in range(STARTS):
        began = time.perf_counter()
        with contextlib.closing(App(folder)) as app:
            app.read(60, "Message the agent")
            frames.append(1000 * (time.perf_counter() - began))
            app.read(60, "scripted/model")
            ready.append(1000 * (time.perf_counter() - began))
    return {"firstFrameMs": round(statistics.median(frames)), "sessionReadyMs": round(statistics.median(ready))}


def under_load(folder, server):
    with contextlib.closing(App(folder)) as app:
        app.read(60, "scripted/model")
        app.read(1)
        idle = app.cpu_percent(IDLE_SECONDS)
        app.send("/workflow busy.py\r", "BACKGROUND")
        while len(server.requests) < STAGES:
            app.read(0.1)
        app.send("\x1bOQ", "attach")
        app.send("\r", "fifty")
        delays = []
        for number in range(KEYS):
            letter = chr(0x4E00 + number)  # Each is new, so that no redrawn row can pass for its echo.
            delays.append(app.send(letter, letter))
            app.read(0.025)
        return {
            "keyToScreenP50Ms": round(statistics.median(delays), 1),
            "keyToScreenP99Ms": round(statistics.quantiles(delays, n=100)[98], 1),
            "streamingCpuPercent": app.cpu_percent(2),
            "idleCpuPercent": idle,
        }


def main():
    with tempfile.TemporaryDirectory() as home:
        os.environ.clear()
        os.environ.update(HOME=home, PATH=os.defpath, LANG="C.UTF-8", TERM="xterm-256color")
        Path(home, "busy.py").write_text(WORKFLOW)
        with serve_model(lambda _request: Reply(ANSWER, chunk=4, delay=0.02)) as server:
            server.write_models_json()
            figures = starts(home) | under_load(home, server)
    print(json.dumps({**figures, "stages": STAGES, "targets": TARGETS}, indent=2))


if __name__ == "__main__":
    main()
