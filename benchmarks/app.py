"""Times the terminal app on a pseudo-terminal: first frame, key to screen under load, and idle CPU. Linux only.

Prints one JSON object. Run it with `python -m benchmarks.app`.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from atomic.testing import Reply, serve_model
from benchmarks.terminal import F2, Terminal

APP = [sys.executable, "-m", "atomic"]
STARTS, STAGES, KEYS, IDLE_SECONDS = 5, 20, 300, 5
TARGETS = {"firstFrameMs": 500, "keyToScreenP99Ms": 30, "idleCpuPercent": 1}
WORKFLOW = f"""
from atomic import workflow

@workflow
async def busy(ctx):
    await ctx.map(lambda number: ctx.task(f"stage-{{number}}", "Talk."), range({STAGES}), concurrency={STAGES})
"""
ANSWER = "Some **words** and `code`, as a model streams them, fifty pieces a second.\n\n" * 400


def starts(folder):
    frames, ready = [], []
    for _ in range(STARTS):
        began = time.perf_counter()
        with Terminal(APP, folder) as app:
            app.read(60, "Message the agent")
            frames.append(1000 * (time.perf_counter() - began))
            app.read(60, "scripted/model")
            ready.append(1000 * (time.perf_counter() - began))
    return {"firstFrameMs": round(statistics.median(frames)), "sessionReadyMs": round(statistics.median(ready))}


def under_load(folder, server):
    with Terminal(APP, folder) as app:
        app.read(60, "scripted/model")
        app.read(1)
        idle = app.cpu_percent(IDLE_SECONDS)
        app.send("/workflow busy.py\r", "BACKGROUND")
        while len(server.requests) < STAGES:
            app.read(0.1)
        app.send(F2, "attach")
        app.send("\r", "fifty")
        delays = app.echo_delays(KEYS, 0.025)
        return {
            "keyToScreenP50Ms": round(statistics.median(delays), 1),
            "keyToScreenP99Ms": round(statistics.quantiles(delays, n=100)[98], 1),
            "streamingCpuPercent": app.cpu_percent(2),
            "idleCpuPercent": idle,
        }


def main():
    with tempfile.TemporaryDirectory() as home:
        os.environ.clear()
        os.environ.update(HOME=home, PATH=os.defpath, LANG="C.UTF-8")
        Path(home, "busy.py").write_text(WORKFLOW)
        with serve_model(lambda _request: Reply(ANSWER, chunk=4, delay=0.02)) as server:
            server.write_models_json()
            figures = starts(home) | under_load(home, server)
    print(json.dumps({**figures, "stages": STAGES, "targets": TARGETS}, indent=2))


if __name__ == "__main__":
    main()
