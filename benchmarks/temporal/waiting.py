import asyncio
from typing import Any

from benchmarks.probe import WARM_UP, Figures, Span, expect, resident_kb
from benchmarks.temporal.steps import Gated, entered, start, working


async def parked(size: int) -> Figures:
    async def park(count: int) -> Any:
        entered.clear()
        for _ in range(count):
            last = await start(client, Gated, 0)
        while len(entered) < count:
            await asyncio.sleep(0.05)
        return last

    async with working() as client:
        await park(WARM_UP)
        before = resident_kb()
        last = await park(size)
        grown = resident_kb() - before
        with Span() as idle:
            await asyncio.sleep(1)
        await last.signal(Gated.answer)
        expect(await last.result(), True, "The answer")
    return {"kb": grown / size, "idle": 100 * idle.cpu / idle.seconds}
