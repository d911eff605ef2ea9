"""The stored sessions of a project."""

import contextlib
import os
import re
import shutil
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import TypeAlias

import attrs

from atomic.actors.chat.journal import JournalChats
from atomic.actors.chat.lines import LineChats, as_lines, from_lines
from atomic.actors.chat.log import ChatLog
from atomic.actors.chat.store import ChatStore, MemoryChats, SessionInfo, Stored
from atomic.agent.conversation import Conversation
from atomic.control.host import Host
from atomic.system.folders import chat_output_folder
from atomic.values.checking import check
from atomic.values.errors import InvalidInput

Storage: TypeAlias = "str | os.PathLike[str] | Library | None"
"""`journal`, `memory`, a folder for JSON Lines files, or another session's `library`."""


class SessionNotFound(InvalidInput):
    code = "session_not_found"


@attrs.frozen
class Forked:
    id: str
    text: str | None = None
    """The user's message that the fork stops just before, to edit and send again."""


@attrs.frozen
class Library:
    store: ChatStore

    @classmethod
    def of(cls, host: Host, storage: Storage = None) -> "Library":
        if isinstance(storage, Library):
            return storage
        base, chosen = host.cwd, storage
        for layer in host.settings.layers:
            if not chosen and (chosen := layer.get("sessions.storage", str)):
                base = layer.base
        if chosen in (None, "journal"):
            return cls(JournalChats(host.writer, host.owner, host.project))
        return cls(MemoryChats() if chosen == "memory" else LineChats(base / os.path.expanduser(chosen or "")))

    async def list(self) -> Sequence[SessionInfo]:
        """The latest used first."""
        return sorted(await self.store.infos(), key=lambda info: info.updated_at or 0, reverse=True)

    async def find(self, selector: str) -> str:
        """The id of the session with this id, name, or start of an id."""
        if re.fullmatch(r"[\w-]{36}", check(selector, str, "session")) and await self.store.read(selector):
            return selector
        infos = await self.list()
        found = [info for info in infos if selector in (info.id, info.name)]
        found = found or [info for info in infos if selector and info.id.startswith(selector.lower())]
        if len(found) == 1:
            return found[0].id
        problem = f"{len(found)} sessions match {selector!r}." if found else f"There is no session {selector!r}."
        rows = "".join(f"\n  {info.id}  {info.title}" for info in (found or infos)[:10])
        raise SessionNotFound(problem + (rows and f" Give one of these ids:{rows}"))

    async def _read(self, selector: str) -> Stored:
        if stored := await self.store.read(await self.find(selector)):
            return stored
        raise SessionNotFound(f"Session {selector} has been deleted.")

    @contextlib.asynccontextmanager
    async def open(self, session_id: str, base: Sequence[bytes] = ()) -> AsyncIterator[ChatLog]:
        """`base` is a conversation, kept elsewhere, that this one follows."""
        async with self.store.writing(session_id) as writer:
            stored = await self.store.read(session_id)
            info, history = stored or (SessionInfo(id=session_id, updated_at=time.time()), [])
            yield ChatLog(writer, info, [*base, *history], stored=bool(stored))

    async def add(self, info: SessionInfo, history: Sequence[bytes]) -> str:
        """Stores a conversation under a new id."""
        info = attrs.evolve(info, id=str(uuid.uuid4()), updated_at=time.time())
        async with self.store.writing(info.id) as writer:
            writer.write(history, info)
            await writer.flushed()
        return info.id

    async def fork(self, selector: str, entry_id: int | None = None) -> Forked:
        """A new session with the conversation up to an entry, or all of it. The original may be open elsewhere."""
        return await self.fork_of(*await self._read(selector), entry_id)

    async def fork_of(self, info: SessionInfo, history: Sequence[bytes], entry_id: int | None) -> Forked:
        text = None
        if entry_id is not None:
            text = Conversation(history).typed_at(entry_id)
            history = history[: entry_id + (text is None)]
        copy = SessionInfo(id=info.id, opening=info.opening, model=info.model, forked_from=info.id)
        return Forked(await self.add(copy, history), text)

    async def export(self, selector: str, path: str | os.PathLike[str]) -> Path:
        return write_export(*await self._read(selector), path)

    async def import_(self, path: str | os.PathLike[str]) -> str:
        """Stores an exported session under a new id, and returns that."""
        try:
            info, history = from_lines(Path(path).read_bytes(), Path(path))
        except OSError as error:
            raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from None
        conversation = Conversation(history)
        for entry_id in range(len(history)):
            conversation.parent(entry_id)  # A broken tree is refused now, and not when someone navigates it.
        return await self.add(info, history)

    async def delete(self, selector: str) -> None:
        session_id = await self.find(selector)
        await self.store.delete(session_id)
        shutil.rmtree(chat_output_folder(session_id), ignore_errors=True)


def write_export(info: SessionInfo, history: Sequence[bytes], path: str | os.PathLike[str]) -> Path:
    """A new file of JSON Lines, which only its owner can read."""
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(as_lines(history, info))
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}.") from None
    return Path(path).absolute()
