"""How long `atomic mcp` takes to start and to answer, over stdio: python benchmarks/mcp_server.py

It works in a scratch home, and prints one JSON object of medians in milliseconds. Start-up lasts until the client has
the list of tools. A launch lasts until the run has a process of its own.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

FLOW = """
from atomic import workflow

@workflow
async def flow(ctx):
    return await ctx.tool("step", abs, -1)
"""


def ask(server, method, **params):
    print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=server.stdin, flush=True)
    return json.loads(server.stdout.readline())["result"]


def act(server, action, **fields):
    result = ask(server, "tools/call", name="workflow", arguments={"action": action, **fields})
    if result["isError"]:
        raise RuntimeError(result)
    return json.loads(result["content"][0]["text"])


def measure(home, rounds):
    times = defaultdict(list)

    @contextlib.contextmanager
    def timed(name):
        began = time.perf_counter()
        yield
        times[name].append(1000 * (time.perf_counter() - began))

    Path(home, "flow.py").write_text(FLOW)
    options = {"cwd": home, "env": {"HOME": home, "PATH": os.defpath}, "text": True}
    for _ in range(rounds):
        with timed("startupMs"):
            command = [sys.executable, "-m", "atomic", "mcp"]
            server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
            ask(server, "initialize", protocolVersion="2025-11-25", capabilities={})
            ask(server, "tools/list")
        with server:
            with timed("launchMs"):
                run_id = act(server, "run", scriptPath="flow.py")["runId"]
            if (run := act(server, "await", runId=run_id))["result"] != 1:
                raise RuntimeError(run)
            for _ in range(50):
                with timed("inspectMs"):
                    act(server, "inspect", runId=run_id)
    return {name: round(statistics.median(each), 2) for name, each in times.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        print(json.dumps(measure(scratch, parser.parse_args().rounds)))
