"""Plain steps: in a row, in parallel, in many runs, and after a kill."""

import time

import trio

import atomic
from atomic import Context, Runtime, RunView, Workflow, workflow
from benchmarks.probe import JOURNAL, STEPS_IN_A_RUN, WARM_UP, Figures, Span, expect, work


async def step(index: int) -> int:
    return work(index)


def sync_step(index: int) -> int:
    return work(index)


@workflow
async def sync_chain(ctx: Context, size: int) -> int:
    return sum([await ctx.tool("step", sync_step, index) for index in range(size)])


@workflow
async def chain(ctx: Context, size: int) -> int:
    return sum([await ctx.tool("step", step, index) for index in range(size)])


@workflow
async def spread(ctx: Context, size: int) -> int:
    return sum(await ctx.map(lambda index: ctx.tool("step", step, index), range(size), concurrency=size))


async def finish(runtime: Runtime, flow: Workflow[int], size: int) -> RunView:
    return await runtime.wait(await runtime.start(flow, {"size": size}))


async def finish_many(runtime: Runtime, runs: int, flow: Workflow[int] = chain) -> list[str]:
    async def one() -> None:
        run_ids.append((await finish(runtime, flow, STEPS_IN_A_RUN)).run_id)

    run_ids: list[str] = []
    async with trio.open_nursery() as nursery:
        for _ in range(runs):
            nursery.start_soon(one)
    return run_ids


async def check(journal: str, run_ids: list[str], size: int) -> None:
    """Reads the runs back through another runtime, so that only what the journal has counts."""
    work.check(size, len(run_ids))
    async with atomic.open_runtime(journal=journal) as runtime:
        for run_id in run_ids:
            run = await runtime.get_run(run_id)
            expect(run.unwrap(), sum(range(size)), "The result")
            expect(sum(node.kind == "tool" and node.status == "completed" for node in run.nodes), size, "Steps stored")


async def one_run(flow: Workflow[int], size: int, journal: str = JOURNAL) -> Figures:
    async with atomic.open_runtime(journal=journal) as runtime:
        await finish(runtime, flow, WARM_UP)
        with Span() as span:
            run = await finish(runtime, flow, size)
    await check(journal, [run.run_id], size)
    return span.each(size)


async def seq(size: int, journal: str = JOURNAL) -> Figures:
    return await one_run(chain, size, journal)


async def fan(size: int) -> Figures:
    return await one_run(spread, size)


async def many(size: int, journal: str = JOURNAL, flow: Workflow[int] = chain) -> Figures:
    async with atomic.open_runtime(journal=journal) as runtime:
        await finish(runtime, flow, WARM_UP)
        with Span() as span:
            run_ids = await finish_many(runtime, size, flow)
    await check(journal, run_ids, STEPS_IN_A_RUN)
    return span.each(size * STEPS_IN_A_RUN)


async def seq_sync(size: int) -> Figures:
    return await one_run(sync_chain, size)


async def many_sync(size: int) -> Figures:
    return await many(size, flow=sync_chain)


async def short(size: int) -> Figures:
    async with atomic.open_runtime(journal=JOURNAL) as runtime:
        await finish(runtime, chain, WARM_UP)
        with Span() as span:
            run_ids = [(await finish(runtime, chain, 1)).run_id for _ in range(size)]
    await check(JOURNAL, run_ids, 1)
    return span.each(size)


async def cold(size: int) -> Figures:
    expect((await atomic.run(chain, {"size": size}, journal=JOURNAL)).unwrap(), sum(range(size)), "The result")
    work.check(size)
    return {}


async def crash(size: int) -> Figures:
    work.fatal = size
    await atomic.run(chain, {"size": size + 1}, key="killed", journal=JOURNAL)
    return {}


async def resume(size: int) -> Figures:
    async with atomic.open_runtime(journal=JOURNAL, workflows=[chain]) as runtime:
        since = time.monotonic()
        await runtime.resume("killed")
        return work.resumed(size, (await runtime.wait("killed")).unwrap(), since)


replay = resume


async def resume_and_fork(size: int) -> Figures:
    """Resume a killed run and then fork it. Each is timed until the caller has the view of all the steps."""
    async with atomic.open_runtime(journal=JOURNAL, workflows=[chain]) as runtime:
        with Span() as resuming:
            await runtime.resume("killed")
            result = (await runtime.wait("killed")).unwrap()
        expect((result, work.done), (sum(range(size + 1)), [size]), "The result, and steps that ran after the kill")
        with Span() as forking:
            forked = await runtime.wait((await runtime.fork("killed")).run_id)
        expect((forked.unwrap(), work.done), (result, []), "The fork's result, and steps that ran again")
    return {"resume": resuming.seconds, "fork": forking.seconds}
