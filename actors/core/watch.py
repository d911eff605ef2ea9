"""Ways to follow an actor that never slow it down."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import trio

T = TypeVar("T")


class Watched(Generic[T]):
    """A value that announces its changes. A slow watcher sees the latest value, and no backlog."""

    __slots__ = ("_changed", "value")

    def __init__(self, value: T) -> None:
        self.value = value
        self._changed: trio.Event | None = None

    def set(self, value: T) -> None:
        """Replace the value, and announce that."""
        self.value = value
        self.touch()

    def touch(self) -> None:
        """Announce a change made in place."""
        if self._changed is not None:
            self._changed.set()
            self._changed = None

    async def changed(self) -> None:
        """Wait for the next change."""
        if self._changed is None:
            self._changed = trio.Event()
        await self._changed.wait()

    async def until(self, condition: Callable[[T], object]) -> T:
        """Return the value as soon as it meets the condition. If it already does, this does not yield."""
        while not condition(self.value):
            await self.changed()
        return self.value


class Overrun:
    """Takes the place of the items that a subscriber was too slow for. It should read a fresh snapshot."""


class Feed(Generic[T]):
    """Sends each item to every subscriber."""

    def __init__(self) -> None:
        self._subscribers: dict[trio.MemorySendChannel[T | Overrun], trio.MemoryReceiveChannel[T | Overrun]] = {}

    def publish(self, item: T) -> None:
        """Send an item without waiting. A subscriber whose backlog is full loses it all, and gets an `Overrun`."""
        for send, receive in self._subscribers.items():
            try:
                send.send_nowait(item)
            except trio.WouldBlock:
                for _ in range(send.statistics().current_buffer_used):
                    receive.receive_nowait()
                send.send_nowait(Overrun())

    @contextlib.contextmanager
    def subscribe(self, backlog: int = 4096) -> "Iterator[trio.MemoryReceiveChannel[T | Overrun]]":
        """Give the block a channel of the items that are published while it lasts."""
        send, receive = trio.open_memory_channel[T | Overrun](backlog)
        self._subscribers[send] = receive
        try:
            yield receive
        finally:
            self._subscribers.pop(send, None)

    def close(self) -> None:
        """End each subscriber's iteration, once it has read what was published."""
        while self._subscribers:
            self._subscribers.popitem()[0].close()
