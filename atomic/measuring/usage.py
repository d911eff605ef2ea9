"""Adds up what runs and chats have spent.

The journal sums those that have been let go. The few that a process has, or had when it died, are read from their
events, so that no model request has to write a total.
"""

import contextlib
import datetime
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from atomic.actors.journal_writer import read_state
from atomic.journal.spending import DAY, Expense, SpendingQuery, Subtotal
from atomic.journal.store import Store
from atomic.measuring.views import UsageRow
from atomic.values.errors import WorkflowRunStorageError
from atomic.values.usage import NO_USAGE, Usage


def add_up(store: Store, query: SpendingQuery) -> list[UsageRow]:
    """Return the days in their order, or else the rows with the dearest first. It blocks."""
    unreleased: dict[str, Sequence[Expense]] = {}
    for run_id in store.unreleased(query.projects):
        with contextlib.suppress(WorkflowRunStorageError):  # It is damaged or just deleted, so what it left counts.
            unreleased[run_id] = list(read_state(store, run_id).expenses.values())

    runs: dict[str | int, int] = defaultdict(int)
    usage: dict[str | int, Usage] = defaultdict(Usage)
    for subtotal in (*store.sum_spending(query, without=unreleased), *_subtotals(unreleased, query)):
        runs[subtotal.name] += subtotal.runs
        usage[subtotal.name] += subtotal.usage

    rows = [UsageRow(_shown(name), runs[name], usage[name], usage[name].cached_share) for name in sorted(runs)]
    if query.by != "day":
        rows.sort(key=lambda row: (row.usage.cost, row.usage.tokens), reverse=True)
    return rows


def _subtotals(expenses_by_run: Mapping[str, Sequence[Expense]], query: SpendingQuery) -> Iterator[Subtotal]:
    """Yield a subtotal for each run and each name under which it has spent."""
    for expenses in expenses_by_run.values():
        by_name: dict[str | int, Usage] = {}
        for expense in filter(query.covers, expenses):
            name = getattr(expense, query.by)
            by_name[name] = by_name.get(name, NO_USAGE) + expense.usage
        for name, usage in by_name.items():
            yield Subtotal(name, 1, usage)


def _shown(name: str | int) -> str:
    """Return a name as it is, and the number of a day as its date."""
    if isinstance(name, str):
        return name
    return datetime.datetime.fromtimestamp(name * DAY, datetime.UTC).date().isoformat()
