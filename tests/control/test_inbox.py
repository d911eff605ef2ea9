"""Requests for a run whose owner has no socket that can be opened from here, as on another host."""

import os
import time

import msgspec
import pytest
import trio

import atomic
from atomic import workflow
from atomic.control import forwarding
from atomic.control.stage_events import StoredMessages
from atomic.testing import Reply, ScriptedModel
from tests.support import eventually, step_is


@workflow
async def asks(ctx):
    return await ctx.ui.select("Where?", ["staging", "prod"])


@workflow
async def works(ctx):
    await ctx.tool("work", trio.sleep_forever)


@pytest.fixture
async def here(runtime, journal):
    runtime.host.listen()
    os.unlink(runtime.host.owner.socket)
    async with atomic.open_runtime(journal=journal) as opened:
        yield opened.acting_as("user:ann")


async def test_an_answer_reaches_its_owner_and_a_bad_one_comes_back_as_its_error(runtime, here):
    run_id = (await runtime.wait(await runtime.start(asks))).run_id
    with pytest.raises(atomic.InvalidInput, match="staging"):
        await here.answer(run_id, "nowhere")
    assert (await here.answer(run_id, "prod")).status == "ok"
    run = await here.wait(run_id)
    assert (run.result, (await here.get_stage(run_id, run.nodes[0].id)).settled_by) == ("prod", "user:ann")


async def test_pause_resume_and_cancel_reach_the_owner(runtime, here):
    run_id = await runtime.start(works)
    await step_is(runtime, run_id, "work", "running")
    assert [(await act(run_id)).status for act in (here.pause, here.resume)] == ["paused", "running"]
    assert run_id in runtime.host.runs.value
    outcome = await here.cancel(run_id)
    assert (outcome.status, [tool.name for tool in outcome.cancelled_tools]) == ("cancelled", ["work"])


async def test_a_runs_status_names_its_host_if_that_is_another(runtime, here):
    run_id = await runtime.start(works)
    here.host.owner = msgspec.structs.replace(here.host.owner, host="elsewhere")
    assert [(await each.get_run(run_id)).owner_host for each in (runtime, here)] == [None, os.uname().nodename]


def deafen(runtime):
    """So that only letting go of a run can find a letter."""
    runtime.host.store._news = lambda: time.sleep(0.02) or set()


async def test_a_letter_that_arrives_as_the_owner_lets_go_is_acted_on(runtime, here):
    deafen(runtime)
    run_id = (await runtime.wait(await runtime.start(asks))).run_id
    async with trio.open_nursery() as nursery:
        nursery.start_soon(here.answer, run_id, "prod")
        await eventually(lambda: here.host.store._query("select 1 from inbox"))
        assert await runtime.unload(run_id)
    assert (await here.get_run(run_id)).nodes[0].status == "completed"
    assert not here.host.store._query("select 1 from inbox")


async def test_a_request_that_the_owner_never_reads_is_withdrawn(runtime, here, monkeypatch):
    deafen(runtime)
    run_id = (await runtime.wait(await runtime.start(asks))).run_id
    monkeypatch.setattr(forwarding, "OWNER_REPLY_SECONDS", 0.05)
    with pytest.raises(atomic.WorkflowRunOwnershipError, match="cannot be reached"):
        await here.cancel(run_id)
    await runtime.unload(run_id)
    assert (await here.get_run(run_id)).status == "waiting"


async def test_a_message_reaches_the_run_that_waits_for_it(runtime, here):
    @workflow
    async def listens(ctx):
        return (await ctx.receive("news")).message

    run_id = (await runtime.wait(await runtime.start(listens))).run_id
    await here.send(f"workflow:{run_id}/news", "hello")
    assert (await here.wait(run_id)).result == "hello"


async def test_a_whole_run_is_followed_message_by_message(monkeypatch, journal):
    replies = [trio.Event(), trio.Event()]
    model = ScriptedModel([Reply("One.", hang=replies[0]), Reply("Two.", hang=replies[1])])

    @workflow
    async def talks(ctx):
        await ctx.task("first", "Speak.")
        await ctx.task("second", "Again.")

    async with (
        atomic.open_runtime(journal=journal, models=[model]) as there,
        atomic.open_runtime(journal=journal) as here,
    ):
        run_id = await there.start(talks)
        os.unlink(there.host.owner.socket)
        await eventually(lambda: model.requests)
        read, said = StoredMessages.read, []

        async def once_it_follows(*arguments, **options):
            events = await read(*arguments, **options)
            replies[0].set()
            return events

        monkeypatch.setattr(StoredMessages, "read", once_it_follows)
        async with here.stream(run_id) as items:
            async for item in items:
                said.append(item.event["message"]["content"][0]["text"])
                replies[1].set()
    assert said == ["One.", "Again.", "Two."]
