"""Times keys in the graph, with the preview open, while 20 stages stream and a command prints 10 MB a second.

The command is first a shell step, which may print 64 MiB in all, and then an agent's, which may go on for longer. Each
key moves the focus onto it or off it, so the preview shows its output and a stage's words in turn. Linux only.

Prints one JSON object. Run it with `python -m benchmarks.preview`.
"""

import json
import os
import re
import statistics
import sys
import tempfile
from pathlib import Path

from atomic.testing import Reply, call, serve_model
from benchmarks.app import ANSWER, APP, STAGES
from benchmarks.terminal import F2, Terminal

SHELL_ROUNDS, SHELL_SECONDS, AGENT_SECONDS = 6, 6, 36
SECONDS_BETWEEN_KEYS = 0.1
TARGETS = {"keyToScreenP99Ms": 30}
TAB, BACK_TAB = "\t", "\x1b[Z"
FLOOD = r"""
import os, sys, time
open("start").read()
piece = ("\x1b[32mok\x1b[0m compiled " + "x" * 78 + "\n").encode() * 1000
began = time.monotonic()
for number in range(100 * int(sys.argv[1])):
    time.sleep(max(0, began + number / 100 - time.monotonic()))
    sys.stdout.buffer.write(piece)
sys.stdout.flush()
with open("took", "w") as file:
    print(time.monotonic() - began, file=file)
time.sleep(600)
"""
WORKFLOW = f"""
from atomic import workflow

@workflow
async def busy(ctx, by: str):
    async def work(number):
        if number:
            await ctx.task(f"stage-{{number}}", "Talk.")
        elif by == "shell":
            await ctx.shell("flood", "python3 flood.py {SHELL_SECONDS}")
        else:
            await ctx.task("flood", "Print.")

    await ctx.map(work, range({STAGES + 1}), concurrency={STAGES + 1})
"""


def reply(request):
    if request.messages[0].text.startswith("Print"):
        return call("bash", command=f"python3 flood.py {AGENT_SECONDS}")
    return Reply(ANSWER, chunk=4, delay=0.02)


def megabytes(app):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{app.process.pid}/status").read_text())[1]) / 1024


def one_round(folder, server, by):
    """Return each key's delay, the app's memory before the output and at each key, and how long the output took."""
    took = folder / "took"
    took.unlink(missing_ok=True)
    requests = len(server.requests)
    with Terminal(APP, str(folder)) as app:
        app.read(60, "scripted/model")
        app.send(f"/workflow busy.py by={by}\r", "BACKGROUND")
        while len(server.requests) < requests + STAGES:
            app.read(0.1)
        app.send(F2, "H flood")
        app.read(2)
        memory = [megabytes(app)]
        (folder / "start").write_text("")
        app.read(60, "compiled")
        delays = []
        while not (took.exists() and took.read_text()):
            # Only the caption has a step's name after a space at the start of a row, and it follows the focus.
            for key, caption in ((TAB, "H stage-1"), (BACK_TAB, "H flood")):
                delays.append(app.send(key, caption))
                app.read(SECONDS_BETWEEN_KEYS)
            memory.append(megabytes(app))
        return delays, memory, float(took.read_text())


def figures(rounds, seconds):
    delays = [delay for each, _, _ in rounds for delay in each]
    _, memory, _ = rounds[-1]
    return {
        "keys": len(delays),
        "keyToScreenP50Ms": round(statistics.median(delays), 1),
        "keyToScreenP99Ms": round(statistics.quantiles(delays, n=100, method="inclusive")[98], 1),
        "printedMbPerSecond": round(10 * seconds / max(took for _, _, took in rounds), 1),
        "printedMb": 10 * seconds,
        "memoryBeforeMb": round(memory[0]),
        "memoryHalfwayMb": round(memory[len(memory) // 2]),
        "memoryPeakMb": round(max(memory)),
    }


def main():
    with tempfile.TemporaryDirectory() as home:
        os.environ.clear()
        os.environ.update(HOME=home, PATH=f"{Path(sys.executable).parent}:{os.defpath}", LANG="C.UTF-8")
        folder = Path(home, "project")
        folder.mkdir()
        (folder / "busy.py").write_text(WORKFLOW)
        (folder / "flood.py").write_text(FLOOD)
        os.mkfifo(folder / "start")
        with serve_model(reply) as server:
            server.write_models_json()
            shell = figures([one_round(folder, server, "shell") for _ in range(SHELL_ROUNDS)], SHELL_SECONDS)
            agent = figures([one_round(folder, server, "agent")], AGENT_SECONDS)
    print(json.dumps({"shellStep": shell, "agentCommand": agent, "stages": STAGES, "targets": TARGETS}, indent=2))


if __name__ == "__main__":
    main()
