"""Lets one of the app's tasks wait for state that another changes."""

from collections.abc import Callable

import trio


class Changes:
    """Wakes the tasks that wait for some state, whenever its owner announces a change."""

    def __init__(self) -> None:
        self._next = trio.Event()

    def announce(self) -> None:
        """Make every waiting task check its condition again."""
        self._next.set()
        self._next = trio.Event()

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait until the condition is true. It is checked now, and after each change."""
        await trio.lowlevel.checkpoint_if_cancelled()
        while not condition():
            await self._next.wait()
