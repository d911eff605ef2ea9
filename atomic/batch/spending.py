"""A batch's budget, which all its rows share."""

from atomic.values.budget import Budget
from atomic.values.terminal import dollars
from atomic.values.usage import NO_USAGE, Usage


class BatchSpending:
    """Counts what a batch spends, and says when it must stop. A runtime is opened with it as its `SharedCap`."""

    def __init__(self, budget: Budget | None = None, noun: str = "batch") -> None:
        self.noun = noun
        """What messages call the work."""
        self.budget = budget or Budget()
        self.usage = NO_USAGE
        """Of the whole batch, across calls."""
        self.refusal: str | None = None
        """Why no more work may start, once that is so."""

    def count(self, usage: Usage) -> None:
        """Add to what the batch has spent."""
        self.usage += usage

    def must_stop(self) -> bool:
        """Return whether no more work may start. `refusal` then says why."""
        budget = self.budget
        usage = self.usage
        if budget.cost and usage.cost >= budget.cost:
            spent = dollars(usage.cost)
            self.refusal = f"The {self.noun} has spent {spent} of its cost budget of {dollars(budget.cost)}."
        elif budget.tokens and usage.tokens >= budget.tokens:
            self.refusal = f"The {self.noun} has spent {usage.tokens:,} of its tokens budget of {budget.tokens:,}."
        return self.refusal is not None

    def gave(self, refusal: str) -> bool:
        """Return whether a run's error is a refusal of this budget, now or in an earlier call, and not of its own."""
        return refusal.startswith(f"The {self.noun} ")

    def allows(self, model: str, *, priced: bool) -> bool:
        """Return whether a request to this model may start now."""
        if self.budget.cost and not priced:
            self.refusal = (
                f"The {self.noun} has a cost budget, and the price of {model} is not known. "
                "Give the model a `cost` in models.json, or cap tokens instead."
            )
        return not self.must_stop()
