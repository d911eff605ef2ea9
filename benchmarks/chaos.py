"""Three workers finish a queue while one is killed, one is frozen past its lease, and PostgreSQL crashes.

Each worker has a home and a clone of its own, as on three hosts. Every fifth run edits and commits in a worktree.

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
from atomic.journal.state import fold
from tests.postgres.server import Server
from tests.support import until

PROGRAMS = Path(os.environ.get("ATOMIC_COUNTERPARTS") or Path.home() / ".cache/atomic/counterparts", "postgres/bin")
STEPS = 3
FLOW = f"""
import os
import trio
from atomic import workflow

async def work(name):
    with open("SHARED/effects", "a") as file:
        print(name, file=file)
    await trio.sleep(0.1)
    while os.path.getsize("SHARED/effects") > HALF * (len(name) + 1) and not os.path.exists("SHARED/struck"):
        await trio.sleep(0.1)  # However slow the faults are to come, there is work left for them.

@workflow
async def ticket(ctx):
    for step in range({STEPS}):
        await ctx.tool("work", work, f"{{ctx.run_id}}/{{step}}")

@workflow(worktree=True)
async def edit(ctx):
    await ctx.shell("begin", f"echo {{ctx.run_id}} > draft-0")
    for step in range({STEPS}):
        # Each step commits the draft before it, and leaves a longer one uncommitted. It is safe to repeat.
        old, new = f"draft-{{step}}", f"draft-{{step + 1}}"
        commit = f"git add {{old}}; git diff --cached --quiet || git commit -qm {{old}}"
        await ctx.shell("edit", f"set -e; cd {{ctx.cwd}}; cat {{old}} > {{new}}; echo {{step}} >> {{new}}; {{commit}}")
        await ctx.tool("work", work, f"{{ctx.run_id}}/{{step}}")
    return str(ctx.cwd)
"""
GIT_CONFIG = "[user]\nname = Chaos\nemail = chaos@example.com\n"


def git(folder, *words):
    identity = ["-c", "user.name=Chaos", "-c", "user.email=chaos@example.com"]
    return subprocess.run(["git", "-C", folder, *identity, *words], check=True, capture_output=True, text=True).stdout


def make_hosts(folder, runs, lease_seconds):
    """Return the homes of three hosts. Each has a clone of the project, in `shop`."""
    origin = folder / "origin"
    origin.mkdir()
    (origin / "flow.py").write_text(FLOW.replace("HALF", str(runs * STEPS // 2)).replace("SHARED", str(folder)))
    (origin / ".gitignore").write_text("__pycache__\n")
    (origin / ".atomic").mkdir()
    (origin / ".atomic/settings.json").write_text(json.dumps({"project": "shop"}))
    git(origin, "init", "-q")
    git(origin, "add", ".")
    git(origin, "commit", "-qm", "First")
    homes = [folder / f"host-{number}" for number in range(3)]
    for home in homes:
        git(folder, "clone", "-q", origin, home / "shop")
        (home / ".gitconfig").write_text(GIT_CONFIG)
        (home / "agent").mkdir()
        (home / "agent/trust.json").write_text(json.dumps({str(home / "shop"): True}))
        (home / "agent/settings.json").write_text(json.dumps({"workflows": {"leaseSeconds": lease_seconds}}))
    return homes


async def enqueue(url, folder, runs):
    async with atomic.open_runtime(journal=url, cwd=folder, settings={"project": "shop"}) as runtime:
        names = ["ticket" if number % 5 else "edit" for number in range(runs)]
        return [await runtime.start(f"flow.py:{name}", queue=True) for name in names]


def audit_tree(run_id, tree):
    """The worktree in which a run ended must have all its commits, and the last draft, and nothing else."""
    drafts = {f"draft-{number}": [run_id, *map(str, range(number))] for number in range(STEPS + 1)}
    assert {path.name: path.read_text().split() for path in tree.glob("draft-*")} == drafts, run_id
    *committed, last = drafts
    assert git(tree, "log", "--reverse", "--format=%s").split() == ["First", *committed], run_id
    assert git(tree, "status", "--porcelain") == f"?? {last}\n", run_id


def audit(url, folder, run_ids):
    """Each execution must have a start of its own in the journal, and no start may follow the step's result."""
    executions = collections.Counter((folder / "effects").read_text().split())
    moved = 0
    with contextlib.closing(PostgresStore(url)) as store:
        for run_id in run_ids:
            starts, finished = [], set()
            events = decode_events(store.read(run_id))
            for event in events:
                if isinstance(event, StepStarted):
                    starts.append(1)
                elif isinstance(event, StepRestarted | StepFinished):
                    assert event.step not in finished, f"Run {run_id} went back to a finished step."
                    if isinstance(event, StepFinished):
                        finished.add(event.step)
                    else:
                        starts[event.step] += 1
            state = fold(events)
            work = [starts[node.index] for node in state.nodes if node.start.name == "work"]
            assert (len(finished), len(work)) == (len(starts), STEPS)
            assert all(1 <= executions[f"{run_id}/{step}"] <= count for step, count in enumerate(work)), run_id
            if state.created.name == "edit":
                audit_tree(run_id, Path(state.last.result))
                moved += any(tree.copy for tree in state.files.worktrees.values())
    return {"cutOffStepsRepeated": executions.total() - len(executions), "worktreesMoved": moved}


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

    def start_worker(home, log):
        command = [sys.executable, "-m", "atomic", "worker", f"--concurrency={concurrency}"]
        env = {"HOME": home, "ATOMIC_CODING_AGENT_DIR": home / "agent", "ATOMIC_WORKFLOW_JOURNAL_PATH": server.url}
        return subprocess.Popen(command, cwd=home / "shop", env=env | {"PATH": os.environ["PATH"]}, stderr=log)

    homes = make_hosts(folder, runs, lease_seconds)
    server.sql("drop schema if exists atomic cascade")
    PostgresStore(server.url).close()
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(open(folder / "workers.log", "a"))
        workers = [stack.enter_context(start_worker(home, log)) for home in homes]
        for worker in workers:
            stack.callback(worker.kill)
        killed, frozen, _ = workers
        killed_id, frozen_id, _ = (until(lambda worker=worker: owner_of(worker))[0][0] for worker in workers)
        for worker in workers:  # So that the whole queue is there when they begin.
            worker.send_signal(signal.SIGSTOP)
        run_ids = trio.run(enqueue, server.url, folder / "origin", runs)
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
    return report | {"completed": runs} | audit(server.url, folder, run_ids)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Server(PROGRAMS) as private:
        os.environ["HOME"] = os.environ["ATOMIC_CODING_AGENT_DIR"] = f"{scratch}/home"
        print(json.dumps(chaos(private, Path(scratch).resolve(), int(sys.argv[1]) if sys.argv[1:] else 1000)))
