"""What limits each store: commits a second, and the steps and runs that they carry.

`python -m benchmarks.commits` prints JSON, after scripts/install-postgres.
"""

import json
import os
import statistics
import tempfile
import time

import trio

import atomic
from benchmarks.chaos import PROGRAMS
from tests.postgres.server import Server


async def nothing(): ...


@atomic.workflow
async def steps(ctx, count: int):
    for _ in range(count):
        await ctx.tool("step", nothing)


async def start(runtime, runs, count, **options):
    async with trio.open_nursery() as nursery:
        for _ in range(runs):
            nursery.start_soon(lambda: runtime.start(steps, {"count": count}, **options))


async def drained(runtime):
    while runtime.host.store.list_runs(runtime.host.project, ["pending"], 1) or runtime.host.runs.value:
        await trio.sleep(0.01)


async def measure(journal):
    seconds = {}
    async with atomic.open_runtime(journal=journal) as runtime:
        for name, runs, count in (("one", 1, 500), ("many", 200, 10)):
            began = time.perf_counter()
            await start(runtime, runs, count)
            await runtime.host.runs.until(lambda hosted: not hosted)
            seconds[name] = time.perf_counter() - began
        await start(runtime, 500, 1, queue=True)
    began = time.perf_counter()
    async with atomic.open_runtime(journal=journal, workflows=[steps], worker=True) as runtime:
        await drained(runtime)
    return {
        "commits": 2 * 500 / seconds["one"],
        "one": 500 / seconds["one"],
        "many": 2000 / seconds["many"],
        "queued": 500 / (time.perf_counter() - began),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Server(PROGRAMS) as server:
        os.environ["HOME"] = os.environ["ATOMIC_CODING_AGENT_DIR"] = scratch
        os.chdir(scratch)
        report = {}
        for store, journal in {"sqlite": "journal.sqlite", "postgres": server.url}.items():
            rounds = [trio.run(measure, journal) for _ in range(3)]
            report[store] = {figure: round(statistics.median(each[figure] for each in rounds)) for figure in rounds[0]}
        print(json.dumps(report))
