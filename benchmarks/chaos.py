"""Three workers finish a queue while one is killed, one is frozen past its lease, and PostgreSQL crashes.

Run it with `python -m benchmarks.chaos [RUNS]`, after scripts/install-postgres.
"""

import collections
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trio

import atomic
from atomic.journal.encoding import decode_events
from atomic.journal.events import StepFinished, StepRestarted, StepStarted
from atomic.journal.postgres import PostgresStore
from tests.postgres.server import Server
from tests.support import until

PROGRAMS = Path(os.environ.get("ATOMIC_COUNTERPARTS") or Path.home() / ".cache/atomic/counterparts", "postgres/bin")
STEPS = 3
FLOW = f"""
import os
import trio
from atomic import workflow

async def work(name):
    with open("effects", "a") as file:
        print(name, file=file)
    await trio.sleep(0.1)
    while os.path.getsize("effects") > HALF * (len(name) + 1) and not os.path.exists("struck"):
        await trio.sleep(0.1)  # However slow the faults are to come, there is work left for them.

@workflow
async def ticket(ctx):
    for step in range({STEPS}):
        await ctx.tool("work", work, f"{{ctx.run_id}}/{{step}}")
"""


async def enqueue(url, folder, runs):
    async with atomic.open_runtime(journal=url, cwd=folder) as runtime:
        return [await runtime.start("flow.py", queue=True) for _ in range(runs)]


def audit(url, folder, run_ids):
    """Each execution must have a start of its own in the journal, and no start may follow the step's result."""
    executions = collections.Counter((folder / "effects").read_text().split())
    with contextlib.closing(PostgresStore(url)) as store:
        for run_id in run_ids:
            starts, finished = [], set()
            for event in decode_events(store.read(run_id)):
                if isinstance(event, StepStarted):
                    starts.append(1)
                elif isinstance(event, StepRestarted | StepFinished):
                    assert event.step not in finished, f"Run {run_id} went back to a finished step."
                    if isinstance(event, StepFinished):
                        finished.add(event.step)
                    else:
                        starts[event.step] += 1
            assert len(finished) == len(starts) == STEPS
            assert all(1 <= executions[f"{run_id}/{step}"] <= count for step, count in enumerate(starts)), run_id
    return executions.total() - len(executions)


def chaos(server, folder, runs, lease_seconds=20, concurrency=16):
    def count(test):
        return server.sql(f"select count(*) from atomic.runs where {test}")[0][0]

    def owner_of(worker):
        return server.sql(f"select id from atomic.owners where pid = {worker.pid}")

    def stop_at_work(worker, owner):
        def caught():
            worker.send_signal(signal.SIGSTOP)
            if not (held := count(f"owner = '{owner}' and status = 'running'")):
                worker.send_signal(signal.SIGCONT)
            return held

        until(caught)

    def seconds_until_adopted(owner):
        began = time.monotonic()
        until(lambda: not count(f"owner = '{owner}'"), 120)
        return round(time.monotonic() - began, 1)

    (folder / "flow.py").write_text(FLOW.replace("HALF", str(runs * STEPS // 2)))
    (folder / "settings.json").write_text(json.dumps({"workflows": {"leaseSeconds": lease_seconds}}))
    env = {"HOME": folder, "ATOMIC_CODING_AGENT_DIR": folder, "ATOMIC_WORKFLOW_JOURNAL_PATH": server.url}
    command = [sys.executable, "-m", "atomic", "worker", f"--concurrency={concurrency}"]
    server.sql("drop schema if exists atomic cascade")
    PostgresStore(server.url).close()
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(open(folder / "workers.log", "a"))
        workers = [stack.enter_context(subprocess.Popen(command, cwd=folder, env=env, stderr=log)) for _ in range(3)]
        for worker in workers:
            stack.callback(worker.kill)
        killed, frozen, _ = workers
        killed_id, frozen_id, _ = (until(lambda worker=worker: owner_of(worker))[0][0] for worker in workers)
        for worker in workers:  # So that the whole queue is there when they begin.
            worker.send_signal(signal.SIGSTOP)
        run_ids = trio.run(enqueue, server.url, folder, runs)
        for worker in workers:
            worker.send_signal(signal.SIGCONT)
        began = time.monotonic()

        until(lambda: count("status = 'completed'") >= runs // 10)
        stop_at_work(frozen, frozen_id)
        frozen_at = time.monotonic()
        stop_at_work(killed, killed_id)
        killed.kill()
        killed.wait()
        (folder / "struck").touch()
        report = {"secondsToAdoptKilled": seconds_until_adopted(killed_id)}
        until(lambda: count("status = 'completed'") >= runs // 3)
        report["unfinishedAtRestart"] = count("status <> 'completed'")
        server.crash()
        server.start()
        seconds_until_adopted(frozen_id)
        report["secondsToAdoptFrozen"] = round(time.monotonic() - frozen_at, 1)
        frozen.send_signal(signal.SIGCONT)
        until(lambda: count("status = 'completed' and owner is null") == runs, 600)
        report["seconds"] = round(time.monotonic() - began, 1)
        for worker in workers[1:]:
            worker.terminate()
        assert [worker.wait(60) for worker in workers[1:]] == [0, 0], (folder / "workers.log").read_text()
    return report | {"completed": runs, "cutOffStepsRepeated": audit(server.url, folder, run_ids)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Server(PROGRAMS) as private:
        os.environ["HOME"] = os.environ["ATOMIC_CODING_AGENT_DIR"] = f"{scratch}/home"
        print(json.dumps(chaos(private, Path(scratch).resolve(), int(sys.argv[1]) if sys.argv[1:] else 1000)))
