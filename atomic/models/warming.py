"""Lets requests that start together share one entry of a provider's prompt cache.

An entry can be read only once the answer that wrote it has begun. Without a wait, twenty stages that start together
would each pay to write the same tools and system prompt.
"""

from collections.abc import Hashable

import msgspec
import trio

from atomic.models.protocol import Request

LONGEST_WAIT_SECONDS = 5.0
_LIFETIME_SECONDS = 300.0
"""How long providers keep an entry after its last use, at the least."""


class _Entry(msgspec.Struct):
    last_used: float
    readable: trio.Event = msgspec.field(default_factory=trio.Event)


class CacheWarming:
    """Knows which beginnings of requests one model's provider has cached, or is about to."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}

    async def take_turn(self, request: Request) -> trio.Event | None:
        """Wait briefly if another request is writing the entry that this one could read.

        If this request is the one to write it, return an event. The caller must set that when the answer begins or
        the request fails.
        """
        now = trio.current_time()
        key = request.shared_prefix
        entry = self._entries.get(key)
        if entry is None or now - entry.last_used > _LIFETIME_SECONDS:
            self._forget_expired(now)
            entry = self._entries[key] = _Entry(now)
            return entry.readable
        entry.last_used = now
        if not entry.readable.is_set():
            with trio.move_on_after(LONGEST_WAIT_SECONDS):
                await entry.readable.wait()
        return None

    def _forget_expired(self, now: float) -> None:
        self._entries = {key: each for key, each in self._entries.items() if now - each.last_used <= _LIFETIME_SECONDS}
