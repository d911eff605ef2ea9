"""Limits on how often, and how many at once, requests go to a provider."""

import contextlib
import math
import random
from collections.abc import AsyncIterator, Awaitable, Callable

import attrs
import trio
from attrs.validators import ge, gt


@attrs.frozen
class RetryPolicy:
    """The `retry` setting: how often a failed request is tried again, and after what waits."""

    max_retries: int = attrs.field(default=5, validator=ge(0))
    base_delay_ms: float = attrs.field(default=500, validator=ge(0))
    max_delay_ms: float = attrs.field(default=60_000, validator=ge(0))
    """A provider that asks for a longer wait is not waited for."""
    stall_timeout_ms: float = attrs.field(default=300_000, validator=gt(0))

    def delay(self, retries: int, asked: float | None) -> float | None:
        """Return the seconds until the next attempt, or `None` to give up. `asked` is the provider's own wait."""
        if retries >= self.max_retries or (asked or 0) * 1000 > self.max_delay_ms:
            return None
        backoff = min(self.base_delay_ms * 2.0 ** min(retries, 30), self.max_delay_ms) / 1000
        return (asked or backoff) * random.uniform(1, 1.25)  # The jitter keeps parallel stages out of step.


class Limits:
    """Holds all the requests to one provider to its concurrency and its rate, and back after a rate limit."""

    def __init__(self, concurrency: int | None = None, per_minute: float | None = None) -> None:
        # Even a limiter without a limit would cost each request a task switch.
        self._concurrency = trio.CapacityLimiter(concurrency) if concurrency else contextlib.nullcontext()
        self._seconds_between = 60 / per_minute if per_minute else 0.0
        self._queue = trio.Lock()
        self._next_start = -math.inf

    def pause(self, seconds: float) -> None:
        """Let no request start for this long."""
        self._next_start = max(self._next_start, trio.current_time() + seconds)

    @contextlib.asynccontextmanager
    async def request(self, admit: Callable[[], Awaitable[None]] | None = None) -> AsyncIterator[None]:
        """Wait for a request's turn, and count it as running for as long as the block lasts.

        `admit` is awaited when the turn has come. If it raises, the turn passes to the next request at once.
        """
        async with self._concurrency:
            if self._seconds_between or trio.current_time() < self._next_start:
                await self._wait_for_start(admit)
            elif admit:
                await admit()
            yield

    async def _wait_for_start(self, admit: Callable[[], Awaitable[None]] | None) -> None:
        async with self._queue:
            while trio.current_time() < self._next_start:
                await trio.sleep_until(self._next_start)
            if admit:
                await admit()
            self.pause(self._seconds_between)
