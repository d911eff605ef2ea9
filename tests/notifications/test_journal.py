"""What processes that share a journal agree on. tests/postgres runs these on PostgreSQL too."""

import time

import atomic
from atomic import workflow
from atomic.control.opening import Dependencies
from atomic.notifications import service
from tests.support import eventually, finish

SETTINGS = {"notify": [{"url": "$PING"}]}


@workflow
async def ship(ctx):
    return await ctx.ui.confirm("Ship it?")


async def test_a_notice_that_was_refused_is_sent_once_by_one_of_the_next_processes(journal, receiver):
    receiver.status = 500
    async with atomic.open_runtime(journal=journal, settings=SETTINGS) as runtime:
        await finish(runtime, ship)
    assert receiver.attempts and not receiver.taken

    receiver.status = 200
    options = {"journal": journal, "settings": SETTINGS, "dependencies": Dependencies(lambda: time.time() + 1000)}
    async with atomic.open_runtime(worker=True, **options), atomic.open_runtime(worker=True, **options):
        await receiver.got(1)
    assert len(receiver.taken) == 1 and "Ship it?" in receiver.taken[0]


async def test_a_receiver_that_hangs_holds_up_no_run_and_loses_no_notice(journal, receiver, monkeypatch):
    monkeypatch.setattr(service, "CLOSING_SECONDS", 0)
    receiver.status = None
    settings = {"notify": [{"url": "$PING", "on": ["question", "completed"]}]}
    async with atomic.open_runtime(journal=journal, settings=settings) as runtime:
        run = await finish(runtime, ship)
        await eventually(lambda: receiver.attempts)
        await runtime.answer(run.run_id, True)
        assert (await runtime.wait(run.run_id)).status == "completed"
    receiver.status = 200
    async with atomic.open_runtime(journal=journal, settings=settings, worker=True):
        (message,) = await receiver.got(1)
    assert "is done" in message  # The question has been answered, so nobody is told of it.
