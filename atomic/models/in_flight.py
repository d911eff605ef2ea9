"""Counts the model requests that are under way towards caps, so that parallel work passes a cap by about one request.

What a request costs is known only when it ends. Until then it stands at an estimate, and a request that would start
beyond a cap by those estimates waits for the real figures. An estimate delays a request, and never refuses one.
"""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable, Sequence

import msgspec
import trio

from atomic.models.protocol import Request, Settle
from atomic.values.budget import Budget
from atomic.values.messages import AssistantMessage
from atomic.values.usage import Usage

CHARACTERS_PER_TOKEN = 4

_USUAL_OUTPUT_TOKENS = 1000
_UNTRIED_DOLLARS_PER_TOKEN = 10 / 1e6
"""The price of a model until its first answer. It is on the dear side, since that costs only a wait."""


def estimate_input(request: Request) -> Usage:
    """Estimate a request's input from its length, supposing that what the last request cached is still cached."""
    answers = [message for message in request.messages if isinstance(message, AssistantMessage)]
    texts = [request.system]
    texts += [f"{tool.description}{tool.parameters}" for tool in request.tools]
    texts += [message.text for message in request.messages]
    texts += [call.arguments for answer in answers for call in answer.tool_calls]
    tokens = sum(map(len, texts)) // CHARACTERS_PER_TOKEN
    cached = 0
    if answers:
        cached = min(tokens, answers[-1].usage.cache_read + answers[-1].usage.cache_write)
    return Usage(input=tokens - cached, cache_read=cached)


def _size_of(request: Request) -> int:
    """Return about how many tokens a request and its answer will count for, at a cost that does not grow with age.

    After an answer, that is what the provider last did not read from its cache, and the tool results since.
    """
    added = 0
    for message in reversed(request.messages):
        if isinstance(message, AssistantMessage):
            return message.usage.tokens + added + _USUAL_OUTPUT_TOKENS
        added += len(message.text) // CHARACTERS_PER_TOKEN
    return estimate_input(request).input + _USUAL_OUTPUT_TOKENS


class Cap(msgspec.Struct, frozen=True):
    """A budget that covers a request, with what has been spent of it so far."""

    scope: Hashable
    """It is equal for all the requests that the budget covers."""
    budget: Budget
    spent: Usage

    def is_reached(self, more_tokens: float = 0, more_cost: float = 0) -> bool:
        """Return whether the cap on tokens or on cost would be reached after spending this much more."""
        if self.budget.tokens and self.spent.tokens + more_tokens >= self.budget.tokens:
            return True
        return bool(self.budget.cost and self.spent.cost + more_cost >= self.budget.cost)


class _Answered(msgspec.Struct):
    """The sizes at which one model's answered requests were estimated, and what they really spent."""

    size: int = 0
    usage: Usage = msgspec.field(default_factory=Usage)


class RequestsInFlight:
    """The capped requests of one runtime that have no answer yet."""

    def __init__(self) -> None:
        self._sizes: dict[Hashable, Counter[str]] = {}
        """The total size of the requests in each scope that has any, by model."""
        self._answered: dict[str, _Answered] = {}
        self._one_ended = trio.Event()

    @contextlib.asynccontextmanager
    async def reserve(self, model: str, request: Request, caps: Callable[[], Sequence[Cap]]) -> AsyncIterator[Settle]:
        """Wait until the caps leave room for a request, and count it towards them for as long as the block lasts.

        A request does not wait once a cap is really reached, since it is about to be refused. The caller must charge
        for the answer before its next checkpoint, because that is when the requests that wait look again.
        """
        current = caps()
        while any(map(self._is_taken_up, current)) and not any(cap.is_reached() for cap in current):
            await self._one_ended.wait()
            current = caps()
        size = _size_of(request)

        def settle(usage: Usage) -> None:
            answered = self._answered.setdefault(model, _Answered())
            answered.size += size
            answered.usage += usage

        for cap in current:
            self._sizes.setdefault(cap.scope, Counter())[model] += size
        try:
            yield settle
        finally:
            for cap in current:
                self._sizes[cap.scope][model] -= size
                if self._sizes[cap.scope].total() == 0:
                    del self._sizes[cap.scope]
            self._one_ended.set()
            self._one_ended = trio.Event()

    def _is_taken_up(self, cap: Cap) -> bool:
        """Return whether the requests in flight are expected to spend the rest of a cap."""
        tokens = 0.0
        cost = 0.0
        for model, size in self._sizes.get(cap.scope, {}).items():
            if answered := self._answered.get(model):
                tokens += answered.usage.tokens * size / answered.size
                cost += answered.usage.cost * size / answered.size
            else:
                tokens += size
                cost += size * _UNTRIED_DOLLARS_PER_TOKEN
        return cap.is_reached(tokens, cost)
