import asyncio
import contextlib
import sqlite3
import time
from collections.abc import Iterator
from typing import Any

import sqlalchemy
from dbos import DBOS, SetWorkflowID

from benchmarks.probe import JOURNAL, STEPS_IN_A_RUN, WARM_UP, Figures, Span, expect, work

entered: list[float] = []


@sqlalchemy.event.listens_for(sqlalchemy.Engine, "connect")
def use_wal(connection: object, _record: object) -> None:
    if isinstance(connection, sqlite3.Connection):
        connection.execute("pragma journal_mode = wal")
        connection.execute("pragma synchronous = full")
        connection.execute("pragma fullfsync = on")


def launch(**config: Any) -> None:
    own = {"name": "bench", "application_version": "1", "log_level": "ERROR", "enable_otlp": False}
    DBOS(config=own | {"system_database_url": f"sqlite:///{JOURNAL}"} | config)
    DBOS.launch()


@contextlib.contextmanager
def launched(**config: Any) -> Iterator[None]:
    launch(**config)
    try:
        yield
    finally:
        DBOS.destroy()


@DBOS.step()
def step(index: int) -> int:
    return work(index)


@DBOS.step()
async def async_step(index: int) -> int:
    return work(index)


@DBOS.workflow()
def chain(size: int) -> int:
    entered.append(time.monotonic())
    return sum([step(index) for index in range(size)])


@DBOS.workflow()
async def spread(size: int) -> int:
    return sum(await asyncio.gather(*[async_step(index) for index in range(size)]))


def check(totals: dict[str, int], size: int) -> None:
    work.check(size, len(totals))
    for run_id, total in totals.items():
        expect(total, sum(range(size)), "The result")
        expect(sum("step" in each["function_name"] for each in DBOS.list_workflow_steps(run_id)), size, "Steps stored")


def seq(size: int, **config: Any) -> Figures:
    with launched(**config):
        chain(WARM_UP)
        with Span() as span, SetWorkflowID("timed"):
            total = chain(size)
        check({"timed": total}, size)
    return span.each(size)


def fan(size: int) -> Figures:
    async def timed() -> tuple[Span, int]:
        await spread(WARM_UP)
        with Span() as span, SetWorkflowID("timed"):
            return span, await spread(size)

    with launched(max_executor_threads=1), asyncio.Runner() as runner:
        span, total = runner.run(timed())
        check({"timed": total}, size)
    return span.each(size)


def many(size: int, threads: int = 1, **config: Any) -> Figures:
    with launched(max_executor_threads=threads, **config):
        chain(WARM_UP)
        with Span() as span:
            handles = [DBOS.start_workflow(chain, STEPS_IN_A_RUN) for _ in range(size)]
            totals = {handle.workflow_id: handle.get_result() for handle in handles}
        check(totals, STEPS_IN_A_RUN)
    return span.each(size * STEPS_IN_A_RUN)


def cold(size: int) -> Figures:
    launch()  # It is never destroyed, which would take a second.
    expect(chain(size), sum(range(size)), "The result")
    work.check(size)
    return {}


def crash(size: int) -> Figures:
    work.fatal = size
    with launched(), SetWorkflowID("killed"):
        chain(size + 1)
    return {}


def resume(size: int) -> Figures:
    with launched():
        total = DBOS.retrieve_workflow("killed").get_result(polling_interval_sec=0.25)
    return work.resumed(size, total, entered[0])


replay, seq_sync, many_sync = resume, seq, many
