"""A client that subscribes again with its cursor misses nothing."""

import pytest

import atomic
from atomic import workflow
from atomic.control.operations import observation
from atomic.serve.endpoint import open_endpoint
from atomic.testing import ScriptedModel
from tests.support import finish


@workflow
async def flow(ctx):
    await ctx.task("before", "Go.")
    await ctx.ui.confirm("Go on?")
    await ctx.task("after", "Go.")


@pytest.fixture
async def runtime(journal):
    async with atomic.open_runtime(journal=journal, models=[ScriptedModel(lambda request: request.label)]) as opened:
        yield opened


async def test_runs_that_ended_meanwhile_are_in_the_snapshot(runtime, monkeypatch):
    monkeypatch.setattr(observation, "CURSOR_SLACK", -0.001)
    await runtime.cancel((await finish(runtime, flow)).run_id)
    async with open_endpoint(runtime) as endpoint:
        async with atomic.connect(endpoint.url, endpoint.token) as first, first.observe() as frames:
            await frames.receive()
        run_id = (await finish(runtime, flow)).run_id
        await runtime.answer(run_id, True)
        await runtime.wait(run_id)
        async with atomic.connect(endpoint.url, endpoint.token) as then, then.observe(cursor=first.cursor) as frames:
            assert [(run.run_id, len(run.nodes)) for run in (await frames.receive()).runs] == [(run_id, 3)]


async def test_a_runs_stream_has_what_was_said_meanwhile_and_then_goes_on(runtime):
    run_id = (await finish(runtime, flow)).run_id
    async with (
        open_endpoint(runtime) as endpoint,
        atomic.connect(endpoint.url, endpoint.token) as remote,
        remote.stream(run_id, cursor=0) as items,
    ):
        assert (await items.receive()).event["entries"][-1]["text"] == "before"
        await remote.answer(run_id, True)
        assert [item async for item in items][-1].event["entries"][-1]["text"] == "after"


async def test_a_subscription_that_is_left_unread_does_not_hold_up_replies(runtime):
    @workflow
    async def talks(ctx):
        async with ctx.stage("talk") as stage:
            await stage.prompt("Go.")
            await ctx.ui.confirm("Go on?")
            for _ in range(30):
                await stage.prompt("Go.")

    run_id = (await finish(runtime, talks)).run_id
    async with (
        open_endpoint(runtime) as endpoint,
        atomic.connect(endpoint.url, endpoint.token) as remote,
        remote.stream(run_id, "talk") as items,
    ):
        await items.receive()
        await remote.answer(run_id, True)
        assert (await remote.wait(run_id)).status == "completed"
        assert len([item async for item in items]) > 64
