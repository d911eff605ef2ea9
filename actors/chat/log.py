"""An open chat's record. Nothing is stored until something is said, so opening a chat leaves no trace."""

import time
from collections.abc import Sequence
from typing import Any

import attrs

from atomic.actors.chat.store import ChatWriter, SessionInfo
from atomic.values.records import load
from atomic.values.terminal import one_line
from atomic.values.usage import Usage


class ChatLog:
    def __init__(self, writer: ChatWriter, info: SessionInfo, history: Sequence[bytes], *, stored: bool) -> None:
        """Entries in `history` are never written again, whether the chat itself is `stored` or they are a stage's."""
        self._writer, self.info, self.history = writer, info, list(history)
        self._written = len(history)
        self._noted = info if stored else None

    @property
    def stored(self) -> bool:
        return self._noted is not None

    async def add(self, entry: bytes, usage: Usage | None) -> None:
        self.history.append(entry)
        if usage:
            self.info = attrs.evolve(self.info, usage=self.info.usage + usage, updated_at=time.time())
        if not self.info.opening and (said := load(entry))["type"] == "input" and said.get("origin") is None:
            self.info = attrs.evolve(self.info, opening=one_line(said["text"]) or "[image]", updated_at=time.time())
        if self.stored or self.info.opening:
            await self._write()

    async def describe(self, **changes: Any) -> None:
        self.info = attrs.evolve(self.info, updated_at=time.time(), **changes)
        await self._write()

    async def _write(self) -> None:
        self._writer.write(self.history[self._written :], None if self.info is self._noted else self.info)
        self._written, self._noted = len(self.history), self.info
        await self._writer.flushed()
