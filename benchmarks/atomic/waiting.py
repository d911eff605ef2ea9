"""Runs that wait at a gate."""

import trio

import atomic
from atomic import Context, workflow
from benchmarks.probe import JOURNAL, WARM_UP, Figures, Span, expect, resident_kb


@workflow
async def gated(ctx: Context) -> bool:
    return await ctx.ui.confirm("Go on?")


async def parked(size: int, *, unload: bool = False) -> Figures:
    async def park(count: int) -> str:
        for _ in range(count):
            run = await runtime.wait(await runtime.start(gated))
            expect(run.status, "waiting", "The status")
            if unload:
                await runtime.unload(run.run_id)
        return run.run_id

    async with atomic.open_runtime(journal=JOURNAL, workflows=[gated]) as runtime:
        await park(WARM_UP)
        before = resident_kb()
        last = await park(size)
        grown = resident_kb() - before
        with Span() as idle:
            await trio.sleep(1)
        await runtime.answer(last, True)
        if unload:
            await runtime.resume(last)
        expect((await runtime.wait(last)).unwrap(), True, "The answer")
    return {"kb": grown / size, "idle": 100 * idle.cpu / idle.seconds}


async def unloaded(size: int) -> Figures:
    return await parked(size, unload=True)
