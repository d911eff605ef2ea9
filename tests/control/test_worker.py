import collections
import contextlib
import gc
import signal
from pathlib import Path

import pytest
import trio

import atomic
from atomic import workflow
from atomic.journal.sqlite import SqliteStore
from atomic.journal.state import RunState
from tests.cli.support import in_process
from tests.support import eventually, file_effects, finish, until, write_workflow


@pytest.fixture(autouse=True)
def quick_ticks(monkeypatch):
    monkeypatch.setattr("atomic.control.worker.POLL_SECONDS", 0.02)


@workflow
async def quick(ctx):
    return await ctx.tool("step", str, 1)


@workflow
async def asks(ctx):
    return await ctx.ui.confirm("Go?")


@contextlib.asynccontextmanager
async def a_worker(journal, *workflows, concurrency=True, **options):
    settings = {"worker": {"unloadSeconds": 0}}
    async with atomic.open_runtime(
        journal=journal, workflows=[quick, *workflows], worker=concurrency, settings=settings, **options
    ) as opened:
        yield opened


async def status_is(runtime, run_id, status):
    async def reached():
        run = await runtime.get_run(run_id)
        return run.status == status and not run.owner_pid

    await eventually(reached)


async def test_two_workers_run_each_queued_run_once_within_their_concurrency(runtime, journal):
    ran, now, most = [], collections.Counter(), collections.Counter()

    async def work(name, number):
        now[name] += 1
        most[name] = max(most[name], now[name])
        await trio.sleep(0.01)
        now[name] -= 1
        ran.append(number)

    @workflow
    async def numbered(ctx, number: int):
        await ctx.tool("work", work, ctx.deps, number)

    ids = [await runtime.start(numbered, {"number": number}, queue=True) for number in range(30)]
    async with (
        a_worker(journal, numbered, concurrency=3, deps="a"),
        a_worker(journal, numbered, concurrency=3, deps="b"),
    ):
        assert {(await runtime.wait(run_id)).status for run_id in ids} == {"completed"}
    assert (sorted(ran), max(most.values())) == (list(range(30)), 3)


async def test_a_waiting_run_leaves_memory_and_its_answer_wakes_it(runtime, journal):
    async with a_worker(journal, asks) as worker:
        run_id = await runtime.start(asks, queue=True)
        await status_is(runtime, run_id, "waiting")
        await eventually(lambda: not worker.host.runs.value)
        await runtime.answer(run_id, True)
        assert (await runtime.wait(run_id)).result is True


async def test_an_answer_that_races_an_unload_is_acted_on(runtime, journal):
    async with a_worker(journal, asks) as worker:
        for delay in range(6):
            run_id = (await finish(worker, asks)).run_id
            async with trio.open_nursery() as nursery:
                nursery.start_soon(runtime.answer, run_id, True)
                await trio.sleep(delay / 1000)
                await worker.unload(run_id)
            await status_is(runtime, run_id, "completed")


async def test_a_run_that_nobody_has_wakes_at_its_time(runtime, journal):
    @workflow
    async def naps(ctx):
        await ctx.sleep(0.5)

    run_id = await runtime.start(naps)
    await runtime.host.runs.value[run_id].log.watched.until(lambda state: state.status != "running")
    await runtime.unload(run_id)
    async with a_worker(journal, naps):
        assert (await runtime.wait(run_id)).status == "completed"


async def test_a_message_wakes_a_run_that_nobody_has(runtime, journal):
    @workflow
    async def listens(ctx):
        await ctx.receive("news")

    run_id = (await finish(runtime, listens)).run_id
    await runtime.unload(run_id)
    async with a_worker(journal, listens):
        await runtime.send(f"workflow:{run_id}/news", "hello")
        await status_is(runtime, run_id, "completed")


async def test_a_run_that_a_person_stopped_is_never_resumed(journal):
    async with atomic.open_runtime(journal=journal) as runtime:
        paused, quitted = [(await finish(runtime, asks)).run_id for _ in range(2)]
        await runtime.pause(paused)
        await runtime.quit(quitted)
        await runtime.answer(quitted, True)
    async with a_worker(journal, asks) as worker:
        await status_is(worker, await worker.start(quick, queue=True), "completed")
        assert [(await worker.get_run(each)).status for each in (paused, quitted)] == ["paused", "paused"]


async def test_what_it_has_no_definition_or_folder_for_stays_in_the_queue(runtime, journal, project):
    @workflow
    async def unknown(ctx): ...

    (project / ".atomic").mkdir()
    (folder := project / "gone").mkdir()
    ids = [await runtime.start(unknown, queue=True) for _ in range(20)]
    async with atomic.open_runtime(journal=journal, cwd=folder) as inside:
        ids.append(await inside.start(quick, queue=True))
    folder.rmdir()
    told = []
    async with a_worker(journal, concurrency=2, on_diagnostic=lambda _, text: told.append(text)):
        await status_is(runtime, await runtime.start(quick, queue=True), "completed")
    assert {(await runtime.get_run(each)).status for each in ids} == {"pending"}
    assert len(told) == 2 and "unknown" in told[0] and str(folder) in told[1]
    async with a_worker(journal, unknown, on_diagnostic=lambda *_: None):
        await status_is(runtime, ids[0], "completed")


async def test_a_worker_keeps_nothing_of_the_runs_that_it_has_finished(journal, own_heap):
    async with atomic.open_runtime(journal=journal) as producer:
        ids = {await producer.start(quick, queue=True) for _ in range(40)}
    async with a_worker(journal, concurrency=1) as worker:
        host = worker.host  # Reading the runs through the runtime would load them again.
        await eventually(lambda: len(host.store.list_runs(None, ["completed"], 100)) == 40 and not host.runs.value)
        last = await worker.start(quick, queue=True)  # The writer holds on to the runs of its last commit.
        await status_is(worker, last, "completed")
        gc.collect()
        assert not [each.run_id for each in gc.get_objects() if type(each) is RunState and each.run_id in ids]


def test_a_worker_drains_on_sigterm_and_releases_what_does_not_finish(cli):
    flow = write_workflow("""
        async def wait_for(name):
            effect(name)
            while not Path(name).exists():
                await trio.sleep(0.01)

        @workflow
        async def held(ctx, name: str):
            await ctx.tool("wait", wait_for, name)
    """)

    async def enqueue(*names):
        async with atomic.open_runtime() as runtime:
            return [await runtime.start(flow, {"name": name}, queue=True) for name in names]

    trio.run(enqueue, "soon")
    worker = cli.start("worker", "--drain", "10m")
    until(file_effects)
    worker.send_signal(signal.SIGTERM)
    next(line for line in worker.stderr if "Draining" in line)
    trio.run(enqueue, "never")
    Path("soon").touch()
    assert (worker.wait(60), file_effects()) == (0, ["soon"])
    worker = cli.start("worker", "--drain", "0")
    until(lambda: "never" in file_effects())
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(60) == 0
    assert [run["status"] for run in in_process.json("status")] == ["pending", "completed"]


def test_workers_give_up_on_a_run_that_keeps_killing_them_and_not_on_its_neighbour(cli, home):
    flow = write_workflow("""
        async def work(deadly):
            await trio.sleep(0.05 if deadly else 0.4)
            if deadly:
                os._exit(9)

        @workflow
        async def risky(ctx, deadly: bool):
            await ctx.tool("work", work, deadly)
    """)
    (home / ".atomic/agent").mkdir(parents=True)
    (home / ".atomic/agent/settings.json").write_text('{"worker": {"maxCrashes": 3}}')

    async def main():
        async with atomic.open_runtime() as runtime:
            for deadly in (True, False):
                await runtime.start(flow, {"deadly": deadly}, queue=True)
            worker, deaths = cli.start("worker"), 0
            while {(runs := await runtime.list_runs())[0].status, runs[1].status} - {"completed", "failed"}:
                if worker.poll() is not None:
                    worker, deaths = cli.start("worker"), deaths + 1
                await trio.sleep(0.02)
            return deaths, runs

    deaths, (neighbour, killer) = trio.run(main)
    assert (deaths, neighbour.status, killer.error.code, killer.resumable) == (3, "completed", "crash_loop", True)


class Unlucky(SqliteStore):
    """Its first write meets with trouble."""

    trouble = None

    def write(self, writes, *, sync, wait):
        trouble, self.trouble = self.trouble, None
        if trouble == "outage":
            raise atomic.WorkflowRunStorageError("The journal is away.")
        if trouble == "takeover":
            self._transact(lambda: self._change("update runs set fence = fence + 1, owner = null"))
        return super().write(writes, sync=sync, wait=wait)


@pytest.mark.parametrize("trouble", ["outage", "takeover"])
async def test_a_run_whose_start_could_not_be_written_is_soon_taken_again(runtime, journal, monkeypatch, trouble):
    monkeypatch.setattr("atomic.control.worker.RETRY_SECONDS", 3600)
    run_id = await runtime.start(quick, queue=True)
    with contextlib.closing(Unlucky(str(journal))) as store:
        store.trouble = trouble
        async with a_worker(store):
            await status_is(runtime, run_id, "completed")
