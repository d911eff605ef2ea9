"""Plain steps, and the queue. Each worker is a thread with a connection of its own."""

import contextlib
import functools
import threading
import time
from collections.abc import Iterator

import absurdctl
import psycopg
from absurd_sdk import Absurd, TaskContext

from benchmarks.probe import POLL, STEPS_IN_A_RUN, WARM_UP, Figures, Span, expect, postgres_url, work

MANY_WORKERS, QUEUE_WORKERS = 8, 2
"""The fastest of 1, 2, 4 and 8, on two cores."""
CLAIMED_AT_ONCE = 25


def chain(size: int, ctx: TaskContext) -> int:
    return sum([ctx.step("step", functools.partial(work, index)) for index in range(size)])


def connected() -> Absurd:
    app = Absurd(postgres_url())
    app.register_task(name="chain")(chain)
    return app


@contextlib.contextmanager
def working(count: int) -> Iterator[None]:
    workers = [connected() for _ in range(count)]
    for worker in workers:
        options = {"batch_size": CLAIMED_AT_ONCE, "poll_interval": 0.02}
        threading.Thread(target=worker.start_worker, kwargs=options, daemon=True).start()
    yield
    for worker in workers:
        worker.stop_worker()


def timed(size: int, runs: int, workers: int) -> Figures:
    database = psycopg.connect(postgres_url(), autocommit=True)
    database.execute(absurdctl.BUNDLED_SCHEMA_SQL)
    app = connected()
    app.create_queue()

    def count(query: str, *values: object) -> int:
        return database.execute(f"select count(*) from {query}", values).fetchone()[0]

    def finish(size: int, runs: int) -> list[str]:
        task_ids = [app.spawn("chain", size)["task_id"] for _ in range(runs)]
        if not workers:
            app.work_batch()
        while len(work.done) < size * runs or count("absurd.t_default where state <> 'completed'"):
            time.sleep(POLL)
        return task_ids

    with working(workers):
        finish(WARM_UP, 1)
        with Span() as span:
            task_ids = finish(size, runs)
    work.check(size, runs)
    for task_id in task_ids:
        expect(app.fetch_task_result(task_id).result, sum(range(size)), "The result")
        expect(count("absurd.c_default where task_id = %s", task_id), size, "Steps stored")
    return span.each(size * runs)


def seq(size: int) -> Figures:
    return timed(size, 1, workers=0)


def many(size: int) -> Figures:
    return timed(STEPS_IN_A_RUN, size, MANY_WORKERS)


def queue(size: int) -> Figures:
    return timed(1, size, QUEUE_WORKERS)
