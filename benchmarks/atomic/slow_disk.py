"""A journal whose every sync takes 10 ms longer."""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing

import trio

import atomic
from atomic.journal.sqlite import SqliteStore
from atomic.journal.store import Refusal, Write
from benchmarks.atomic.steps import chain, finish, finish_many, spread
from benchmarks.probe import JOURNAL, STEPS_IN_A_RUN, WARM_UP, Figures, Span, work

SYNC = 0.010


class SlowStore(SqliteStore):
    syncs = 0

    def write(self, writes: Sequence[Write], *, sync: bool, wait: bool) -> dict[str, Refusal]:
        refused = super().write(writes, sync=sync, wait=wait)
        if sync:
            self.syncs += 1
            time.sleep(SYNC)
        return refused


async def _watched(store: SlowStore, name: str, job: Callable[[], Awaitable[object]], steps: int, runs: int) -> Figures:
    """`stall` is the longest that another task, such as one that draws a screen, was kept waiting."""
    stall, store.syncs = 0.0, 0

    async def tick() -> None:
        nonlocal stall
        while True:
            due = trio.current_time() + 0.002
            await trio.sleep_until(due)
            stall = max(stall, trio.current_time() - due)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(tick)
        with Span() as span:
            await job()
        await trio.sleep(0.005)
        nursery.cancel_scope.cancel()
    work.check(steps, runs)
    figures = {"rate": steps * runs / span.seconds, "syncs": store.syncs, "stall": 1000 * stall}
    return {f"{name}.{key}": value for key, value in figures.items()}


async def slow_disk(size: int) -> Figures:
    with closing(SlowStore(JOURNAL)) as store:
        async with atomic.open_runtime(journal=store) as runtime:
            await finish(runtime, spread, WARM_UP)
            few, runs = size // 10, size // 5
            return (
                await _watched(store, "seq", lambda: finish(runtime, chain, few), few, 1)
                | await _watched(store, "fan", lambda: finish(runtime, spread, size), size, 1)
                | await _watched(store, "many", lambda: finish_many(runtime, runs), STEPS_IN_A_RUN, runs)
            )
