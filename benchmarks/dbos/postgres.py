"""The same workloads on PostgreSQL, and its queue."""

import time

from dbos import DBOS

from benchmarks.dbos import steps
from benchmarks.probe import POLL, WARM_UP, Figures, Span, postgres_url, work

MANY_THREADS, QUEUE_THREADS = 4, 2
"""The fastest of 1, 2, 4 and 16, on two cores."""


def seq(size: int) -> Figures:
    return steps.seq(size, system_database_url=postgres_url())


def many(size: int) -> Figures:
    return steps.many(size, MANY_THREADS, system_database_url=postgres_url())


def queue(size: int) -> Figures:
    def drain(runs: int) -> list[str]:
        run_ids = [DBOS.enqueue_workflow("bench", steps.chain, 1).workflow_id for _ in range(runs)]
        while len(work.done) < runs or DBOS.list_workflows(status="PENDING", limit=1):
            time.sleep(POLL)
        return run_ids

    with steps.launched(max_executor_threads=QUEUE_THREADS, system_database_url=postgres_url()):
        DBOS.register_queue("bench", polling_interval_sec=0.02)
        drain(WARM_UP)
        with Span() as span:
            run_ids = drain(size)
        steps.check({run_id: DBOS.retrieve_workflow(run_id).get_result() for run_id in run_ids}, 1)
    return span.each(size)
