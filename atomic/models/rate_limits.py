"""How hard Atomic presses a provider."""

import contextlib
import math
import random
from collections.abc import AsyncIterator, Awaitable, Callable

import attrs
import trio
from attrs.validators import ge, gt


@attrs.frozen
class RetryPolicy:
    """The `retry` setting."""

    max_retries: int = attrs.field(default=5, validator=ge(0))
    base_delay_ms: float = attrs.field(default=500, validator=ge(0))
    max_delay_ms: float = attrs.field(default=60_000, validator=ge(0))
    """A provider that asks for a longer wait is not waited for."""
    stall_timeout_ms: float = attrs.field(default=300_000, validator=gt(0))

    def delay(self, retries: int, asked: float | None) -> float | None:
        """Seconds until the next attempt, or `None` to give up. Jitter keeps parallel stages out of step."""
        if retries >= self.max_retries or (asked or 0) * 1000 > self.max_delay_ms:
            return None
        backoff = min(self.base_delay_ms * 2.0 ** min(retries, 30), self.max_delay_ms) / 1000
        return (asked or backoff) * random.uniform(1, 1.25)


class Limits:
    """What all the requests to one provider share: places, a pace, and a pause after a rate limit."""

    def __init__(self, concurrency: int | None = None, per_minute: float | None = None) -> None:
        self._places = trio.CapacityLimiter(concurrency or math.inf)
        self._gap = 60 / per_minute if per_minute else 0.0
        self._queue = trio.Lock()
        self._next_start = -math.inf

    def pause(self, seconds: float) -> None:
        self._next_start = max(self._next_start, trio.current_time() + seconds)

    @contextlib.asynccontextmanager
    async def request(self, admit: Callable[[], Awaitable[None]] | None = None) -> AsyncIterator[None]:
        """Waits for a request's turn, and holds its place.

        `admit` is awaited when the turn has come. If it raises, the turn passes to the next request at once.
        """
        async with self._places:
            paced = self._gap or trio.current_time() < self._next_start
            async with self._queue if paced else contextlib.nullcontext():
                while trio.current_time() < self._next_start:
                    await trio.sleep_until(self._next_start)
                if admit:
                    await admit()
                self.pause(self._gap)
            yield
