"""Caps on what a run, a child or a stage may spend."""

import math
from typing import Any

import attrs

from atomic.values.errors import InvalidInput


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
    """Uncached input, plus output."""
    duration: float | None = attrs.field(default=None, validator=_amount)
    """Seconds of work. Time spent paused or waiting does not count."""
    warn_at_percent: float | None = attrs.field(default=None, validator=_amount)
    """80 unless it is set."""

    def over(self, other: "Budget | None") -> "Budget":
        """These caps, with `other`'s wherever one is left out."""
        given = {name: value for name, value in attrs.asdict(self).items() if value is not None}
        return attrs.evolve(other, **given) if other else self
