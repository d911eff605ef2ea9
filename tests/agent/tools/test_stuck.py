"""A user's tool that cannot be cancelled holds up no request."""

import attrs
import pytest
import trio

import atomic
from atomic import workflow
from atomic.agent.calls import UNKNOWN
from atomic.testing import ScriptedModel, call
from tests.agent.harness import ListHost, ask, interrupt, results

FIRST_CALLS = {
    "the agent": call("hold"),
    "a subagent": call("subagent", task="Look."),
    "a background subagent": call("subagent", task="Look.", background=True),
}


@attrs.define
class Stuck:
    began: trio.Event = attrs.Factory(trio.Event)
    released: trio.Event = attrs.Factory(trio.Event)
    ended: trio.Event = attrs.Factory(trio.Event)

    async def hold(self) -> str:
        self.began.set()
        with trio.CancelScope(shield=True):
            await self.released.wait()
        self.ended.set()
        return "late"


def model_for(caller):
    return ScriptedModel({"work": [FIRST_CALLS[caller], *["Done."] * 4], "work/*": [call("hold"), "Seen."]})


@pytest.mark.parametrize("caller", FIRST_CALLS)
@pytest.mark.parametrize(("how", "status"), [("pause", "paused"), ("cancel", "cancelled"), ("wait", "failed")])
async def test_a_pause_a_cancel_and_a_timeout_do_not_wait_for_a_stuck_tool(caller, how, status, mock_clock):
    stuck = Stuck()

    @workflow
    async def flow(ctx):
        await ctx.task("work", "Go.", custom_tools=[stuck.hold], timeout=60 if how == "wait" else None)

    async with atomic.open_runtime(journal=":memory:", models=[model_for(caller)]) as runtime:
        run_id = await runtime.start(flow)
        await stuck.began.wait()
        mock_clock.autojump_threshold = 0.05
        try:
            await getattr(runtime, how)(run_id)
            assert (await runtime.status(run_id)).status == status
            assert not stuck.ended.is_set()
        finally:
            mock_clock.autojump_threshold = float("inf")
            stuck.released.set()


@pytest.mark.parametrize("caller", FIRST_CALLS)
async def test_the_late_result_of_an_abandoned_call_is_not_recorded(caller, mock_clock):
    stuck, model = Stuck(), model_for(caller)

    @workflow
    async def flow(ctx):
        return (await ctx.task("work", "Go.", custom_tools=[stuck.hold])).text

    async with atomic.open_runtime(journal=":memory:", models=[model]) as runtime:
        run_id = await runtime.start(flow)
        await stuck.began.wait()
        mock_clock.autojump_threshold = 0.05
        await runtime.pause(run_id)
        mock_clock.autojump_threshold = float("inf")
        stuck.released.set()
        await stuck.ended.wait()
        await runtime.resume(run_id)
        assert (await runtime.wait(run_id)).status == "completed"

    held = {result.text for request in model.requests for result in results(request) if result.name == "hold"}
    assert held == {UNKNOWN}


async def test_a_cancelled_call_that_finishes_in_time_keeps_its_result():
    began = trio.Event()

    async def commit() -> str:
        began.set()
        try:
            await trio.sleep_forever()
        except trio.Cancelled:
            return "committed"

    host, model = ListHost(), ScriptedModel([call("commit"), "Done.", "Done."])
    await interrupt(lambda: ask(model, host, custom_tools=[commit]), began.is_set)
    await ask(model, host, custom_tools=[commit])

    assert results(model.requests[-1])[0].text == "committed"
