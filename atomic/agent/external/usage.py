"""Turns an external agent's reports of what it spends into amounts to charge, each of them once."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import attrs

from atomic.values.records import Json
from atomic.values.usage import NO_USAGE, Usage

TokenReports = Literal["turn", "total"]
"""What the usage at the end of a turn counts: that turn, or the whole session so far."""


def token_counts(report: Json, keys: Iterable[str]) -> list[int]:
    """Return the counts under these keys of a report. One that is missing, or is no positive integer, is zero."""
    counts = []
    for key in keys:
        value = report.get(key) if isinstance(report, dict) else None
        counts.append(value if type(value) is int and value > 0 else 0)
    return counts


def usage_of(report: Json) -> Usage:
    """Return the tokens in the protocol's report of usage.

    Some agents count cached tokens within the input and thoughts within the output, and some count them apart. What
    the total has beyond input and output tells which.
    """
    keys = ("totalTokens", "inputTokens", "outputTokens", "thoughtTokens", "cachedReadTokens", "cachedWriteTokens")
    total, inputs, outputs, thoughts, cache_read, cache_write = token_counts(report, keys)
    cached = cache_read + cache_write
    if not inputs and not outputs:
        return Usage(max(0, total - cached), 0, cache_read, cache_write)
    counted_apart = total - inputs - outputs
    if counted_apart in (0, thoughts) or counted_apart < cached:
        inputs = max(0, inputs - cached)
    if counted_apart in (thoughts, thoughts + cached):
        outputs += thoughts
    return Usage(inputs, outputs, cache_read, cache_write)


class UsageMeter:
    """Keeps the highest totals that a session has reported, so that a report which repeats another adds nothing.

    This reads what the protocol defines. An agent that reports in other ways has a subclass in its vendor's file.
    """

    def __init__(
        self, reports: TokenReports | None, charged: Usage = NO_USAGE, earlier_costs: Sequence[float] = ()
    ) -> None:
        """`charged` is the part of the agent's totals that earlier processes have charged already.

        `earlier_costs` are the costs that earlier processes reported, if the totals are meant to begin at zero again.
        """
        self.reported_cost = 0.0
        """The session's cost, as the agent last reported it."""
        self._reports = reports
        self._earlier_costs = earlier_costs
        self._charged = charged
        self._totals = charged
        self._before_turn = charged
        self._estimate = NO_USAGE

    def raise_totals(self, totals: Usage) -> None:
        """Take note that the session has spent at least this much."""
        self._totals = _combine(max, self._totals, totals)

    def begin_turn(self) -> None:
        """Take note that a prompt is about to be sent."""
        self._before_turn = self._totals

    def estimate_turn(self, tokens: int) -> None:
        """Count this many tokens of input for the turn, until the agent says what it really took."""
        if self._reports:
            self._estimate = self._before_turn + Usage(input=tokens)

    def on_usage_update(self, update: dict[str, Json]) -> None:
        """Read a `usage_update`, whose figures are the whole session's."""
        self.raise_totals(usage_of(update.get("cumulativeUsage")))
        match update.get("cost"):
            case {"amount": int() | float() as amount, "currency": "USD"}:
                self.reported_cost = amount
                self._count_cost()

    def on_notification(self, method: str, params: Json) -> None:
        """Read a notification that the protocol does not define. Most agents send none about usage."""

    def end_turn(self, report: Json) -> None:
        """Read the usage with which a turn ended. Without one, the estimate stands."""
        usage = usage_of(report)
        if usage == NO_USAGE:
            self.raise_totals(self._estimate)
        self._estimate = NO_USAGE
        if self._reports == "total":
            self.raise_totals(usage)
        else:
            self.raise_totals(self._before_turn + usage)

    def take_due(self) -> Usage:
        """Return what has not been charged yet, and count it as charged. It is negative if an estimate was too high."""
        totals = _combine(max, self._totals, self._estimate)
        due = _combine(operator.sub, totals, self._charged)
        self._charged = totals
        return due

    def _count_cost(self) -> None:
        self.raise_totals(Usage(cost=self.reported_cost))


def _combine(operation: Callable[[Any, Any], Any], first: Usage, second: Usage) -> Usage:
    """Apply an operation to two usages, field by field."""
    return Usage(*map(operation, attrs.astuple(first), attrs.astuple(second)))
