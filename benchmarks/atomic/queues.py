"""A worker that takes runs from the queue."""

import os
import sys

import trio

import atomic
from atomic import Runtime
from benchmarks.atomic.steps import chain, check
from benchmarks.probe import JOURNAL, POLL, WARM_UP, Figures, Span, expect, resident_kb, work

BATCH = 500


async def drain(runtime: Runtime, runs: int) -> list[str]:
    """Queues runs of one step, one after another, and returns once the journal has none unfinished."""
    work.done.clear()
    run_ids = [await runtime.start(chain, {"size": 1}, queue=True) for _ in range(runs)]
    while len(work.done) < runs or await runtime.list_runs("running", 1):
        await trio.sleep(POLL)
    return run_ids


async def queue(size: int, journal: str = JOURNAL) -> Figures:
    async with atomic.open_runtime(journal=journal, workflows=[chain], worker=True) as runtime:
        await drain(runtime, WARM_UP)
        with Span() as span:
            run_ids = await drain(runtime, size)
    await check(journal, run_ids, 1)
    return span.each(size)


async def soak(size: int) -> Figures:
    """What the worker gained between the first fifth of its runs, when its caches are full, and the last."""

    async def after(runs: int) -> tuple[Span, Figures]:
        with Span() as span:
            for begun in range(0, runs, BATCH):
                run_ids = await drain(runtime, min(BATCH, runs - begun))
                work.check(1, len(run_ids))
        expect((await runtime.get_run(run_ids[-1])).status, "completed", "The last run")
        threads, descriptors = len(sys._current_frames()), len(os.listdir("/dev/fd"))
        return span, {"mb": resident_kb() / 1024, "threads": threads, "descriptors": descriptors}

    fifth = size // 5
    async with atomic.open_runtime(journal=JOURNAL, workflows=[chain], worker=True) as runtime:
        first, early = await after(fifth)
        await after(size - 2 * fifth)
        last, late = await after(fifth)
    gained = {name: late[name] - early[name] for name in late}
    return gained | {"rate": fifth / last.seconds, "slowing": last.seconds / first.seconds}
