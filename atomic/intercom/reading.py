"""How far a session has read its messages."""

from collections.abc import Awaitable, Callable

import attrs

from atomic.intercom.office import Office
from atomic.journal.events import Posted


@attrs.define(eq=False)
class Reading:
    _office: Office
    _name: str
    _position: int
    _confirms: bool
    """Whether a message that was handed over stays unread until it is confirmed."""
    _unconfirmed: dict[str, int] = attrs.Factory(dict)
    """For each such message, oldest first, the cursor before it."""

    async def pump(self, take: Callable[[Posted], bool], read: Callable[[int, Posted], Awaitable[None]]) -> None:
        """`take` sees each message first, and keeps a reply that is waited for."""
        last = self._office.readers[self._name]
        while True:
            while last.value <= self._position:
                await last.changed()
            cursor, letter = self._office.after(self._name, self._position) or (last.value, None)  # Or all expired.
            if letter and not take(letter):
                if self._confirms:
                    self._unconfirmed[letter.key] = self._position
                await read(cursor, letter)
            self._position = cursor
            self._mark()

    def confirm(self, key: str) -> None:
        self._unconfirmed.pop(key, None)
        self._mark()

    def _mark(self) -> None:
        self._office.mark(self._name, next(iter(self._unconfirmed.values()), self._position))
