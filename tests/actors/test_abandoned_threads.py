import threading

import trio

from atomic import workflow
from atomic.actors import tool
from tests.support import eventually, finish


async def test_nothing_is_kept_of_a_cancelled_sync_tool_once_its_thread_has_returned(runtime):
    began, may_return = trio.Event(), threading.Event()

    def slow():
        trio.from_thread.run_sync(began.set)
        may_return.wait()

    @workflow
    async def flow(ctx):
        await ctx.race([lambda: ctx.tool("slow", slow), lambda: ctx.tool("quick", began.wait)])

    try:
        run = await finish(runtime, flow)
        [step_id] = [node.id for node in run.nodes if node.name == "slow"]
        assert tool.is_abandoned(step_id)
    finally:
        may_return.set()
    await eventually(lambda: not tool.is_abandoned(step_id))
    assert step_id not in tool._abandoned_threads
