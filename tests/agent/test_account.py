"""Attempts that give no answer are paid for, and held to budgets, as those that do."""

import pytest

import atomic
from atomic import Budget, workflow
from atomic.testing import Failure, Reply, serve_model
from tests.models.support import APIS, write_models
from tests.support import eventually, finish

LONG = "word " * 4000


def task(**options):
    @workflow
    async def work(ctx):
        return (await ctx.task("work", "Write.", tools=[], **options)).text

    return work


def runtime_for(server, api="openai-completions"):
    models = [{"id": "priced", "cost": {"input": 1, "output": 100}}, "unpriced"]
    write_models(lab={"baseUrl": f"{server.url}/v1", "api": api, "models": models})
    return atomic.open_runtime(journal=":memory:", settings={"retry": {"baseDelayMs": 0}})


@pytest.mark.parametrize("api", APIS)
async def test_a_cut_stream_spends_the_budget_and_no_retry_starts_past_it(api):
    async with serve_model([Reply(LONG, die=True, chunk=5000), "Done."]) as server, runtime_for(server, api) as runtime:
        run = await finish(runtime, task(), budget=Budget(cost=0.4))
    assert (run.status, run.error.code, len(server.requests)) == ("blocked", "budget_exceeded", 1)
    assert run.usage.output == len(LONG) // 4


async def test_an_aborted_answer_is_paid_for():
    async with serve_model([Reply(LONG, hang=True, chunk=len(LONG))]) as server, runtime_for(server) as runtime:
        events = []
        async with atomic.open_session(runtime, on_event=events.append) as session:
            await session.submit("Write.")
            await eventually(lambda: any(event.tag == "delta" for event in events))
            await session.abort()
            assert session.usage.output == len(LONG) // 4


async def test_a_fallback_with_no_price_cannot_slip_past_a_cost_budget():
    async with serve_model([Failure(400), "Done."]) as server, runtime_for(server) as runtime:
        run = await finish(runtime, task(fallback_models=["lab/unpriced"]), budget=Budget(cost=1))
    assert "price of lab/unpriced is not known" in run.error.message
    assert len(server.requests) == 1


async def test_an_empty_first_reply_is_not_the_result():
    async with serve_model([Reply("", thinking="Hmm."), "Done."]) as server, runtime_for(server) as runtime:
        assert (await finish(runtime, task())).result == "Done."
