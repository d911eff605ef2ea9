"""Caps on what a run, a child or a stage may spend."""

import math
from typing import Any, Protocol, TypedDict

import attrs

from atomic.values.descriptions import schema_description
from atomic.values.errors import InvalidInput
from atomic.values.usage import Usage


def _check_amount(_budget: object, field: "attrs.Attribute[Any]", value: Any) -> None:
    kinds = (int,) if field.name == "tokens" else (int, float)
    if value is not None and not (type(value) in kinds and 0 <= value < math.inf):
        number = "a whole number" if field.name == "tokens" else "a number"
        raise InvalidInput(f"A budget's {field.name} must be {number}, zero or more, not {value!r}.")


@schema_description("Totals, across resumes. A field left out is inherited, and zero lifts that cap.")
@attrs.frozen(kw_only=True)
class Budget:
    """Caps on what a run, a child workflow or a stage may spend, such as `Budget(cost=5, duration=3600)`.

    Each cap is a total across resumes, and a step that is replayed is not charged again. A cap that is left out is
    inherited, and zero lifts it. Caps are checked as each model request is about to be sent. Those under way count at
    an estimate, so the total passes a cap by about one request.

    Args:
        cost: Dollars.
        tokens: Input, cache writes and output. Cache reads do not count.
        duration: Seconds of work. Time spent paused or waiting does not count.
        warn_at_percent: The share of a cap at which the run gets a warning. It is 80 unless it is set.

    Raises:
        InvalidInput: An amount is negative, infinite or no number, or `tokens` is no whole number.
    """

    cost: float | None = attrs.field(default=None, validator=_check_amount)
    tokens: int | None = attrs.field(default=None, validator=_check_amount)
    duration: float | None = attrs.field(default=None, validator=_check_amount)
    warn_at_percent: float | None = attrs.field(default=None, validator=_check_amount)


class SharedCap(Protocol):
    """A budget that all the runs of a runtime share, as the rows of a batch do."""

    @property
    def budget(self) -> Budget:
        """The caps."""

    @property
    def usage(self) -> Usage:
        """What has been spent so far."""

    @property
    def refusal(self) -> str | None:
        """Why no more requests may start, once that is so."""

    def allows(self, model: str, *, priced: bool) -> bool:
        """Return whether a request to this model may start now."""

    def count(self, usage: Usage) -> None:
        """Add what a request cost to the total."""


class BudgetJson(TypedDict, total=False):
    """A budget in settings and on the wire."""

    maxCost: float | None
    maxTokens: int | None
    maxDurationMs: float | None
    warnAtPercent: float | None


def budget_from_json(fields: BudgetJson) -> Budget:
    """Return the budget that some JSON stands for, once its keys and types have been checked."""
    milliseconds = fields.get("maxDurationMs")
    return Budget(
        cost=fields.get("maxCost"),
        tokens=fields.get("maxTokens"),
        duration=milliseconds / 1000 if milliseconds else milliseconds,
        warn_at_percent=fields.get("warnAtPercent"),
    )


def budget_to_json(budget: Budget) -> BudgetJson:
    """Return a budget as it is written in settings and on the wire."""
    return {
        "maxCost": budget.cost,
        "maxTokens": budget.tokens,
        "maxDurationMs": None if budget.duration is None else budget.duration * 1000,
        "warnAtPercent": budget.warn_at_percent,
    }


def layered(*budgets: Budget | None) -> Budget | None:
    """Return a budget that takes each cap from the first of these that sets it, or `None` if all are `None`."""
    given = [budget for budget in budgets if budget is not None]
    if not given:
        return None
    caps: dict[str, Any] = {}
    for budget in given:
        for name, cap in attrs.asdict(budget).items():
            if cap is not None:
                caps.setdefault(name, cap)
    return Budget(**caps)


TRIGGERED_RUN_CAPS = Budget(cost=10, tokens=2_000_000, duration=3600)
"""A triggered run's cap is the first of these that its agents can count."""


def triggered_budget(own: Budget | None, configured: Budget | None) -> Budget | None:
    """Return the default cap on a triggered run, or `None` if its workflow's `own` budget sets cost or tokens.

    The budget that is `configured` in the settings can only lower that cap.
    """
    if own and (own.cost is not None or own.tokens is not None):
        return None
    caps = (TRIGGERED_RUN_CAPS.cost, configured.cost if configured else None)
    return Budget(cost=min(cap for cap in caps if cap))
