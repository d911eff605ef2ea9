"""`atomic status` on a journal with a long history."""

import contextlib
import sqlite3
import statistics
import uuid

import atomic
from benchmarks.atomic.outside import timed_json
from benchmarks.atomic.steps import chain, finish
from benchmarks.probe import JOURNAL, Figures, expect

LISTED = 50


async def _add_runs(count: int) -> str:
    async with atomic.open_runtime(journal=JOURNAL) as runtime:
        return [await finish(runtime, chain, 3) for _ in range(count)][-1].run_id


def _copy_first_run(copies: int) -> None:
    """Running them all would take minutes."""
    with contextlib.closing(sqlite3.connect(JOURNAL)) as database, database:
        database.create_function("uuid", 0, lambda: str(uuid.uuid4()))

        def others(table: str, *but: str) -> str:
            names = database.execute("select name from pragma_table_info(?)", [table])
            return ", ".join(name for (name,) in names if name not in ("id", *but))

        numbers = "with recursive n(i) as (select 2 union all select i + 1 from n where i <= ?)"
        runs, events = others("runs", "run_id"), others("events", "run")
        database.execute(
            f"{numbers} insert into runs (id, run_id, {runs}) select i, uuid(), {runs} from n, runs", [copies]
        )
        database.execute(
            f"{numbers} insert into events (run, {events}) select i, {events} from n cross join events where run = 1",
            [copies],
        )


async def status(size: int) -> Figures:
    await _add_runs(1)
    _copy_first_run(size - LISTED - 1)
    last = await _add_runs(LISTED)
    timed_json("status", journal="empty.sqlite")
    cases = {
        "empty": (["status"], "empty.sqlite", 0),
        "list": (["status"], JOURNAL, LISTED),
        "filter": (["status", "--filter", "failed"], JOURNAL, 0),
        "one": (["stages", last[:8]], JOURNAL, 3),
    }
    times: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(min(5, size // LISTED)):
        for name, (words, journal, wanted) in cases.items():
            elapsed, listed = timed_json(*words, journal=journal)
            expect(len(listed), wanted, f"The length of {words}")
            times[name].append(elapsed)
    empty = statistics.median(times.pop("empty"))
    return {"empty": empty} | {name: statistics.median(each) / empty for name, each in times.items()}
