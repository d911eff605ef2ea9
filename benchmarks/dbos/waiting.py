import asyncio
import time
from typing import Any

from dbos import DBOS

from benchmarks.dbos.steps import entered, launched
from benchmarks.probe import WARM_UP, Figures, Span, expect, resident_kb


@DBOS.workflow()
async def gated() -> bool:
    entered.append(time.monotonic())
    return await DBOS.recv_async(timeout_seconds=3600)


async def parked(size: int) -> Figures:
    async def park(count: int) -> list[Any]:
        entered.clear()
        handles = [await DBOS.start_workflow_async(gated) for _ in range(count)]
        while len(entered) < count:
            await asyncio.sleep(0.05)
        await asyncio.sleep(0.5)
        return handles

    with launched(max_executor_threads=1):
        await park(WARM_UP)
        before = resident_kb()
        last = (await park(size))[-1]
        grown = resident_kb() - before
        with Span() as idle:
            await asyncio.sleep(1)
        expect(len(await DBOS.list_workflows_async(status="PENDING")), WARM_UP + size, "Waiting runs")
        await DBOS.send_async(last.workflow_id, True)
        expect(await last.get_result(), True, "The answer")
    return {"kb": grown / size, "idle": 100 * idle.cpu / idle.seconds}
