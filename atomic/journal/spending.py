"""What runs and chats have spent, in the form that the journal keeps after they are deleted."""

from typing import Literal, NamedTuple

from atomic.values.usage import Usage

Grouping = Literal["workflow", "stage", "model", "day"]

CHATS = "(chats)"
"""Stands for the workflow and the stage of what a chat has spent."""
OUTSIDE_STAGES = "(summaries)"
"""Stands for the stage of a request that a run made outside its steps."""
UNKNOWN_MODEL = "(unknown)"

HOUR = 3600
DAY = 24 * HOUR


class Expense(NamedTuple):
    """What one run spent in the stages of one name, on one model, within one hour."""

    workflow: str
    stage: str
    model: str
    at: float
    """The time of the latest request."""
    usage: Usage

    @property
    def day(self) -> int:
        """The number of its day in UTC, counted from the epoch."""
        return int(self.at // DAY)


class Expenses(dict[tuple[str, str, int], Expense]):
    """A run's expenses. None is ever removed, so each keeps its position."""

    __slots__ = ()

    def add(self, expense: Expense) -> None:
        """Add a request's cost to the expense of its stage, model and hour."""
        key = (expense.stage, expense.model, int(expense.at // HOUR))
        earlier = self.get(key)
        self[key] = expense._replace(usage=earlier.usage + expense.usage) if earlier else expense


class SpendingQuery(NamedTuple):
    """Which expenses to add up, and how."""

    by: Grouping
    projects: tuple[str, ...] = ()
    """Empty for the whole journal."""
    since: float = 0.0
    workflow: str | None = None

    def covers(self, expense: Expense) -> bool:
        """Return whether an expense of one of the projects counts."""
        return expense.at >= self.since and self.workflow in (None, expense.workflow)


class Subtotal(NamedTuple):
    """The expenses that have one workflow, stage, model or day."""

    name: str | int
    runs: int
    usage: Usage
