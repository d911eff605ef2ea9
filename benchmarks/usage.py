"""How long `atomic usage` takes over many runs.

`python -m benchmarks.usage [RUNS]` prints JSON, after scripts/install-postgres: for each store and grouping, the
seconds of the call in Python and of the whole command, and the command's own CPU time.
"""

import contextlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import typing
import uuid

import msgspec
import trio

import atomic
from atomic.control.host import summary_of
from atomic.journal.encoding import decode_events, encode_event
from atomic.journal.spending import DAY, Grouping
from atomic.journal.state import fold
from atomic.journal.store import EVENTS, Lease, Write
from atomic.testing import ScriptedModel
from benchmarks.chaos import PROGRAMS
from tests.postgres.server import Server

STAGES = ("plan", "implement", "review")
WORKFLOWS = 10
DAYS = 365
ROUNDS = 3
RUNS_IN_A_COMMIT = 1000


@atomic.workflow
async def sample(ctx):
    for name in STAGES:
        await ctx.task(name, "Work.", model=f"scripted/{name}")


async def fill(runtime, runs):
    """Store copies of one real run, with other ids, names and times. Of its events they have only the first."""
    host = runtime.host
    run = await runtime.wait(await runtime.start(sample))
    state = fold(decode_events(host.store.read(run.run_id)))
    summary = summary_of(state)[0]
    for first in range(1, runs, RUNS_IN_A_COMMIT):
        writes = []
        for number in range(first, min(first + RUNS_IN_A_COMMIT, runs)):
            at = time.time() - DAYS * DAY * (1 - number / runs)
            name = f"workflow-{number % WORKFLOWS}"
            created = msgspec.structs.replace(state.created, run_id=str(uuid.uuid4()), name=name, at=at)
            write = Write(Lease(created.run_id, host.owner), [(EVENTS, encode_event(created))], created, "completed")
            write.release, write.due, write.asking = summary, None, False
            write.expenses = [each._replace(workflow=name, at=at) for each in state.expenses.values()]
            writes.append(write)
        host.store.write(writes, sync=False, wait=True)


def time_command(*words):
    """Return the seconds that a command took, and its CPU time."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "atomic", *words], check=True, capture_output=True)
    seconds = time.perf_counter() - began
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


async def measure(runs, journal):
    models = [ScriptedModel(["Done."], name=f"scripted/{name}") for name in STAGES]
    results = {}
    async with atomic.open_runtime(journal=journal, models=models) as runtime:
        await fill(runtime, runs)
        assert sum(row.runs for row in await runtime.usage()) == runs
        for by in typing.get_args(Grouping):
            rounds = []
            for _ in range(ROUNDS):
                began = time.perf_counter()
                await runtime.usage(by=by)
                rounds.append((time.perf_counter() - began, *time_command("usage", "--by", by, "--journal", journal)))
            medians = (round(statistics.median(each), 3) for each in zip(*rounds, strict=True))
            results[by] = dict(zip(("python", "command", "commandCpu"), medians, strict=True))
    return results


def main():
    runs = int(sys.argv[1]) if sys.argv[1:] else 100_000
    with tempfile.TemporaryDirectory() as folder, Server(PROGRAMS) as server, contextlib.chdir(folder):
        os.environ["HOME"] = folder
        journals = {"sqlite": f"{folder}/journal.sqlite", "postgres": server.url}
        print(json.dumps({store: trio.run(measure, runs, journal) for store, journal in journals.items()}))


if __name__ == "__main__":
    main()
