"""Caps on what a run, a child or a stage may spend."""

import math
from typing import Any, Protocol, TypedDict

import attrs

from atomic.values.errors import InvalidInput
from atomic.values.usage import Usage


def _amount(_budget: object, field: "attrs.Attribute[Any]", value: Any) -> None:
    kinds = (int,) if field.name == "tokens" else (int, float)
    if value is not None and not (type(value) in kinds and 0 <= value < math.inf):
        number = "a whole number" if field.name == "tokens" else "a number"
        raise InvalidInput(f"A budget's {field.name} must be {number}, zero or more, not {value!r}.")


@attrs.frozen(kw_only=True)
class Budget:
    """Totals, across resumes. A field left out is inherited, and zero lifts that cap."""

    cost: float | None = attrs.field(default=None, validator=_amount)
    """Dollars."""
    tokens: int | None = attrs.field(default=None, validator=_amount)
    """Input, cache writes and output. Cache reads do not count."""
    duration: float | None = attrs.field(default=None, validator=_amount)
    """Seconds of work. Time spent paused or waiting does not count."""
    warn_at_percent: float | None = attrs.field(default=None, validator=_amount)
    """80 unless it is set."""


class SharedCap(Protocol):
    """A budget that all the runs of a runtime share, as the rows of a batch do."""

    @property
    def budget(self) -> Budget: ...

    @property
    def refusal(self) -> str | None:
        """Why no more requests may start, once that is so."""

    def allows(self, model: str, *, priced: bool) -> bool:
        """Returns whether a request to this model may start now."""

    def count(self, usage: Usage) -> None:
        """Adds what a request cost to the total."""


class BudgetJson(TypedDict, total=False):
    """A budget in settings and on the wire."""

    maxCost: float | None
    maxTokens: int | None
    maxDurationMs: float | None
    warnAtPercent: float | None


def budget_from_json(data: object) -> Budget:
    """Refuses an unknown key, because a mistyped cap would be no cap. `from_json` words the errors."""
    from atomic.values.converters import users_converter

    fields: BudgetJson = users_converter().structure(data, BudgetJson)
    milliseconds = fields.get("maxDurationMs")
    return Budget(
        cost=fields.get("maxCost"),
        tokens=fields.get("maxTokens"),
        duration=milliseconds and milliseconds / 1000,
        warn_at_percent=fields.get("warnAtPercent"),
    )


def budget_to_json(budget: Budget) -> BudgetJson:
    return {
        "maxCost": budget.cost,
        "maxTokens": budget.tokens,
        "maxDurationMs": budget.duration and budget.duration * 1000,
        "warnAtPercent": budget.warn_at_percent,
    }


def layered(*budgets: Budget | None) -> Budget | None:
    """Each cap from the first budget that sets it."""
    given = [attrs.asdict(budget) for budget in reversed(budgets) if budget]
    return Budget(**{name: cap for each in given for name, cap in each.items() if cap is not None}) if given else None
