"""Where chats are kept: what each place must do, and the simplest of them, memory."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import ClassVar, Protocol

import attrs

from atomic.values.errors import AtomicError
from atomic.values.records import milliseconds
from atomic.values.usage import NO_USAGE, Usage


class SessionInUse(AtomicError):
    """A session has one writer at a time."""

    code = "session_in_use"


def already_open(chat_id: str) -> SessionInUse:
    return SessionInUse(f"Session {chat_id[:8]} is already open. Close it first, or fork it.")


@attrs.frozen(kw_only=True)
class SessionInfo:
    tag: ClassVar = "session"
    id: str
    name: str | None = None
    opening: str = ""
    """The start of its first prompt."""
    summary: str | None = None
    summarized_through: int | None = None
    """The last entry that the summary describes."""
    model: str | None = None
    """The `model` option that it was last opened with."""
    forked_from: str | None = None
    updated_at: float = milliseconds()
    usage: Usage = NO_USAGE

    @property
    def title(self) -> str:
        return self.name or self.summary or self.opening or self.id


Stored = tuple[SessionInfo, list[bytes]]


class ChatWriter(Protocol):
    def write(self, entries: Sequence[bytes], info: SessionInfo | None) -> None:
        """Queues entries, and what now describes the chat. The first write of a new chat has an `info`."""

    async def flushed(self) -> None:
        """Waits until all that is queued is durable."""


class ChatStore(Protocol):
    async def infos(self) -> list[SessionInfo]: ...

    async def read(self, chat_id: str) -> Stored | None: ...

    def writing(self, chat_id: str) -> contextlib.AbstractAsyncContextManager[ChatWriter]:
        """The only right to write to a chat, which need not exist yet. Raises `SessionInUse`."""

    async def delete(self, chat_id: str) -> None: ...


class MemoryChats:
    def __init__(self) -> None:
        self._chats: dict[str, Stored] = {}
        self._open: set[str] = set()

    async def infos(self) -> list[SessionInfo]:
        return [info for info, _ in self._chats.values()]

    async def read(self, chat_id: str) -> Stored | None:
        stored = self._chats.get(chat_id)
        return stored and (stored[0], list(stored[1]))

    @contextlib.asynccontextmanager
    async def writing(self, chat_id: str) -> AsyncIterator[ChatWriter]:
        if chat_id in self._open:
            raise already_open(chat_id)
        self._open.add(chat_id)
        try:
            yield _MemoryWriter(self._chats, chat_id)
        finally:
            self._open.remove(chat_id)

    async def delete(self, chat_id: str) -> None:
        async with self.writing(chat_id):
            self._chats.pop(chat_id, None)


@attrs.frozen
class _MemoryWriter:
    _chats: dict[str, Stored]
    _id: str

    def write(self, entries: Sequence[bytes], info: SessionInfo | None) -> None:
        if info:
            self._chats[self._id] = info, self._chats[self._id][1] if self._id in self._chats else []
        self._chats[self._id][1].extend(entries)

    async def flushed(self) -> None: ...
