"""The same workloads, with the journal in PostgreSQL."""

from benchmarks.atomic import queues, steps
from benchmarks.probe import Figures, postgres_url


async def seq(size: int) -> Figures:
    return await steps.seq(size, postgres_url())


async def many(size: int) -> Figures:
    return await steps.many(size, postgres_url())


async def queue(size: int) -> Figures:
    return await queues.queue(size, postgres_url())
