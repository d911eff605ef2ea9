"""Makes one sum of the ways in which agents report what they spend."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs

from atomic.agent.external.table import Row
from atomic.values.records import Json
from atomic.values.usage import NO_USAGE, Usage


def _each(combine: Callable[[Any, Any], Any], first: Usage, second: Usage) -> Usage:
    return Usage(*map(combine, attrs.astuple(first), attrs.astuple(second)))


def _counts(report: Json, names: Iterable[str]) -> list[int]:
    values = [report.get(name) if isinstance(report, dict) else None for name in names]
    return [value if type(value) is int and value > 0 else 0 for value in values]


def usage_of(report: Json) -> Usage:
    """Some agents count cached tokens as input and thoughts as output, and some apart. The total tells which."""
    names = ("total", "input", "output", "thought", "cachedRead", "cachedWrite")
    total, given, made, thoughts, read, written = _counts(report, (f"{name}Tokens" for name in names))
    apart = total - given - made
    if not (given or made):
        return Usage(max(0, total - read - written), 0, read, written)
    if apart in (0, thoughts) or apart < read + written:
        given = max(0, given - read - written)
    return Usage(given, made + (thoughts if apart in (thoughts, thoughts + read + written) else 0), read, written)


class Meter:
    """Keeps the highest totals heard of, so that a report which repeats another adds nothing."""

    def __init__(self, row: Row, charged: Usage = NO_USAGE, earlier: Sequence[float] = ()) -> None:
        """`charged` and `earlier`, the costs that it has reported, are those of a session that was loaded."""
        self._row, self._earlier = row, earlier
        self.reported = 0.0
        self._carried = None if earlier and row.totals_restart else 0.0
        """The part of the reported cost that is an earlier process's. `None` until that is known."""
        self._price: Callable[[Usage], float] | None = None
        self._totals = self._charged = self._before_turn = NO_USAGE if row.totals_restart else charged
        self._requests: dict[str, Usage] = {}
        self._guess = NO_USAGE
        self._heard = 0
        """The tokens of this turn's requests, where the agent tells only each one's size."""

    def _at_least(self, usage: Usage) -> None:
        self._totals = _each(max, self._totals, usage)

    def begin_turn(self) -> None:
        self._before_turn, self._requests, self._heard = self._totals, {}, 0

    def guess(self, tokens: int) -> None:
        """What the turn has added to the conversation. It is charged until the agent says what the turn really took."""
        if self._row.tokens in ("turn", "total") and not self._requests:
            self._guess = self._before_turn + Usage(input=max(tokens, self._heard))

    def end_turn(self, report: Json) -> None:
        if usage_of(report) == NO_USAGE:
            self._at_least(self._guess)
        self._guess = NO_USAGE
        if self._row.tokens != "export":
            self._at_least(usage_of(report) + (NO_USAGE if self._row.tokens == "total" else self._before_turn))
        if self._carried is None and self.reported:
            # Claude goes on from its cost at its last clean exit: the latest that leaves room for this turn's price.
            room = self.reported - self._price(usage_of(report)) if self._price else 0.0
            self._carried = max((cost for cost in self._earlier if cost <= room + 1e-9), default=0.0)
        self._count_cost()

    def _count_cost(self) -> None:
        if self._carried is not None:
            self._at_least(Usage(cost=self.reported - self._carried))

    def update(self, update: dict[str, Json]) -> None:
        """A `usage_update`, whose figures are the session's."""
        self._at_least(usage_of(update.get("cumulativeUsage")))
        if tokens := _counts(update, ["requestTokens"])[0]:
            self._heard += tokens
            self.guess(0)
        match update.get("cost"):
            case {"amount": int() | float() as amount, "currency": "USD"}:
                self.reported = amount
                self._count_cost()

    def request(self, message: Json) -> None:
        """One of Claude's requests. It is a floor for a turn that is still going, until the turn's own figures come."""
        from atomic.models.prices import published

        names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        usage = Usage(*_counts(message.get("usage"), names))
        if listing := published("anthropic", str(message.get("model"))):
            usage = attrs.evolve(usage, cost=listing.price(usage))
            self._price = self._price or listing.price
        self._requests[str(message.get("id"))] = usage
        self._at_least(sum(self._requests.values(), self._before_turn))

    def exported(self, session: Json) -> None:
        match session:
            case {"info": {"tokens": dict(tokens), "cost": int() | float() as cost}}:
                given, made, thoughts = _counts(tokens, ("input", "output", "reasoning"))
                read, written = _counts(tokens.get("cache"), ("read", "write"))
                self._at_least(Usage(given, made + thoughts, read, written, cost))

    def take(self) -> Usage:
        """What has not been charged yet. It is negative where a guess was too high."""
        totals = _each(max, self._totals, self._guess)
        due, self._charged = _each(operator.sub, totals, self._charged), totals
        return due
