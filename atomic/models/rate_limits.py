"""Limits on how often, and how many at once, requests go to a provider."""

import contextlib
import functools
import math
import random
from collections.abc import Awaitable, Callable
from typing import TypeAlias

import attrs
import msgspec
import trio
from attrs.validators import ge, gt

_Admit: TypeAlias = Callable[[], Awaitable[None]]


@attrs.frozen
class RetryPolicy:
    """The `retry` setting: how often a failed request is tried again, and after what waits."""

    max_retries: int = attrs.field(default=5, validator=ge(0))
    base_delay_ms: float = attrs.field(default=500, validator=ge(0))
    max_delay_ms: float = attrs.field(default=60_000, validator=ge(0))
    """A provider that asks for a longer wait is not waited for."""
    stall_timeout_ms: float = attrs.field(default=300_000, validator=gt(0))
    outage_ms: float = attrs.field(default=3_600_000, validator=ge(0))
    """For how long a run blocks and tries again while its model is unavailable, before its stage fails."""

    def delay(self, retries: int, asked: float | None) -> float | None:
        """Return the seconds until the next attempt, or `None` to give up. `asked` is the provider's own wait."""
        if retries >= self.max_retries or (asked or 0) * 1000 > self.max_delay_ms:
            return None
        backoff = min(self.base_delay_ms * 2.0 ** min(retries, 30), self.max_delay_ms) / 1000
        return (asked or backoff) * random.uniform(1, 1.25)  # The jitter keeps parallel stages out of step.


class _Turn(msgspec.Struct):
    """Holds a place among a provider's running requests. An async generator would cost each request much more."""

    _places: trio.CapacityLimiter | None
    _wait_for_start: Callable[[], Awaitable[None]]

    async def __aenter__(self) -> None:
        if self._places:
            await self._places.acquire()
        try:
            await self._wait_for_start()
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_error: object) -> None:
        if self._places:
            self._places.release()


class Limits:
    """Holds all the requests to one provider to its concurrency and its rate, and back after a rate limit."""

    def __init__(self, concurrency: int | None = None, per_minute: float | None = None) -> None:
        # Even a limiter without a limit would cost each request a task switch.
        self._concurrency = trio.CapacityLimiter(concurrency) if concurrency else None
        self._seconds_between = 60 / per_minute if per_minute else 0.0
        self._queue = trio.Lock()
        self._next_start = -math.inf

    def pause(self, seconds: float) -> None:
        """Let no request start for this long."""
        self._next_start = max(self._next_start, trio.current_time() + seconds)

    def request(self, admit: _Admit | None = None) -> contextlib.AbstractAsyncContextManager[None]:
        """Wait for a request's turn, and count it as running for as long as the block lasts.

        `admit` is awaited when the turn has come. If it raises, the turn passes to the next request at once.
        """
        return _Turn(self._concurrency, functools.partial(self._wait_for_start, admit))

    async def _wait_for_start(self, admit: _Admit | None) -> None:
        if not self._seconds_between and trio.current_time() >= self._next_start:
            if admit:
                await admit()
            return
        async with self._queue:
            while trio.current_time() < self._next_start:
                await trio.sleep_until(self._next_start)
            if admit:
                await admit()
            self.pause(self._seconds_between)
