"""Bodies that cannot be replayed although nothing was edited."""

import trio

from atomic import workflow
from tests.edits.support import approved, waiting
from tests.support import finish


def pool(worker):
    @workflow
    async def pooled(ctx):
        sender, receiver = trio.open_memory_channel(10)
        with sender:
            for item in range(6):
                sender.send_nowait(item)
        async with trio.open_nursery() as nursery:
            for number in range(2):
                nursery.start_soon(worker, ctx, number, receiver.clone())
        await ctx.ui.confirm("Go on?")

    return pooled


async def test_branches_that_take_their_work_from_one_channel_fail_on_their_first_run(runtime):
    async def worker(ctx, number, items):
        with ctx.branch(number):
            async for item in items:
                await ctx.tool("work", int, item)

    run = await finish(runtime, pool(worker))
    assert (run.status, run.error.code) == ("failed", "not_replayable")
    assert "ctx.map" in run.error.message and "with ctx.branch(item)" in run.error.message


async def test_the_way_that_the_error_advises_replays(runtime):
    async def worker(ctx, _number, items):
        async for item in items:
            with ctx.branch(item):
                await ctx.tool("work", int, item)

    run = await approved(runtime, await waiting(runtime, pool(worker)))
    assert (run.status, len(run.nodes)) == ("completed", 7)


async def test_a_mismatch_among_branches_that_share_a_semaphore_blames_that_and_no_edit(runtime):
    order = [0, 1]

    @workflow
    async def limited(ctx):
        semaphore = trio.Semaphore(1)
        entered = []

        async def work(number):
            for _ in range(4 * order.index(number)):
                await trio.lowlevel.checkpoint()
            async with semaphore:
                entered.append(number)
                await ctx.tool("work", int, len(entered))

        await ctx.map(work, range(2))
        await ctx.ui.confirm("Go on?")

    run = await waiting(runtime, limited)
    order.reverse()
    message = (await approved(runtime, run)).error.message
    assert "source is unchanged" in message and "share a trio.Semaphore" in message
