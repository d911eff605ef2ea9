import contextlib
import signal
import sqlite3
import sys
import time
import types

import pytest
import trio

import atomic
from atomic import workflow
from atomic.actors.chat.store import ChatStore
from atomic.agent.tools.function import function_tool
from atomic.journal.chats import SessionInfo, StoredChat
from atomic.journal.events import Warned
from atomic.journal.sqlite import SqliteStore
from atomic.testing import ScriptedModel, call
from tests.support import eventually, finish, step_is


async def nothing(): ...


@workflow
async def steps(ctx, count: int, concurrency: int = 1):
    await ctx.map(lambda _: ctx.tool("step", nothing), range(count), concurrency)


class Counting(SqliteStore):
    syncs = 0
    on_loop = 0
    delay = 0

    def write(self, writes, *, sync, wait):
        self.syncs += sync
        self.on_loop += not wait
        time.sleep(self.delay * sync)
        return super().write(writes, sync=sync, wait=wait)


@pytest.fixture
def store(journal):
    opened = Counting(str(journal))
    yield opened
    opened.close()


async def test_a_step_in_a_row_costs_one_sync_and_parallel_steps_share_theirs(store):
    await atomic.run(steps, {"count": 50}, journal=store)
    assert store.syncs == 50 + 2
    store.syncs, store.delay = 0, 0.01
    await atomic.run(steps, {"count": 500, "concurrency": 500}, journal=store)
    assert store.syncs < 250


async def test_a_slow_disk_is_never_written_from_the_event_loop(store):
    store.delay = 0.01
    await atomic.run(steps, {"count": 5}, journal=store)
    assert store.on_loop == 0


async def test_one_slow_sync_does_not_keep_a_long_fork_off_the_event_loop(store, monkeypatch):
    @workflow
    async def chain(ctx):
        await go.wait()
        for _ in range(40):
            await ctx.sleep(0)  # Reused tool nodes would share one commit.

    monkeypatch.setattr("atomic.actors.journal_writer.COMMITS_BETWEEN_PROBES", 10)
    async with atomic.open_runtime(journal=store) as runtime:
        (go := trio.Event()).set()
        run = await finish(runtime, chain)
        go = trio.Event()
        monkeypatch.setattr("atomic.actors.journal_writer.FAST_COMMIT_SECONDS", -1)
        fork = await runtime.fork(run.run_id)
        monkeypatch.setattr("atomic.actors.journal_writer.FAST_COMMIT_SECONDS", 600)
        store.on_loop = 0
        go.set()
        await runtime.wait(fork.run_id)
    assert store.on_loop > 20


async def test_a_run_waits_for_another_processs_write_lock_while_the_runtime_stays_live(runtime, journal, monkeypatch):
    release = trio.Event()
    clock = types.SimpleNamespace(now=0)

    def sleep(_seconds):
        clock.now = min(clock.now + 1, 60)  # Far past SQLite's own five seconds.
        time.sleep(0.001)

    @workflow
    async def held(ctx):
        await ctx.tool("wait", release.wait)

    run_id = await runtime.start(held)
    await step_is(runtime, run_id, "wait", "running")
    other = sqlite3.connect(journal, isolation_level=None)
    monkeypatch.setattr("atomic.journal.sqlite.time", types.SimpleNamespace(monotonic=lambda: clock.now, sleep=sleep))
    other.execute("begin immediate")
    release.set()
    await eventually(lambda: clock.now == 60)
    assert (await runtime.get_run(run_id)).nodes[0].status == "running"
    other.close()
    assert (await runtime.wait(run_id)).status == "completed"


async def test_a_write_lock_that_outlasts_the_lease_does_not_stop_a_long_step(journal, monkeypatch, effects):
    class Locked(SqliteStore):
        def _renew(self):
            try:
                super()._renew()
            except atomic.WorkflowRunStorageError:
                effects.append("refused")
                raise

    release = trio.Event()

    @workflow
    async def long(ctx):
        await ctx.tool("wait", release.wait)

    monkeypatch.setattr("atomic.values.limits.SQLITE_LOCK_SECONDS", 0.02)
    with contextlib.closing(Locked(str(journal), 0.04)) as store:
        async with atomic.open_runtime(journal=store) as runtime:
            run_id = await runtime.start(long)
            await step_is(runtime, run_id, "wait", "running")
            with contextlib.closing(sqlite3.connect(journal, isolation_level=None, timeout=60)) as other:
                other.execute("begin immediate")
                await eventually(lambda: len(effects) > 8)
            release.set()
            assert (await runtime.wait(run_id)).status == "completed"


async def test_a_displaced_run_starts_nothing_and_does_not_fail_the_others_in_its_batch(runtime, journal, effects):
    release = trio.Event()

    @workflow
    async def two(ctx, name: str):
        await release.wait()
        await ctx.tool("next", effects.append, name)

    lost, kept = [await runtime.start(two, {"name": name}) for name in ("lost", "kept")]
    with sqlite3.connect(journal) as other:
        other.execute("update runs set fence = fence + 1, owner = null where run_id = ?", (lost,))
    release.set()
    assert (await runtime.wait(kept)).status == "completed"
    await eventually(lambda: not runtime.host.runs.value)
    assert (effects, (await runtime.get_run(lost)).nodes) == (["kept"], ())


async def test_one_damaged_run_is_named_and_hides_no_other(runtime, journal):
    damaged, whole = [(await finish(runtime, steps, {"count": 1})).run_id for _ in range(2)]
    with sqlite3.connect(journal) as other:
        other.execute("update events set body = cast('{' as blob) where id = 3")
        other.execute("update runs set summary = null")
    with pytest.raises(atomic.WorkflowRunStorageError, match=f"{damaged}.*damaged"):
        await runtime.resume(damaged)
    assert [(run.run_id, run.status) for run in await runtime.list_runs()] == [
        (whole, "completed"),
        (damaged, "failed"),
    ]
    await runtime.delete(damaged)


@pytest.mark.parametrize(
    ("sql", "complaint"),
    [(None, "not a database"), ("create table mine (a)", "no journal"), ("pragma user_version = 99", "newer version")],
)
async def test_a_file_that_this_version_must_not_touch_is_refused_by_name_and_left_alone(journal, sql, complaint):
    if sql is None:
        journal.write_text("notes\n" * 100)
    else:
        if "version" in sql:
            SqliteStore(str(journal)).close()
        other = sqlite3.connect(journal, isolation_level=None)
        other.execute(sql)
        other.close()
    before = journal.read_bytes()
    with pytest.raises(atomic.WorkflowRunStorageError, match=f"{journal}.*{complaint}"):
        await atomic.run(steps, {"count": 1}, journal=journal)
    assert journal.read_bytes() == before


class Interrupted(SqliteStore):
    """Is interrupted in the commit of the tenth step's start, which that step's own task makes."""

    starts = 0

    def write(self, writes, *, sync, wait):
        self.starts += not sync
        if self.starts == 10 and not sync:
            self.interrupt()
        return super().write(writes, sync=sync, wait=wait)


@workflow
async def in_a_row(ctx):
    for _ in range(20):
        await ctx.tool("step", nothing)


@pytest.mark.parametrize("interrupt", [lambda: signal.raise_signal(signal.SIGINT), sys.exit], ids=["ctrl-c", "exit"])
def test_an_interrupt_in_the_middle_of_a_commit_leaves_the_run_whole(journal, monkeypatch, interrupt):
    monkeypatch.setattr("atomic.actors.journal_writer.FAST_COMMIT_SECONDS", 600)
    with contextlib.closing(Interrupted(str(journal))) as store:
        store.interrupt = interrupt
        with pytest.raises(atomic.WorkflowRunStorageError if interrupt is sys.exit else KeyboardInterrupt):
            trio.run(lambda: atomic.run(in_a_row, journal=store, key="k"))
        run = trio.run(lambda: atomic.run(in_a_row, journal=store, key="k"))
    assert (run.status, len(run.nodes)) == ("completed", 20)


async def test_a_run_that_failed_to_write_adds_nothing_to_its_release(runtime):
    run_id = await runtime.start(steps, {"count": 1}, queue=True)
    async with runtime.host.claiming(run_id) as log:
        before = log.store.count(run_id)
        log.failure = atomic.WorkflowRunStorageError("The disk is full.")
        log.expects_more = lambda: log.append(Warned(0, "test", "late"))  # Just before the release is committed.
    assert (log.store.count(run_id), log.store.find(run_id, "")[0].owner) == (before, None)


async def test_a_key_that_is_not_unicode_is_refused_and_fails_no_other_launch(runtime):
    async def refused():
        with pytest.raises(atomic.InvalidInput, match="not valid Unicode"):
            await runtime.start(steps, {"count": 1}, key="a\udcff")

    async with trio.open_nursery() as nursery:
        nursery.start_soon(refused)
        for _ in range(5):
            nursery.start_soon(finish, runtime, steps, {"count": 1})
    assert [run.status for run in await runtime.list_runs()] == ["completed"] * 5


async def test_on_a_fast_disk_a_reply_is_synced_before_its_calls_run_and_their_results_share_syncs(store, monkeypatch):
    monkeypatch.setattr("atomic.actors.journal_writer.FAST_COMMIT_SECONDS", 600)
    syncs_when_asked, syncs_when_called = [], []

    def script(_request):
        syncs_when_asked.append(store.syncs)
        return [call("look")] * 40 if len(syncs_when_asked) == 1 else "Done."

    async def look() -> None:
        syncs_when_called.append(store.syncs)

    @workflow
    async def flow(ctx):
        await ctx.task("work", "Go.", custom_tools=[function_tool(look, concurrent=True)])

    no_checkpoints = {"workflows": {"snapshots": False}}  # A call that may write also commits that it has begun.
    await atomic.run(flow, journal=store, models=[ScriptedModel(script)], settings=no_checkpoints)

    assert syncs_when_asked[0] < min(syncs_when_called)
    assert max(syncs_when_called) < syncs_when_asked[1]
    assert syncs_when_asked[1] - min(syncs_when_called) < 20


async def test_on_a_fast_disk_a_call_that_could_not_be_recorded_never_runs(store, monkeypatch):
    monkeypatch.setattr("atomic.actors.journal_writer.FAST_COMMIT_SECONDS", 600)
    ran = []

    def fail(*_writes, **_options):
        raise OSError("The disk is full")

    def script(_request):
        monkeypatch.setattr(store, "write", fail)
        return call("look")

    async def look() -> None:
        ran.append("look")

    @workflow
    async def flow(ctx):
        await ctx.task("work", "Go.", custom_tools=[look])

    with pytest.raises(atomic.WorkflowRunStorageError, match="The disk is full"):
        await atomic.run(flow, journal=store, models=[ScriptedModel(script)])
    assert not ran


async def test_a_damaged_chat_that_could_not_be_opened_can_be_deleted(runtime, journal):
    chats = ChatStore.in_journal(runtime.host.writer, runtime.host.owner, "shop", time.time)
    await chats.add("one", StoredChat(SessionInfo(id="one"), []))
    with contextlib.closing(sqlite3.connect(journal)) as other, other:
        other.execute("update events set body = cast('{' as blob)")
    with pytest.raises(atomic.WorkflowRunStorageError, match="damaged"):
        async with chats.open("one"):
            pass
    assert [info.id for info in await chats.infos()] == ["one"]
    await chats.delete("one")
    assert await chats.infos() == []


async def test_a_run_whose_notices_cannot_be_made_stops_alone_and_can_be_resumed(runtime):
    def notices_for(state, events):
        if state.nodes and state.created.label == "unlucky":
            raise ValueError("A bug.")
        return []

    runtime.host.writer.notices_for = notices_for
    unlucky = await runtime.start(steps, {"count": 3}, label="unlucky")
    with pytest.raises(atomic.WorkflowRunStorageError, match="A bug"):
        await runtime.wait(unlucky)
    assert (await finish(runtime, steps, {"count": 3})).status == "completed"
    runtime.host.writer.notices_for = None
    await runtime.resume(unlucky)
    assert (await runtime.wait(unlucky)).status == "completed"
