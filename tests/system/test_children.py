"""The subprocesses that a sync tool's own code starts."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
import trio

import atomic
from atomic.system.processes import Processes
from tests.support import eventually, is_running, until, write_workflow

NESTED = "sleep 600 & echo $$ $! >pids.tmp; mv pids.tmp pids; wait"
"""A child with a child of its own."""


def pids():
    return [int(word) for word in Path("pids").read_text().split()] if Path("pids").exists() else []


@pytest.fixture
def noticed(monkeypatch):
    seen, register = [], Processes.kill_if_orphaned
    monkeypatch.setattr(Processes, "kill_if_orphaned", lambda self, pid: seen.append(pid) or register(self, pid))
    return seen


def test_a_sync_tools_child_and_its_descendants_end_when_atomic_is_killed(cli):
    flow = write_workflow(f"""
        import subprocess

        async def die():
            while not os.path.exists("pids"):
                await trio.sleep(0.01)
            await trio.sleep(0.1)  # The child is looked for at shorter intervals, by the same event loop.
            os.kill(os.getpid(), 9)

        def build():
            trio.from_thread.run_sync(trio.lowlevel.spawn_system_task, die)
            subprocess.run({NESTED!r}, shell=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

        @workflow
        async def builds(ctx):
            await ctx.tool("build", build)
    """)
    cli("run", flow, status=-signal.SIGKILL)
    cli.detached += pids()
    assert len(pids()) == 2
    until(lambda: not any(map(is_running, pids())))


async def test_closing_the_runtime_ends_the_child_of_a_call_that_it_abandons(journal, noticed):
    @atomic.workflow
    async def builds(ctx):
        await ctx.tool("build", lambda: subprocess.run(NESTED, shell=True).returncode)

    async with atomic.open_runtime(journal=journal) as runtime:
        await runtime.start(builds)
        await eventually(lambda: pids() and noticed)
    await eventually(lambda: not any(map(is_running, pids())))


async def test_a_child_that_a_finished_call_left_running_is_its_authors(journal, noticed):
    servers, may_return = [], trio.Event()

    def start_server():
        servers.append(subprocess.Popen(["sleep", "600"]))
        trio.from_thread.run(may_return.wait)

    @atomic.workflow
    async def serves(ctx):
        await ctx.tool("start", start_server)

    async with atomic.open_runtime(journal=journal) as runtime:
        run_id = await runtime.start(serves)
        await eventually(lambda: servers and noticed)
        may_return.set()
        assert (await runtime.wait(run_id)).status == "completed"
    with servers[0] as server:
        os.kill(server.pid, signal.SIGUSR1)
    assert server.returncode == -signal.SIGUSR1
