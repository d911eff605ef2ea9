"""The statements on the table `spending`, which has a copy of each run's expenses as of its latest release."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, get_args

import attrs

from atomic.journal.encoding import decode_events
from atomic.journal.leases import Execute, Statement
from atomic.journal.spending import Expense, Grouping, SpendingQuery, Subtotal
from atomic.journal.sql_mail import placeholders
from atomic.journal.state import fold
from atomic.journal.store import CHAT, EVENTS
from atomic.values.usage import Usage

_AMOUNTS = ("input", "output", "cache_read", "cache_write", "cost")
"""The fields of `Usage`, in their order."""
_GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)
_COUNTS = tuple(f"last_of_{by}" for by in _GROUPINGS)
"""Each is 1 in a run's latest row with that workflow, stage, model or day, and otherwise 0.

So their sum counts the runs that have spent since any time, five times as fast as `count(distinct run_id)` does.
"""
_REPLACED = ("project", "workflow", "stage", "model", "at", "day", *_AMOUNTS, *_COUNTS)

_PROJECT = (
    f"coalesce((select project from runs as parent where parent.run_id = substr(runs.project, {len(CHAT) + 1})),"
    " runs.project)"
)
"""The project that pays for a row of `runs`. A chat about a run has that run's id in place of a project."""
_KEEP = (
    f"insert into spending (run_id, part, {', '.join(_REPLACED)})"
    f" select run_id, ?, {_PROJECT}, {placeholders(_REPLACED[1:])} from runs where run_id = ?"
    f" on conflict (run_id, part) do update set {', '.join(f'{name} = excluded.{name}' for name in _REPLACED)}"
)
_RUNS_AT_ONCE = 200


def keeping(run_id: str, expenses: Sequence[Expense]) -> Iterator[Statement]:
    """Yield the statements that store all of a run's expenses, in place of those that an earlier release left."""
    in_order = sorted(expenses, key=lambda expense: expense.at)
    latest = {(by, getattr(expense, by)): expense for expense in in_order for by in _GROUPINGS}
    for part, expense in enumerate(expenses):
        counts = (int(latest[by, getattr(expense, by)] is expense) for by in _GROUPINGS)
        names = (_storable(name) for name in (expense.workflow, expense.stage, expense.model))
        yield _KEEP, (part, *names, expense.at, expense.day, *attrs.astuple(expense.usage), *counts, run_id)


def _storable(name: str) -> str:
    """Return a name without what a database refuses in text, which would fail every write in the commit."""
    return name.encode(errors="replace").decode().replace("\0", "?")


def unreleased(projects: Sequence[str]) -> Statement:
    """Return the query for the runs that were taken up after they last left a summary, and their expenses with it."""
    query = "select run_id from runs where asking = 1 and summary is null"
    if projects:
        query += f" and {_PROJECT} in ({placeholders(projects)})"
    return query, projects


def summing(query: SpendingQuery, without: Collection[str]) -> Statement:
    """Return the query whose rows `subtotal_from_row` takes."""
    tests = ["at >= ?"]
    values: list[object] = [query.since]
    if query.projects:
        tests.append(f"project in ({placeholders(query.projects)})")
        values += query.projects
    if query.workflow is not None:
        tests.append("workflow = ?")
        values.append(_storable(query.workflow))
    if without:
        tests.append(f"run_id not in ({placeholders(without)})")
        values += without
    sums = ", ".join(f"sum({name})" for name in _AMOUNTS)
    select = f"select {query.by}, sum(last_of_{query.by}), {sums} from spending"
    return f"{select} where {' and '.join(tests)} group by {query.by}", values


def subtotal_from_row(row: Sequence[Any]) -> Subtotal:
    """Return a row of `summing` as a subtotal. PostgreSQL gives a sum of whole numbers as a decimal."""
    name, runs, sent, output, cache_read, cache_write, cost = row
    return Subtotal(name, int(runs), Usage(int(sent), int(output), int(cache_read), int(cache_write), cost))


def keep_all(execute: Execute) -> None:
    """Store the expenses of every run in the journal. A damaged run is reported when it is read, and not here."""
    page = "select id, run_id from runs where id > ? order by id limit ?"
    last_row = 0
    while runs := execute(page, [last_row, _RUNS_AT_ONCE]).fetchall():
        for last_row, run_id in runs:
            rows = execute("select body from events where run = ? and stream = ? order by id", [last_row, EVENTS])
            bodies = [body for (body,) in rows.fetchall()]
            try:
                expenses = fold(decode_events(bodies)).expenses
            except Exception:
                continue
            for statement, values in keeping(run_id, list(expenses.values())):
                execute(statement, values)
