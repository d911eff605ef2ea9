"""Requests for a run whose owner has no socket that can be opened from here, as on another host."""

import os
import time

import pytest
import trio

import atomic
from atomic import workflow
from atomic.control import local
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
    monkeypatch.setattr(local, "PATIENCE", 0.05)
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
