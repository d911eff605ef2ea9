import os
import shutil
import time

import pytest
import trio

import atomic
from atomic.actors.core.supervisor import RestartBudget, run_service
from atomic.control.opening import Dependencies
from atomic.control.worker import working
from atomic.journal.sqlite import SqliteStore
from tests.support import eventually, step_is


async def test_a_service_restarts_ever_later_until_its_budget_is_spent(autojump_clock):
    starts, said = [], []

    async def service():
        starts.append(trio.current_time())
        raise OSError("No room.")

    failure = await run_service("disk", service, lambda *parts: said.append(parts), RestartBudget(3, first_delay=1))
    assert (starts, type(failure)) == ([0, 1, 3, 7], OSError)
    assert said[:3] == [("disk", "It failed, and is being restarted. OSError: No room.")] * 3
    last_word = "It has failed 4 times within 60 seconds, and is not restarted again. OSError: No room."
    assert said[3:] == [("disk", last_word)]


async def test_rare_failures_never_spend_the_budget_and_a_service_that_returns_is_not_restarted(autojump_clock):
    lives = []

    async def service():
        await trio.sleep(61)
        lives.append(1)
        if len(lives) < 20:
            raise OSError

    assert await run_service("rare", service, lambda *_: None, RestartBudget(1)) is None
    assert len(lives) == 20


async def test_a_cancelled_service_has_not_failed(autojump_clock):
    with trio.move_on_after(1) as scope:
        await run_service("idle", trio.sleep_forever, lambda *said: pytest.fail(str(said)))
    assert scope.cancelled_caught


@atomic.workflow
async def asks(ctx):
    return await ctx.ui.confirm("Go?")


def fail_once(monkeypatch, owner, name):
    original = getattr(owner, name)

    def failing(*_arguments):
        monkeypatch.setattr(owner, name, original)
        raise RuntimeError("Out of order.")

    monkeypatch.setattr(owner, name, failing)


def restarted(name):
    return name, "It failed, and is being restarted. RuntimeError: Out of order."


@pytest.fixture
def said():
    return []


@pytest.fixture
def process(journal, said):
    def process(**options):
        return atomic.open_runtime(
            journal=journal, workflows=[asks], on_diagnostic=lambda *parts: said.append(parts), **options
        )

    return process


async def test_the_local_socket_restarts_and_its_run_can_be_answered_through_it(process, said, monkeypatch):
    fail_once(monkeypatch, trio.SocketListener, "accept")
    monkeypatch.setattr(SqliteStore, "post", lambda *_: pytest.fail("The request went to the inbox."))
    async with process() as owner, process() as other:
        run_id = (await owner.wait(await owner.start(asks))).run_id
        await eventually(lambda: said and os.path.exists(owner.host.owner.socket))
        await other.answer(run_id, True)
        assert ((await owner.wait(run_id)).result, said) == (True, [restarted("local socket")])


async def test_the_inbox_reader_restarts_and_finds_the_request_that_it_missed(process, said, monkeypatch):
    async with process() as owner, process() as other:
        run_id = (await owner.wait(await owner.start(asks))).run_id
        os.unlink(owner.host.owner.socket)
        fail_once(monkeypatch, SqliteStore, "collect")
        await other.answer(run_id, True)
        assert ((await owner.wait(run_id)).result, said) == (True, [restarted("inbox")])


@pytest.mark.parametrize(("service", "method"), [("scheduler", "schedules"), ("worker", "take")])
async def test_a_workers_services_restart_while_its_runs_go_on(process, said, monkeypatch, service, method):
    monkeypatch.setattr("atomic.control.worker.POLL_SECONDS", 0.02)
    behind = 86400

    def clock():
        return time.time() - behind

    async with process(worker=True, dependencies=Dependencies(clock=clock)) as runtime:
        earlier = (await runtime.wait(await runtime.start(asks))).run_id
        await runtime.schedule("asks", cron="@hourly", timezone="UTC")
        fail_once(monkeypatch, SqliteStore, method)
        await eventually(lambda: said)
        behind -= 3600

        async def fired():
            return (await runtime.schedules())[0]["lastRunId"]

        assert (await runtime.wait(await eventually(fired))).status == "waiting"
        await runtime.answer(earlier, True)
        assert ((await runtime.wait(earlier)).result, said) == (True, [restarted(service)])


async def test_a_worker_that_has_spent_its_budget_is_no_longer_waited_for(process, said, monkeypatch, mock_clock):
    monkeypatch.setattr(SqliteStore, "take", lambda *_: 1 / 0)
    mock_clock.rate = 5
    async with process() as runtime, working(runtime.host) as worker:
        await worker.gave_up.wait()
        assert "is not restarted again" in said[-1][1]
        assert (await runtime.wait(await runtime.start(asks, queue=True))).status == "pending"


@pytest.mark.parametrize("goes_on", [True, False])
async def test_a_run_stops_and_says_so_when_its_journal_is_deleted(process, journal, goes_on):
    deleted = trio.Event()

    @atomic.workflow
    async def long(ctx):
        await ctx.tool("work", deleted.wait if goes_on else trio.sleep_forever)
        await ctx.ui.confirm("Go?")

    async def delete():
        await trio.testing.wait_all_tasks_blocked(0.01)
        shutil.rmtree(journal.parent)
        deleted.set()

    async with process() as runtime, trio.open_nursery() as nursery:
        run_id = await runtime.start(long)
        await step_is(runtime, run_id, "work", "running")
        nursery.start_soon(delete)
        with pytest.raises(atomic.WorkflowRunStorageError, match="was deleted or replaced"):
            await runtime.wait(run_id)


async def test_a_listener_that_fails_is_reported_and_holds_up_no_run(process, said):
    def listener(_changes):
        raise RuntimeError("Out of order.")

    async with process() as runtime:
        with runtime.on_commits(listener):
            run_id = (await runtime.wait(await runtime.start(asks))).run_id
            await runtime.answer(run_id, True)
            assert (await runtime.wait(run_id)).result is True
    assert set(said) == {("runtime", "RuntimeError('Out of order.')")}


async def test_a_run_is_released_even_if_the_last_work_on_it_fails(process, said):
    async def fail(log):
        raise RuntimeError("Out of order.")

    async with process() as owner, process() as other:
        owner.host.before_release = [fail]
        run_id = (await owner.wait(await owner.start(asks))).run_id
        await owner.quit(run_id)
        await other.answer(run_id, True)
        await other.resume(run_id)
        assert (await other.wait(run_id)).result is True
    assert said == [("runtime", "RuntimeError('Out of order.')")]
