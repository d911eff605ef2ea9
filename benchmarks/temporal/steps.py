import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.probe import STEPS_IN_A_RUN, WARM_UP, Figures, Span, expect, work

entered: list[float] = []


@activity.defn
async def step(index: int) -> int:
    return work(index)


async def take(index: int, patience: float = 30) -> int:
    """The server notices a killed worker only when `patience` runs out."""
    retry = RetryPolicy(initial_interval=timedelta(milliseconds=10))
    timeout = timedelta(seconds=patience)
    return await workflow.execute_activity(step, index, start_to_close_timeout=timeout, retry_policy=retry)


@workflow.defn
class Chain:
    @workflow.run
    async def run(self, size: int) -> int:
        entered.append(time.monotonic())
        total = sum([await take(index) for index in range(size - 1)])
        entered.append(time.monotonic())
        return total + await take(size - 1, patience=1)


@workflow.defn
class Spread:
    @workflow.run
    async def run(self, size: int) -> int:
        return sum(await asyncio.gather(*map(take, range(size))))


@workflow.defn
class Gated:
    answered = False

    @workflow.signal
    def answer(self) -> None:
        self.answered = True

    @workflow.run
    async def run(self, _size: int) -> bool:
        entered.append(time.monotonic())
        await workflow.wait_condition(lambda: self.answered)
        return True


@contextlib.asynccontextmanager
async def working() -> AsyncIterator[Client]:
    client = await Client.connect(os.environ["BENCHMARK_TEMPORAL"])
    async with Worker(
        client,
        task_queue="bench",
        workflows=[Chain, Spread, Gated],
        activities=[step],
        workflow_runner=UnsandboxedWorkflowRunner(),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
    ):
        yield client


async def start(client: Client, flow: Any, size: int, run_id: str = "") -> Any:
    return await client.start_workflow(flow.run, size, id=run_id or os.urandom(8).hex(), task_queue="bench")


async def timed(flow: Any, size: int, runs: int = 1) -> Figures:
    async def finish(size: int) -> int:
        return await (await start(client, flow, size)).result()

    async with working() as client:
        await finish(WARM_UP)
        with Span() as span:
            totals = await asyncio.gather(*[finish(size) for _ in range(runs)])
    work.check(size, runs)
    expect(totals, [sum(range(size))] * runs, "The results")
    return span.each(size * runs)


async def seq(size: int) -> Figures:
    return await timed(Chain, size)


async def fan(size: int) -> Figures:
    return await timed(Spread, size)


async def many(size: int) -> Figures:
    return await timed(Chain, STEPS_IN_A_RUN, size)


async def cold(size: int) -> Figures:
    async with working() as client:
        expect(await (await start(client, Chain, size)).result(), sum(range(size)), "The result")
    work.check(size)
    return {}


async def crash(size: int) -> Figures:
    work.fatal = size
    async with working() as client:
        await (await start(client, Chain, size + 1, "killed")).result()
    return {}


async def resume(size: int) -> Figures:
    async with working() as client:
        total = await client.get_workflow_handle("killed").result()
    # The cut-off activity runs again before the replay, so the rate is of the workflow's own code.
    return work.resumed(size, total, 0) | {"rate": size / (entered[1] - entered[0])}


replay = resume
